"""Masks as COCO's run lengths, which go down each column in turn. `edges` are the places where a run begins."""

from typing import Any

import hotcoco
import numpy as np
from numpy.typing import NDArray

from netwright.core.images import Size


def packed(edges: NDArray[np.int64], size: Size) -> bytes:
    (width, height), counts = size, np.diff(edges[edges < size[0] * size[1]], prepend=0, append=size[0] * size[1])
    return hotcoco.mask.frPyObjects([{"size": [height, width], "counts": counts.tolist()}], height, width)[0]["counts"]


def edges_of(runs: bytes) -> NDArray[np.int64]:
    """With the image's end. A length is in groups of five bits, and is given relative to the last but one."""
    codes = np.frombuffer(runs, np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes & 32 == 0)
    digits = np.diff(ends, prepend=-1)
    starts = ends + 1 - digits
    lengths = np.add.reduceat((codes & 31) << 5 * (np.arange(len(codes)) - starts.repeat(digits)), starts)
    lengths -= (codes[ends] >> 4 & 1) << 5 * digits
    lengths[1::2], lengths[2::2] = lengths[1::2].cumsum(), lengths[2::2].cumsum()
    return lengths.cumsum()


def holds(edges: NDArray[np.int64], size: Size, x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.bool_]:
    """[y, x]: whether the mask has those points."""
    (width, height), x, y = size, np.floor(x).astype(np.int64), np.floor(y).astype(np.int64)[:, None]
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return inside & (np.searchsorted(edges, x * height + y, "right") % 2 == 1)


def from_logits(logits: NDArray[np.float32], region: NDArray[Any], size: Size) -> NDArray[np.int64]:
    """The edges of where a square of logits, enlarged bilinearly to fill `region`, is above zero. They are solved for
    in each column, so the time grows with the mask's width rather than with its area."""
    (width, height), (left, top, right, bottom), side = size, region.tolist(), len(logits)
    columns = np.arange(max(0, np.ceil(left - 0.5)), min(width, np.ceil(right - 0.5)), dtype=np.int64)
    places = ((columns + 0.5 - left) * (side / max(right - left, 1e-9)) - 0.5).clip(0, side - 1)
    before = np.minimum(places.astype(int), side - 2)
    values = logits.T[before] + (places - before)[:, None] * (logits.T[before + 1] - logits.T[before])
    values = np.hstack([-np.abs(values[:, :1]), values, -np.abs(values[:, -1:])])  # which ends it at the region's edge
    column, row = np.nonzero((values[:, 1:] > 0) != (values[:, :-1] > 0))
    first, second = values[column, row], values[column, row + 1]
    crossings = top + (row - 0.5 + first / (first - second)) * ((bottom - top) / side)
    edges = columns[column] * height + np.ceil(crossings - 0.5).clip(0, height).astype(np.int64)
    edges, counts = np.unique(edges, return_counts=True)
    return edges[counts % 2 == 1]
