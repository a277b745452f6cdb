"""Masks drawn from polygons and run lengths."""

from dataclasses import dataclass
from typing import Any, Self

import hotcoco
import numpy as np
from PIL import Image

from netwright.core.errors import InputError
from netwright.core.images import VOID, Pixels, Size
from netwright.data.dataset import Role
from netwright.data.masks.files import turned
from netwright.data.readers.coco import run_lengths
from netwright.data.readers.records import Box, Record


@dataclass(frozen=True, eq=False)
class Outlines:
    """Crowds, and the boxes of objects without an outline, are unlabelled."""

    size: Size  # of the frame that they were drawn in
    orientation: int
    shapes: list[tuple[Any, int]]  # run lengths and class, in the order of painting
    background: int = 0

    @classmethod
    def of(cls, record: Record, size: Size, orientation: int, labels: dict[str, int]) -> Self:
        try:
            shapes = [
                (
                    runs_of(box, size, record.fractions),
                    labels[box.label] if outline_of(box) and box.role == Role.OBJECT else VOID,
                )
                for box in record.boxes
            ]
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            raise InputError(f"{record.source}: an outline on {record.image.name} is malformed ({error}).") from None
        # A small object lies on top of a large one, and a known class on top of the unlabelled.
        return cls(size, orientation, sorted(shapes, key=lambda s: (s[1] != VOID, -int(hotcoco.mask.area(s[0])), s[1])))

    def read(self) -> Pixels:
        canvas = np.full(self.size[::-1], self.background, np.uint8, order="F")
        for runs, label in self.shapes:
            np.putmask(canvas.T, np.asarray(hotcoco.mask.decode(runs)).T, label)
        return np.array(turned(Image.fromarray(canvas), self.orientation))

    def content(self) -> bytes:
        return str((self.orientation, [(runs["counts"], label) for runs, label in self.shapes])).encode()


def outline_of(box: Box) -> Any:
    """A polygon needs three points."""
    if isinstance(box.outline, list):
        flat = box.outline and not isinstance(box.outline[0], list)
        return [part for part in ([box.outline] if flat else box.outline) if len(part) >= 6]
    return box.outline


def runs_of(box: Box, size: Size, fractions: bool) -> Any:
    (width, height), (x1, y1, x2, y2) = size, np.nan_to_num(box[:4]).tolist()
    outline = outline_of(box) or [[x1, y1, x2, y1, x2, y2, x1, y2]]
    if isinstance(outline, list):
        points = [np.array(part, float).reshape(-1, 2) * (size if fractions else 1) for part in outline]
        if not all(np.isfinite(part).all() for part in points):
            raise ValueError("a coordinate is not a finite number")
        near = [part.clip(-4 * max(size), 5 * max(size)).ravel().tolist() for part in points]
        return hotcoco.mask.merge(hotcoco.mask.frPyObjects(near, height, width))
    if list(outline["size"]) != [height, width]:
        raise ValueError(f"its run lengths are for the size {outline['size']}, not {[height, width]}")
    return run_lengths(outline)
