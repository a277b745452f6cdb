"""Puts the boxes of records into upright pixels, and repairs them."""

import itertools
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from netwright.core.errors import InputError
from netwright.core.images import Size
from netwright.data.probing import Probe
from netwright.data.readers.records import Record

REPAIRS = {
    "reordered": "had swapped corners; reordered",
    "clipped": "reached outside the image; clipped",
    "dropped": "had no area, lay outside the image or were not finite; dropped",
    "duplicate-box": "repeated another exactly; merged",
}
_INSIDE = 0.9  # a box with less of its area in the image overflows
_AT_ONCE = 256  # images, since one image's arrays are too small for NumPy


class Repaired(NamedTuple):
    boxes: NDArray[np.float32]  # sorted
    labels: NDArray[np.int64]
    roles: NDArray[np.int64]
    rows: NDArray[np.int64]  # the place of each among its record's
    repairs: list[int]  # boxes for each of REPAIRS
    overflowing: int


def repaired(
    images: Sequence[tuple[Record, Probe]], labels: dict[str, int], label_frame: str | None, *, shaped: bool
) -> Iterator[Repaired]:
    """Where they are `shaped`, two equal boxes are one object only if their shapes are equal too."""
    for some in itertools.batched(images, _AT_ONCE, strict=False):
        counts = [len(record.boxes) for record, _ in some]
        rows = [
            (*box[:4], labels[box.label], box.role, shaped and zlib.crc32(repr((box.outline, box.points)).encode()), i)
            for record, _ in some
            for i, box in enumerate(record.boxes)
        ]
        table = np.array(rows, np.float64).reshape(-1, 8)
        for (record, found), end, count in zip(some, itertools.accumulate(counts), counts, strict=True):
            table[end - count : end, :4] = _upright_pixels(table[end - count : end, :4], record, found, label_frame)
        yield from _repair(table, np.repeat(range(len(some)), counts), np.array([found.size * 2 for _, found in some]))


def _upright_pixels(
    boxes: NDArray[np.float64], record: Record, found: Probe, label_frame: str | None
) -> NDArray[np.float64]:
    upright = found.size
    stored = upright[::-1] if found.orientation > 4 else upright
    declared = record.declared_size
    if declared and declared != upright:
        sizes = f"{record.source} gives {record.image.name} the size {declared[0]:g}x{declared[1]:g}"
        if declared != stored:
            raise InputError(f"{sizes}, but it is {upright[0]}x{upright[1]}. Was the image resized after labelling?")
        if label_frame is None:
            raise InputError(
                f"{sizes}, which fits it only before its EXIF rotation, so the boxes may be in either frame. "
                "Choose with --label-frame stored or --label-frame upright."
            )
    if record.fractions:
        boxes = boxes * ((stored if label_frame == "stored" else upright) * 2)
    if label_frame != "stored":
        return boxes
    corners = upright_points(boxes.reshape(-1, 2, 2), stored, found.orientation)
    reversed_axes = np.diff(upright_points(np.array([(0.0, 0), (1, 1)]), stored, found.orientation), axis=0) < 0
    return np.where(reversed_axes, corners[:, ::-1], corners).reshape(-1, 4)


def upright_points(points: NDArray[np.float64], stored: Size, orientation: int) -> NDArray[np.float64]:
    """[..., 2] points of a photo as it is stored, after its EXIF rotation."""
    points = np.where((orientation in (2, 3, 7, 8), orientation in (3, 4, 6, 7)), stored - points, points)
    return points[..., ::-1] if orientation > 4 else points


@np.errstate(invalid="ignore", over="ignore")
def _repair(table: NDArray[np.float64], owners: NDArray[np.int64], sizes: NDArray[np.int64]) -> Iterator[Repaired]:
    """`table` has x1, y1, x2, y2, label, role, shape and row. `sizes` has each image's width and height, twice."""
    first, second = table[:, :2], table[:, 2:4]
    ordered = np.concatenate([np.minimum(first, second), np.maximum(first, second)], 1)
    inside = np.minimum(np.maximum(ordered, 0), sizes[owners]).round(3)
    valid = np.isfinite(ordered).all(1) & (inside[:, 2:] > inside[:, :2]).all(1)
    whole, seen = ((each[:, 2:] - each[:, :2]).prod(1) for each in (ordered, inside))
    kept = np.column_stack([owners, inside, table[:, 4:]])[valid]
    kept = kept[np.lexsort(kept.T[::-1])]
    repeated = np.append(False, (kept[1:, :-1] == kept[:-1, :-1]).all(1))[: len(kept)]
    faulty = (
        owners[(first > second).any(1) & valid],
        owners[(np.abs(inside - ordered) > 0.01).any(1) & valid],  # less is rounding in the file
        owners[~valid],
        kept[repeated, 0].astype(int),
        owners[seen < _INSIDE * whole],
    )
    kept = kept[~repeated]
    boxes, (labels, roles, rows) = kept[:, 1:5].astype(np.float32), kept[:, [5, 6, 8]].T.astype(np.int64, order="C")
    counts = np.column_stack([np.bincount(each, minlength=len(sizes)) for each in faulty]).tolist()
    bounds = itertools.pairwise(np.searchsorted(kept[:, 0], range(len(sizes) + 1)).tolist())
    for (start, end), (*repairs, overflowing) in zip(bounds, counts, strict=True):
        yield Repaired(boxes[start:end], labels[start:end], roles[start:end], rows[start:end], repairs, overflowing)
