"""The turned boxes of the objects in one image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from netwright.core.boxes import overlaps
from netwright.core.images import Size
from netwright.runtime.shapes import Colour, Shapes
from netwright.tasks.oriented.overlap import areas, intersections


@dataclass(frozen=True, eq=False)
class OrientedBoxes(Shapes):
    corners: NDArray[np.float64]  # [n, 4, 2], clockwise as a picture shows them. They may lie outside the image.
    METRIC, BOXED = "oriented_ap", False

    @classmethod
    def from_output(cls, values: NDArray[Any], boxes: object, size: Size, skeleton: object) -> Self:
        return cls(size, values.astype(np.float64))

    @property
    def boxes(self) -> NDArray[np.float64]:
        """[n, 4]: the upright ones around them."""
        return np.hstack([self.corners.min(1), self.corners.max(1)])

    @property
    def sides(self) -> NDArray[np.float64]:
        """[n, 2]: the longer and the shorter."""
        return np.linalg.norm(self._edges(), axis=2)

    @property
    def angles(self) -> NDArray[np.float64]:
        """[n]: the longer side's degrees from the x axis, clockwise, from 0 up to 180."""
        x, y = self._edges()[:, 0].T
        return np.degrees(np.arctan2(y, x)) % 180

    def _edges(self) -> NDArray[np.float64]:
        edges = np.diff(self.corners[:, :3], axis=1)
        return np.take_along_axis(edges, np.argsort(-np.square(edges).sum(2))[..., None], 1)

    def moved(self, scale: NDArray[Any], shift: NDArray[Any], size: Size) -> Self:
        return type(self)(size, (self.corners * scale + shift)[:, :: -1 if scale.prod() < 0 else 1])

    def overlaps(self, truth: Self, crowds: NDArray[np.bool_]) -> NDArray[np.float64]:
        table = overlaps(self.boxes, truth.boxes)
        rows, columns = np.nonzero(table)
        a, b = self.corners[rows], truth.corners[columns]
        shared = intersections(a, b)
        table[rows, columns] = shared / (areas(a) + np.where(crowds[columns], 0, areas(b) - shared)).clip(1e-12)
        return table

    def fields(self) -> list[dict[str, Any]]:
        return [
            {"corners": each} | more for each, more in zip(self.corners.round(3).tolist(), self.columns(), strict=True)
        ]

    def columns(self) -> list[dict[str, Any]]:
        rows = np.column_stack([self.angles.round(3) % 180, self.sides]).round(3).tolist()
        return [dict(zip(("angle", "length", "width"), row, strict=True)) for row in rows]

    def coco(self, *, results: bool) -> list[dict[str, Any]]:
        pairs = zip(self.corners.round(3).reshape(-1, 8).tolist(), areas(self.corners).tolist(), strict=True)
        return [{"segmentation": [corners], "area": area} for corners, area in pairs]

    def yolo(self, boxes: object) -> list[NDArray[Any]]:
        return list((self.corners / self.size).reshape(-1, 8))

    def labelme(self, boxes: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
        pairs = zip(boxes, self.corners.round(3).tolist(), strict=True)
        return [[box | {"shape_type": "polygon", "points": corners}] for box, corners in pairs]

    def supervision(self) -> dict[str, Any]:
        return {"data": {"xyxyxyxy": self.corners.astype(np.float32)}}

    def paint(self, picture: Image.Image, colours: Sequence[Colour], width: int) -> None:
        pen, corners = ImageDraw.Draw(picture), self.corners * (picture.width / self.size[0])
        for outline, colour in zip(corners[::-1, [0, 1, 2, 3, 0]], colours[::-1], strict=True):
            pen.line(outline.ravel().tolist(), colour, width)

    def content(self) -> bytes:
        return (self.corners.round(2) + 0).tobytes()


SHAPES = OrientedBoxes
