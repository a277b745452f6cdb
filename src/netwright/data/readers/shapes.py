"""The shapes that labelling tools draw, each as a box with its outline."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netwright.data.readers.records import Box

type Point = Sequence[float]
_ELLIPSE_CORNERS = 48


def polygon(points: Iterable[Point], label: str) -> Box:
    corners = np.array(list(points), float)
    if corners.ndim != 2 or corners.shape[1] != 2:
        raise ValueError("its points should be pairs of x and y")
    (x1, y1), (x2, y2) = corners.min(0).tolist(), corners.max(0).tolist()
    return Box(x1, y1, x2, y2, label, outline=[corners.ravel().tolist()])


def rectangle(corners: Iterable[Any], label: str, degrees: Any = 0, pivot: Point | None = None) -> Box:
    """From two opposite corners. It is turned clockwise about `pivot`, or else about its centre."""
    x1, y1, x2, y2 = map(float, corners)
    if not float(degrees or 0):
        return Box(min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2), label)
    points = np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)])
    return polygon(_turned(points, float(degrees), pivot or ((x1 + x2) / 2, (y1 + y2) / 2)), label)


def ellipse(figures: Iterable[Any], label: str, degrees: Any = 0) -> Box:
    """From its centre's x and y, and its two radii."""
    x, y, across, down = map(float, figures)
    angles = np.linspace(0, 2 * math.pi, _ELLIPSE_CORNERS, endpoint=False)
    with np.errstate(invalid="ignore"):
        points = np.column_stack([x + across * np.cos(angles), y + down * np.sin(angles)])
    return polygon(_turned(points, float(degrees or 0), (x, y)), label)


def painted(pixels: NDArray[np.bool_], left: int, top: int, size: tuple[int, int], label: str) -> Box:
    """From the pixels of a patch of an image of this size. Its outline is in COCO's run lengths."""
    rows, columns = np.nonzero(pixels)
    x, y, (width, height) = columns + left, rows + top, size
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    if not inside.any():
        return Box(left, top, left, top, label)
    x, y = x[inside], y[inside]
    places = np.sort(x * height + y)
    edges = np.setxor1d(places, places + 1)
    outline = {"size": [height, width], "counts": np.diff([0, *edges, width * height]).tolist()}
    return Box(int(x.min()), int(y.min()), int(x.max()) + 1, int(y.max()) + 1, label, outline=outline)


@np.errstate(invalid="ignore", over="ignore")
def _turned(points: NDArray[np.float64], degrees: float, pivot: Point) -> Any:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return (points - pivot) @ np.array([[cos, sin], [-sin, cos]]) + pivot
