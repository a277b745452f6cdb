"""The exact overlap of turned boxes. `library` is NumPy for its arrays, or torch for tensors and exports."""

from typing import Any

import numpy as np

_TINY = 1e-9


def areas(corners: Any) -> Any:
    """Of [..., 4, 2] corners."""
    return abs(_cross(corners[..., 1, :] - corners[..., 0, :], corners[..., 3, :] - corners[..., 0, :]))


def intersections(a: Any, b: Any, library: Any = np) -> Any:
    """Of pairs of [..., 4, 2] corners, each in order around its box.

    In the frame where `b` is the unit square, pressing the outline of `a` into that square leaves the outline of their
    intersection. Its area is the integral of x dy along that outline, which each edge gives in closed form.
    """
    origin = b[..., :1, :]
    across, down, points = b[..., 1:2, :] - origin, b[..., 3:, :] - origin, a - origin
    area = _cross(across, down)
    inverse = area / (area * area + _TINY)
    x, y = _cross(points, down) * inverse, _cross(across, points) * inverse
    run, rise = _next(x, library) - x, _next(y, library) - y
    low = y.clip(0, 1)
    high, slowness = _next(low, library), rise / (rise * rise + _TINY**2)
    first, last = (x + run * ((each - y) * slowness).clip(0, 1) for each in (low, high))
    start, end = first.clip(0, 1), last.clip(0, 1)
    inside = abs(end - start) / (abs(last - first) + _TINY)
    mean = start + end + inside * (first - start + last - end)
    return abs((mean * (high - low)).sum(-1) * area[..., 0]) / 2


def iou(a: Any, b: Any, library: Any = np) -> Any:
    shared = intersections(a, b, library)
    return shared / (areas(a) + areas(b) - shared + _TINY)


def _cross(a: Any, b: Any) -> Any:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def _next(values: Any, library: Any) -> Any:
    return library.concatenate([values[..., 1:], values[..., :1]], -1)
