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

    @classmethod
    def from_outputs(
        cls,
        outputs: Sequence[NDArray[Any]],
        image_index: int,
        visible: Size,
        classes: Sequence[str],
        class_ids: Sequence[int | str],
    ) -> Self:
        """One image's rows of the graph's outputs, cut to the part of the input that the image fills."""
        boxes, scores, labels, images = outputs
        rows = np.flatnonzero(images == image_index)
        rows = rows[np.argsort(-scores[rows], kind="stable")]
        boxes = boxes[rows].clip(0, np.array(visible * 2, np.float32))
        seen = (boxes[:, 2:] > boxes[:, :2]).all(1)  # the others lay in the padding
        return cls(boxes[seen], scores[rows][seen], labels[rows][seen], classes, class_ids)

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
            beaten[some] = (rivals & (overlaps(self.boxes[some], self.boxes) > overlap)).any(1)
        return self._only(~beaten)

    def _only(self, keep: NDArray[np.bool_]) -> Self:
        ids = None if self.track_ids is None else self.track_ids[keep]
        return replace(
            self, boxes=self.boxes[keep], scores=self.scores[keep], indices=self.indices[keep], track_ids=ids
        )

    def _with_ids(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if self.track_ids is None:
            return rows
        return [row | {"track_id": each} for row, each in zip(rows, self.track_ids.tolist(), strict=True)]

    def rows(self) -> list[dict[str, Any]]:
        found = zip(self.labels, self.scores.tolist(), self.boxes.tolist(), strict=True)
        titles = "label", "score", "x1", "y1", "x2", "y2"
        return self._with_ids([dict(zip(titles, (label, score, *box), strict=True)) for label, score, box in found])

    def paint(self, image: Image.Image) -> Image.Image:
        from netwright.runtime.drawing import draw

        return draw(image, self)

    def to_supervision(self) -> Any:
        """As `supervision.Detections`, whose `class_id` holds `indices`."""
        import supervision

        names: dict[str, Any] = {"class_name": np.array(self.labels, str)}
        return supervision.Detections(
            self.boxes, confidence=self.scores, class_id=self.indices, tracker_id=self.track_ids, data=names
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
        return {"detections": self._with_ids(found), "count": len(found)} | counts

    def describe(self) -> str:
        here = ", ".join(f"{count} {name}" for name, count in Counter(self.labels).most_common()) or "nothing found"
        return f"{here}; so far {self.tracked.describe()}" if self.tracked else here

    def to_row(self) -> list[tuple[str, object]]:
        counts = Counter(self.labels)
        totals = self.tracked.totals if self.tracked else {}
        return [("count", len(self)), *((name, counts[name]) for name in self.classes), *totals.items()]
