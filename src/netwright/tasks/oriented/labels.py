"""Turned boxes from the outlines that readers give: the smallest rectangle around each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from netwright.data.masks.outlines import outline_of, runs_of
from netwright.data.readers.records import Box
from netwright.data.shapes import Frame
from netwright.tasks.instances.run_lengths import edges_of
from netwright.tasks.oriented.shapes import OrientedBoxes

WHAT = "turned boxes or outlines"


def prepare(*_: object) -> None:
    pass


def is_stated(box: Box) -> bool:
    return bool(outline_of(box))


def shapes(boxes: Sequence[Box], frame: Frame, skeleton: object) -> tuple[OrientedBoxes, list[bool]]:
    """A plain box is one that is not turned."""
    corners, flat = np.zeros((len(boxes), 4, 2)), []
    for row, box in zip(corners, boxes, strict=True):
        if not np.isfinite(points := _points(box, frame)).all():
            raise ValueError("a coordinate is not a finite number")
        rectangle: Any = shapely.orient_polygons(shapely.oriented_envelope(shapely.multipoints(points)))
        flat.append(not rectangle.area)
        row[:] = _points(box._replace(outline=None), frame) if flat[-1] else shapely.get_coordinates(rectangle)[:4]
    return OrientedBoxes(frame.size, corners), [not each for each in flat]


def _points(box: Box, frame: Frame) -> NDArray[Any]:
    outline = outline_of(box) or [[box.x1, box.y1, box.x2, box.y1, box.x2, box.y2, box.x1, box.y2]]
    if isinstance(outline, list):
        return frame.upright(np.concatenate([np.array(part, float).reshape(-1, 2) for part in outline]))
    edges, height = edges_of(runs_of(box, frame.drawn_size, False)["counts"]), frame.drawn_size[1]
    ends = np.concatenate([edges[:-1:2], edges[1::2] - 1])  # the first and the last pixel of each run
    pixels = np.column_stack(np.divmod(ends, height))[:, None] + [(0, 0), (1, 0), (0, 1), (1, 1)]
    return frame._replace(fractions=False).upright(pixels.reshape(-1, 2))
