"""The keypoints of the objects in one image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from netwright.core.boxes import areas
from netwright.core.images import Size
from netwright.core.skeleton import Skeleton
from netwright.runtime.drawing import colour_of
from netwright.runtime.shapes import Colour, Shapes

FILLED = 0.53  # the share of its box that an object is taken to cover, as COCO's people do
VISIBLE = 0.5  # the least score
_PEOPLE = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000  # COCO's
_MOST_SPREAD = 0.1


def spreads(count: int) -> NDArray[np.float64]:
    """The sigmas of OKS: how far each point may stray, as a share of its object's size."""
    return _PEOPLE if count == len(_PEOPLE) else np.full(count, min(1 / count, _MOST_SPREAD))


@dataclass(frozen=True, eq=False)
class Keypoints(Shapes):
    # [n, points, 3]: x, y, and the chance that it is visible. In labels that is 0 or 1, and an unlabelled point is NaN.
    keypoints: NDArray[np.float64]
    boxes: NDArray[np.float64]  # [n, 4]
    areas: NDArray[np.float64]  # [n], of the objects
    skeleton: Skeleton
    METRIC = "keypoint_ap"

    @classmethod
    def from_output(
        cls, values: NDArray[Any], boxes: NDArray[np.float32], size: Size, skeleton: Skeleton | None
    ) -> Self:
        assert skeleton
        return cls(size, values.astype(np.float64), boxes.astype(np.float64), FILLED * areas(boxes), skeleton)

    @property
    def names(self) -> tuple[str, ...]:
        return self.skeleton.names

    def moved(self, scale: NDArray[Any], shift: NDArray[Any], size: Size) -> Self:
        """Left and right change places in a mirror image."""
        points = self.keypoints * (*scale, 1) + (*shift, 0)
        boxes = np.sort(self.boxes.reshape(-1, 2, 2) * scale + shift, 1).reshape(-1, 4)
        points = points[:, self.skeleton.mirrored] if scale.prod() < 0 else points
        return type(self)(size, points, boxes, self.areas * abs(scale.prod()), self.skeleton)

    def as_labels(self) -> Self:
        visible = self.keypoints[..., 2:] >= VISIBLE
        return replace(self, keypoints=np.dstack([np.where(visible, self.keypoints[..., :2], np.nan), visible]))

    def united(self, owners: NDArray[np.int64], cut: NDArray[np.int64], boxes: NDArray[np.float32]) -> Self:
        """Each point comes from the tile that sees it best."""
        points, whole = self.keypoints.copy(), self.boxes.copy()
        for row in cut:
            parts, whole[row] = self.keypoints[owners == row], boxes[row]
            points[row] = parts[parts[..., 2].argmax(0), np.arange(parts.shape[1])]
        return replace(self, keypoints=points, boxes=whole, areas=FILLED * areas(whole))

    def overlaps(self, truth: Self, crowds: object) -> NDArray[np.float64]:
        """COCO's object keypoint similarity. An object with no labelled point matches whatever is near its box."""
        labelled = ~np.isnan(truth.keypoints[..., 0])
        bare, sides = ~labelled.any(1), truth.boxes[:, 2:] - truth.boxes[:, :2]
        total = np.zeros((len(self.keypoints), len(truth.keypoints)))
        for i, spread in enumerate(spreads(len(self.names))):
            points = self.keypoints[:, None, i, :2]
            nearest = points.clip(truth.boxes[:, :2] - sides, truth.boxes[:, 2:] + sides)
            squares = np.square(points - np.where(bare[:, None], nearest, truth.keypoints[:, i, :2])).sum(2)
            total += np.where(labelled[:, i] | bare, np.exp(-squares / (8 * spread**2 * truth.areas + 1e-12)), 0)
        return total / np.where(bare, len(self.names), labelled.sum(1))

    def fields(self) -> list[dict[str, Any]]:
        return [{"keypoints": each} for each in self.keypoints.round(3).tolist()]

    def columns(self) -> list[dict[str, Any]]:
        titles = [f"{name}_{axis}" for name in self.names for axis in ("x", "y", "score")]
        return [dict(zip(titles, each.ravel().tolist(), strict=True)) for each in self.keypoints]

    def coco(self, *, results: bool) -> list[dict[str, Any]]:
        if results:
            return [{"keypoints": each.round(3).ravel().tolist()} for each in self.keypoints]
        return [
            {"keypoints": each.round(3).ravel().tolist(), "num_keypoints": int((each[:, 2] > 0).sum()), "area": area}
            for each, area in zip(self._flagged(), self.areas.tolist(), strict=True)
        ]

    def yolo(self, boxes: NDArray[Any]) -> list[NDArray[Any]]:
        return [np.append(box, each / (*self.size, 1)) for box, each in zip(boxes, self._flagged(), strict=True)]

    def _flagged(self) -> NDArray[np.float64]:
        """As label files have them: 2 for a visible point, and all zeros for the others."""
        return np.nan_to_num(self.as_labels().keypoints) * (1, 1, 2)

    def labelme(self, boxes: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
        return [
            [box]
            + [
                box | {"shape_type": "point", "label": name, "points": [[x, y]]}
                for name, (x, y, score) in zip(self.names, points, strict=True)
                if score >= VISIBLE
            ]
            for box, points in zip(boxes, self.keypoints.round(3).tolist(), strict=True)
        ]

    def supervision(self) -> dict[str, Any]:
        return {"data": {"keypoints": self.keypoints}}

    def to_supervision(self) -> Any:
        """As `supervision.KeyPoints`."""
        import supervision

        points = self.keypoints.astype(np.float32)
        return (
            supervision.KeyPoints(points[..., :2], None, points[..., 2])
            if len(points)
            else supervision.KeyPoints.empty()
        )

    def paint(self, picture: Image.Image, colours: Sequence[Colour], width: int) -> None:
        """Each point has a colour of its own, so that two that have changed places show."""
        pen, scale = ImageDraw.Draw(picture), picture.width / self.size[0]
        for row, point in zip(*np.nonzero(self.keypoints[..., 2] >= VISIBLE), strict=True):
            pen.circle((scale * self.keypoints[row, point, :2]).tolist(), width + 1.5, colour_of(point), "black")

    def content(self) -> bytes:
        return (np.nan_to_num(self.keypoints, nan=-1e9).round(2) + 0).tobytes()


SHAPES = Keypoints
