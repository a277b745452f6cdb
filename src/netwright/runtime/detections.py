"""What a detector found in one image."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from netwright.core.boxes import overlaps
from netwright.core.images import Size
from netwright.runtime.results import Result
from netwright.runtime.shapes import Reader, Shapes

_MOST_PAIRS = 2_000_000


class Tracked(NamedTuple):
    """A sequence's counts so far, by class."""

    distinct: dict[str, int]
    crossings: dict[str, dict[str, int]] | None  # to each side of `line`
    line: Sequence[float] | None

    @property
    def totals(self) -> dict[str, int]:
        return {
            name: sum(counts.values())
            for name, counts in ({"distinct": self.distinct} | (self.crossings or {})).items()
        }

    def describe(self) -> str:
        return ", ".join(f"{count} {name.replace('to_', 'to the ')}" for name, count in self.totals.items())


@dataclass(frozen=True, eq=False, repr=False)
class Detections(Result):
    boxes: NDArray[np.float32]  # [n, 4]: x1, y1, x2, y2 in the upright original's pixels
    scores: NDArray[np.float32]  # [n], highest first
    indices: NDArray[np.int64]  # [n], into `classes` and `class_ids`
    classes: Sequence[str]
    class_ids: Sequence[int | str]
    track_ids: NDArray[np.int64] | None = None  # [n], from a `Tracker`
    tracked: Tracked | None = None
    shapes: Shapes | None = None  # their masks, turned boxes or keypoints

    @classmethod
    def from_outputs(
        cls,
        outputs: Sequence[NDArray[Any]],
        image_index: int,
        visible: Size,
        classes: Sequence[str],
        class_ids: Sequence[int | str],
        read: Reader | None = None,
    ) -> Self:
        """One image's rows of the graph's outputs, cut to the part of the input that the image fills."""
        whole, scores, labels, images, *more = outputs
        rows = np.flatnonzero(images == image_index)
        rows = rows[np.argsort(-scores[rows], kind="stable")]
        boxes = whole[rows].clip(0, np.array(visible * 2, np.float32))
        seen = (boxes[:, 2:] > boxes[:, :2]).all(1)  # the others lay in the padding
        rows = rows[seen]
        shapes = read(more[0][rows], whole[rows], visible) if read else None
        return cls(boxes[seen], scores[rows], labels[rows], classes, class_ids, shapes=shapes)

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def count(self) -> int:
        return len(self)

    @property
    def labels(self) -> list[str]:
        return [self.classes[index] for index in self.indices]

    def above(self, min_score: float | NDArray[np.float32]) -> Self:
        """`min_score` is for all classes, or has one for each."""
        return self._only(self.scores >= (min_score[self.indices] if isinstance(min_score, np.ndarray) else min_score))

    def without_rivals(self, overlap: float | None) -> Self:
        """Drops each box that a surer one of another class overlaps by more than this."""
        if overlap is None or len(set(self.indices.tolist())) < 2:
            return self
        beaten, places = np.zeros(len(self), bool), np.arange(len(self))
        for some in np.array_split(places, 1 + len(self) ** 2 // _MOST_PAIRS):
            rivals = (self.indices[some, None] != self.indices) & (some[:, None] > places)
            table = self.overlaps(some, self.boxes, self.shapes, np.zeros(len(self), bool))
            beaten[some] = (rivals & (table > overlap)).any(1)
        return self._only(~beaten)

    def overlaps(
        self, rows: slice | NDArray[Any], boxes: NDArray[Any], shapes: Shapes | None, crowds: NDArray[np.bool_]
    ) -> NDArray[np.float64]:
        """Of some of them with other objects: that of their shapes if both sides have those, or else of boxes."""
        if self.shapes and shapes:
            return self.shapes[rows].overlaps(shapes, crowds)
        return overlaps(self.boxes[rows], boxes, crowds)

    def moved(self, scale: NDArray[Any], shift: NDArray[Any], size: Size) -> Self:
        """Into an image of `size`, where each point lies at `point * scale + shift`. A negative scale mirrors."""
        boxes = np.sort(self.boxes.reshape(-1, 2, 2) * scale + shift, 1).clip(0, size).reshape(-1, 4)
        return replace(
            self, boxes=boxes.astype(np.float32), shapes=self.shapes and self.shapes.moved(scale, shift, size)
        )

    def _only(self, keep: NDArray[np.bool_]) -> Self:
        ids = None if self.track_ids is None else self.track_ids[keep]
        boxes, scores, indices, shapes = self.boxes[keep], self.scores[keep], self.indices[keep], self.shapes
        return replace(self, boxes=boxes, scores=scores, indices=indices, track_ids=ids, shapes=shapes and shapes[keep])

    def _with(self, rows: list[dict[str, Any]], more: list[dict[str, Any]] | None) -> list[dict[str, Any]]:
        """The rows with their track's id, and with what their shapes add."""
        ids = None if self.track_ids is None else [{"track_id": each} for each in self.track_ids.tolist()]
        for added in filter(None, (ids, more)):
            rows = [row | each for row, each in zip(rows, added, strict=True)]
        return rows

    def rows(self) -> list[dict[str, Any]]:
        found = zip(self.labels, self.scores.tolist(), self.boxes.tolist(), strict=True)
        titles = "label", "score", "x1", "y1", "x2", "y2"
        rows = [dict(zip(titles, (label, score, *box), strict=True)) for label, score, box in found]
        return self._with(rows, self.shapes.columns() if self.shapes else None)

    def paint(self, image: Image.Image) -> Image.Image:
        from netwright.runtime.drawing import draw

        return draw(image, self)

    def to_supervision(self) -> Any:
        """As `supervision.Detections`, whose `class_id` holds `indices`."""
        import supervision

        more = self.shapes.supervision() if self.shapes else {}
        more["data"] = {"class_name": np.array(self.labels, str)} | more.get("data", {})
        return supervision.Detections(
            self.boxes, confidence=self.scores, class_id=self.indices, tracker_id=self.track_ids, **more
        )

    def to_dict(self) -> dict[str, Any]:
        rows = zip(self.boxes.astype(float).round(3).tolist(), self.scores.tolist(), self.indices.tolist(), strict=True)
        found = [
            {"box": box, "score": round(score, 6), "label": self.classes[index], "class_id": self.class_ids[index]}
            for box, score, index in rows
        ]
        counts = {
            name: each for name in ("distinct", "crossings") if (each := getattr(self.tracked, name, None)) is not None
        }
        return {
            "detections": self._with(found, self.shapes.fields() if self.shapes else None),
            "count": len(found),
        } | counts

    def describe(self) -> str:
        here = ", ".join(f"{count} {name}" for name, count in Counter(self.labels).most_common()) or "nothing found"
        return f"{here}; so far {self.tracked.describe()}" if self.tracked else here

    def to_row(self) -> list[tuple[str, object]]:
        counts = Counter(self.labels)
        totals = self.tracked.totals if self.tracked else {}
        return [("count", len(self)), *((name, counts[name]) for name in self.classes), *totals.items()]
