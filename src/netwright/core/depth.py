"""Scales pixels of more than 8 bits to bytes, so that no odd value sets the scale for the rest."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

PixelRange = tuple[float, float]  # the values that become 0 and 255

_NO_DATA, _HUGE = (-9999, -32768), 1e30  # the usual marks of a missing value
_SURVEYED = 1 << 14  # pixels
_FENCE = 2  # spans of an image's usual values, beyond which a value is an outlier
_STRAY_PIXELS, _ODD_IMAGES = 0.001, 0.02  # shares that may lie outside a range without widening it


def as_floats(values: NDArray[Any], no_data: float | None = None) -> NDArray[np.float32]:
    """Missing values become 0."""
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    if not (values.min() >= 0 and values.max() < _HUGE) or no_data:
        values[~(np.abs(values) < _HUGE) | np.isin(values, (*_NO_DATA, no_data or 0))] = 0
    return values


def extremes(values: NDArray[np.float32]) -> tuple[float, float]:
    """Without outliers. Distinct values are counted, so a no-data value is an outlier however many pixels have it."""
    distinct = np.unique(values.ravel()[:: values.size // _SURVEYED | 1])
    if len(distinct) >= 16:
        trim = max(2, len(distinct) // 200)
        low, high = distinct[[trim, -1 - trim]].tolist()
        least, most = low - _FENCE * (high - low), high + _FENCE * (high - low)
        if values.min() < least or values.max() > most:
            values = values[(values >= least) & (values <= most)]
    return float(values.min()), float(values.max())


def covering_range(images: Sequence[tuple[float, float]]) -> PixelRange:
    """For images with these extremes, but for a few odd ones: the smallest of 0..1, 0..255, 0..511, ... that holds
    them, extended down to any negative values. Values that this would leave nearly black get a power of two."""
    odd = math.ceil(_ODD_IMAGES * len(images)) if len(images) >= 4 else 0
    low, high = min(0.0, sorted(each[0] for each in images)[odd]), sorted(each[1] for each in images)[-1 - odd]
    if 0 < high < 1 / 16 or 1 < high <= 32:
        return low, 2.0 ** math.ceil(math.log2(high))
    return low, 1.0 if high <= 1 else 2.0 ** max(8, math.ceil(math.log2(high + 1))) - 1


def to_bytes(values: NDArray[np.float32], pixel_range: PixelRange | None) -> NDArray[np.uint8]:
    """The data set's range widens for an image that exceeds it. Outliers and stray pixels are clipped."""
    low, high = pixel_range or covering_range([extremes(values)])
    if np.count_nonzero((values < low) | (values > high)) > max(1, _STRAY_PIXELS * values.size):
        least, most = extremes(values)
        low, high = min(low, least), max(high, most)
    return np.rint((values.clip(low, high) - low) * (255 / (high - low))).astype(np.uint8)
