"""COCO average precision, counting error, and the score threshold that serves best."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import hotcoco
import numpy as np
from numpy.typing import ArrayLike, NDArray

from netwright.data.dataset import Role, Sample
from netwright.runtime.detections import Detections

METRICS = ("ap", "count_mae")
_ANY_AREA = 1e10
_RECALL_CAP = 300
_THRESHOLDS = np.arange(1, 100) / 100
_GOOD_F1 = 0.97  # of the best; among such thresholds, counts decide


def detection_cap(samples: Sequence[Sample]) -> int:
    """Detections to keep for each image and class: 300, or a quarter more than the most crowded image needs."""
    most = max(int(np.bincount(sample.labels).max(initial=0)) for sample in samples)
    return max(300, 100 * -(-5 * most // 400))


class Truth:
    """The labels of some images, indexed once so that many models can be scored against them."""

    def __init__(self, samples: Sequence[Sample], classes: Sequence[str], cap: int) -> None:
        self.samples, self.classes, self.cap = samples, classes, cap
        annotations = [
            # COCO has no "difficult", but it ignores an object whose area is out of range in just that way.
            {"image_id": i, "category_id": label, "bbox": box, "iscrowd": int(role == Role.CROWD)}
            | {"area": 2 * _ANY_AREA if role == Role.DIFFICULT else box[2] * box[3]}
            for i, s in enumerate(samples)
            for box, label, role in zip(_xywh(s.boxes).tolist(), s.labels.tolist(), s.roles.tolist(), strict=True)
        ]
        images = [{"id": i, "width": s.size[0], "height": s.size[1], "file_name": ""} for i, s in enumerate(samples)]
        self._index = hotcoco.COCO({
            "images": images,
            "categories": [{"id": label, "name": name} for label, name in enumerate(classes)],
            "annotations": [annotation | {"id": number} for number, annotation in enumerate(annotations, 1)],
        })  # fmt: skip

    def score(self, predictions: Sequence[Detections]) -> "Scores":
        """Classes are matched by name. Predictions of a class that these labels lack take no part in AP."""
        known = {name: label for label, name in enumerate(self.classes)}
        labels = np.array([known.get(name, -1) for name in predictions[0].classes])
        rows = np.concatenate([
            np.column_stack([np.full(len(found), i), _xywh(found.boxes), found.scores, labels[found.indices]])
            for i, found in enumerate(predictions)
        ])  # fmt: skip
        evaluation = hotcoco.COCOeval(self._index, self._index.load_res(rows[rows[:, 6] >= 0]), "bbox")
        evaluation.params.max_dets = sorted({min(_RECALL_CAP, self.cap), self.cap})
        evaluation.params.area_rng, evaluation.params.area_rng_lbl = [[0, _ANY_AREA]], ["all"]
        evaluation.evaluate()
        evaluation.accumulate()
        return Scores(self, predictions, evaluation)


class Scores:
    def __init__(self, truth: Truth, predictions: Sequence[Detections], evaluation: Any) -> None:
        self._truth, self._predictions, self._evaluation = truth, predictions, evaluation
        precision = np.asarray(evaluation.eval["precision"])[..., 0, -1].mean(1)  # [IoU threshold, class]
        self._present = np.flatnonzero(precision[0] >= 0)  # a class without objects has -1
        self._precision = precision[:, self._present] if len(self._present) else np.zeros((len(precision), 1))

    @property
    def ap(self) -> float:
        return float(self._precision.mean())

    @cached_property
    def best_threshold(self) -> float:
        """The threshold that counts best, among those with nearly the highest F1 at IoU 0.5."""
        images = [image for image in self._evaluation.eval_imgs if image and len(image["dtScores"])]
        if not images:
            return 0.5
        scores = np.concatenate([image["dtScores"] for image in images])
        hits, ignored = (np.concatenate([image[key][0] for image in images]) > 0 for key in ("dtMatches", "dtIgnore"))
        objects = sum(sample.objects for sample in self._truth.samples)
        kept = [(scores >= threshold) & ~ignored for threshold in _THRESHOLDS]
        f1 = np.array([2 * hits[rows].sum() / max(1, rows.sum() + objects) for rows in kept])
        return self.counting_threshold(f1 >= _GOOD_F1 * f1.max())

    def counting_threshold(self, allowed: NDArray[np.bool_] | bool = True) -> float:
        """The one with the least count error, averaged with its neighbours'; the middle one if several are as good."""
        errors = np.convolve(np.pad(np.abs(self._count_errors(_THRESHOLDS)).mean(0), 1, "edge"), (1, 2, 1), "valid")
        errors = np.where(allowed, errors, np.inf)
        good = _THRESHOLDS[errors <= errors.min() + 1e-9]
        return float(good[len(good) // 2])

    def count_mae(self, min_score: float) -> float:
        return float(np.abs(self._count_errors([min_score])).mean())

    def summary(self, min_score: float) -> dict[str, Any]:
        by_class = zip(self._present.tolist(), self._precision.mean(0).tolist(), strict=False)
        recall = np.asarray(self._evaluation.eval["recall"])[:, self._present, 0, 0]
        return {
            "ap": self.ap,
            "ap50": float(self._precision[0].mean()),
            "ap75": float(self._precision[5].mean()),
            "ar300": float(recall.mean()) if recall.size else 0.0,
            "count_mae": self.count_mae(min_score),
            "count_rmse": float(np.sqrt((self._count_errors([min_score]) ** 2).mean())),
            "class_ap": {self._truth.classes[label]: ap for label, ap in by_class},
            "min_score": min_score,
            "max_detections": self._truth.cap,
        }

    def _count_errors(self, thresholds: ArrayLike) -> NDArray[np.int64]:
        """[images, thresholds]."""
        levels, pairs = (
            np.asarray(thresholds, np.float32)[:, None],
            zip(self._predictions, self._truth.samples, strict=True),
        )
        return np.array([(found.scores >= levels).sum(1) - sample.objects for found, sample in pairs])


@dataclass(frozen=True)
class Objective:
    """A metric as a merit from 0 to 1, which is what a search maximises. A count error is relative to `mean_count`."""

    metric: str
    mean_count: float

    def threshold(self, scores: Scores) -> float:
        return scores.best_threshold if self.metric == "ap" else scores.counting_threshold()

    def merit(self, scores: Scores, floor: float = 0.0) -> float:
        """`floor` is the score under which the graph gives no boxes."""
        if self.metric == "ap":
            return scores.ap
        return 1 / (1 + scores.count_mae(max(self.threshold(scores), floor)) / self.mean_count)

    def reported(self, merit: float) -> float:
        return merit if self.metric == "ap" else (1 / merit - 1) * self.mean_count


def _xywh(boxes: NDArray[np.float32]) -> NDArray[np.float64]:
    corners = boxes.astype(np.float64)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
