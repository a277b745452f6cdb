"""COCO average precision, counting error, and the score threshold that serves best."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import hotcoco
import numpy as np
from numpy.typing import NDArray

from netwright.data.dataset import Role, Sample
from netwright.runtime.detections import Detections

_ANY_AREA = 1e10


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
        evaluation.params.max_dets = [self.cap]
        evaluation.params.area_rng, evaluation.params.area_rng_lbl = [[0, _ANY_AREA]], ["all"]
        evaluation.evaluate()
        evaluation.accumulate()
        return Scores(self, predictions, evaluation)


class Scores:
    def __init__(self, truth: Truth, predictions: Sequence[Detections], evaluation: Any) -> None:
        self._truth, self._predictions, self._evaluation = truth, predictions, evaluation
        precision = np.asarray(evaluation.eval["precision"])[..., 0, 0].mean(1)  # [IoU threshold, class]
        self._present = np.flatnonzero(precision[0] >= 0)  # a class without objects has -1
        self._precision = precision[:, self._present] if len(self._present) else np.zeros((len(precision), 1))

    @property
    def ap(self) -> float:
        return float(self._precision.mean())

    @cached_property
    def best_threshold(self) -> float:
        """The score threshold with the highest F1 at IoU 0.5; the middle one where several are as good."""
        images = [image for image in self._evaluation.eval_imgs if image and len(image["dtScores"])]
        if not images:
            return 0.5
        scores = np.concatenate([image["dtScores"] for image in images])
        hits, ignored = (np.concatenate([image[key][0] for image in images]) > 0 for key in ("dtMatches", "dtIgnore"))
        objects = sum(sample.objects for sample in self._truth.samples)
        thresholds = np.arange(1, 100) / 100
        kept = [(scores >= threshold) & ~ignored for threshold in thresholds]
        f1 = np.array([2 * hits[rows].sum() / max(1, rows.sum() + objects) for rows in kept])
        good = thresholds[f1 >= 0.995 * f1.max()]
        return float(good[len(good) // 2])

    def summary(self, min_score: float) -> dict[str, Any]:
        pairs = zip(self._predictions, self._truth.samples, strict=True)
        by_class = zip(self._present.tolist(), self._precision.mean(0).tolist(), strict=False)
        return {
            "ap": self.ap,
            "ap50": float(self._precision[0].mean()),
            "ap75": float(self._precision[5].mean()),
            "count_mae": float(np.mean([abs(len(found.above(min_score)) - sample.objects) for found, sample in pairs])),
            "class_ap": {self._truth.classes[label]: ap for label, ap in by_class},
            "min_score": min_score,
            "max_detections": self._truth.cap,
        }


def _xywh(boxes: NDArray[np.float32]) -> NDArray[np.float64]:
    corners = boxes.astype(np.float64)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
