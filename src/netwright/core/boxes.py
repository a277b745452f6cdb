"""The overlaps of boxes, in NumPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def areas(boxes: NDArray[Any]) -> NDArray[np.float64]:
    return (boxes[:, 2:].astype(np.float64) - boxes[:, :2]).prod(1)


def overlaps(a: NDArray[Any], b: NDArray[Any], crowds: NDArray[np.bool_] | bool = False) -> NDArray[np.float64]:
    """[a, b]: intersection over union. For those of `b` that are crowds, it is over the area of `a` alone."""
    first, second = a.astype(np.float64).T[..., None], b.astype(np.float64).T
    across, down = ((np.minimum(first[i + 2], second[i + 2]) - np.maximum(first[i], second[i])).clip(0) for i in (0, 1))
    shared, own = across * down, areas(a)[:, None]
    return shared / np.maximum(np.where(crowds, own, own + areas(b) - shared), 1e-12)
