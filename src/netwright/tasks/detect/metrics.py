"""COCO average precision, counting error, and the score threshold that serves best."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import hotcoco
import numpy as np
from numpy.typing import ArrayLike, NDArray

from netwright.core.boxes import areas
from netwright.data.dataset import Role, Sample
from netwright.runtime.detections import Detections
from netwright.tasks.detect.matching import HIT, Pairs

_ANY_AREA = 1e10
_MOST_PAIRS = 5_000_000
_RECALL_CAP = 300
_OVERLAPS = np.linspace(HIT, 0.95, 10)
_THRESHOLDS = np.arange(1, 100) / 100
_GOOD_F1 = 0.97  # of the best; among such thresholds, counts decide


def detection_cap(samples: Sequence[Sample]) -> int:
    """Detections to keep for each image and class: 300, or a quarter more than the most crowded image needs."""
    most = max(int(np.bincount(sample.labels).max(initial=0)) for sample in samples)
    return max(300, 100 * -(-5 * most // 400))


class Matches(NamedTuple):
    """One row for each detection that counts, image by image and class by class."""

    scores: NDArray[np.float64]
    images: NDArray[np.int64]
    labels: NDArray[np.int64]
    places: NDArray[np.int64]  # by score, among those of its image and class
    hits: NDArray[np.bool_]  # [n, 10]: at each IoU threshold
    ignored: NDArray[np.bool_]  # [n, 10]


class Truth:
    """The labels of some images, indexed once so that many models can be scored against them. Objects that have
    shapes are matched by those."""

    def __init__(self, samples: Sequence[Sample], classes: Sequence[str], cap: int) -> None:
        self.samples, self.classes, self.cap = samples, classes, cap
        counted = np.concatenate([sample.roles for sample in samples]) == Role.OBJECT
        self._labels = np.concatenate([sample.labels for sample in samples])[counted]
        self._areas = areas(np.concatenate([sample.boxes for sample in samples])[counted])
        self.objects = self.within((0, _ANY_AREA))
        # Matching holds every overlap of the images that it is given, so crowded ones go a few at a time.
        parts = np.cumsum([len(sample.labels) * cap for sample in samples]) // _MOST_PAIRS
        self._parts = [np.flatnonzero(parts == part).tolist() for part in np.unique(parts)]
        self._indices = [] if samples[0].shapes else [self._index(images) for images in self._parts]

    def within(self, area: tuple[float, float]) -> NDArray[np.int64]:
        """Each class's objects in a range of areas."""
        return np.bincount(
            self._labels[(self._areas >= area[0]) & (self._areas <= area[1])], minlength=len(self.classes)
        )

    def score(self, predictions: Sequence[Detections], area: tuple[float, float] = (0, _ANY_AREA)) -> Scores:
        """Classes are matched by name. Predictions of a class that these labels lack take no part in AP."""
        known = {name: label for label, name in enumerate(self.classes)}
        labels = np.array([known.get(name, -1) for name in predictions[0].classes])
        matches = [Matches(np.empty(0), *np.empty((3, 0), np.int64), *np.empty((2, 0, 10), bool))]
        for i, found in enumerate(() if self._indices else predictions):
            matches.append(self._match_shapes(i, found, labels[found.indices], area))
        for images, index in zip(self._parts, self._indices, strict=False):
            rows = np.concatenate([
                np.column_stack([np.full(len(found), i), _xywh(found.boxes), found.scores, labels[found.indices]])
                for i, found in ((i, predictions[i]) for i in images)
            ])  # fmt: skip
            matches += self._match(index, rows[rows[:, 6] >= 0], area)
        return Scores(self, predictions, Matches(*map(np.concatenate, zip(*matches, strict=True))), self.within(area))

    def _match_shapes(
        self, image: int, found: Detections, labels: NDArray[np.int64], area: tuple[float, float]
    ) -> Matches:
        sample, order = self.samples[image], np.argsort(labels, kind="stable")
        places = np.empty_like(order)
        places[order] = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
        labels, pairs = np.where(places < self.cap, labels, -1), Pairs.of(sample, found, HIT)
        apart, strays = ((sizes < area[0]) | (sizes > area[1]) for sizes in map(areas, (sample.boxes, found.boxes)))
        roles = np.where(apart & (sample.roles == Role.OBJECT), Role.DIFFICULT, sample.roles)
        targets, ignored = np.transpose(
            [pairs.assigned(labels, sample.labels, roles, each) for each in _OVERLAPS], (1, 2, 0)
        )
        ignored = (ignored > 0) | ((targets < 0) & strays[:, None])
        columns = found.scores.astype(np.float64), np.full(len(found), image), labels, places, targets >= 0, ignored
        return Matches._make(each[labels >= 0] for each in columns)

    def _index(self, images: list[int]) -> Any:
        samples = {i: self.samples[i] for i in images}
        annotations = [
            # COCO has no "difficult", but it ignores an object whose area is out of range in just that way.
            {"image_id": i, "category_id": label, "bbox": box, "iscrowd": int(role == Role.CROWD)}
            | {"area": 2 * _ANY_AREA if role == Role.DIFFICULT else box[2] * box[3]}
            for i, s in samples.items()
            for box, label, role in zip(_xywh(s.boxes).tolist(), s.labels.tolist(), s.roles.tolist(), strict=True)
        ]
        return hotcoco.COCO({
            "images": [{"id": i, "width": s.size[0], "height": s.size[1], "file_name": ""} for i, s in samples.items()],
            "categories": [{"id": label, "name": name} for label, name in enumerate(self.classes)],
            "annotations": [annotation | {"id": number} for number, annotation in enumerate(annotations, 1)],
        })  # fmt: skip

    def _match(self, index: Any, rows: NDArray[np.float64], area: tuple[float, float]) -> Iterator[Matches]:
        evaluation = hotcoco.COCOeval(index, index.load_res(rows), "bbox")
        evaluation.params.max_dets = [self.cap]
        evaluation.params.area_rng, evaluation.params.area_rng_lbl = [list(area)], ["all"]
        evaluation.evaluate()
        for image in evaluation.eval_imgs:
            if image and (count := len(image["dtScores"])):
                hits, ignored = (np.array(image[key], bool).T for key in ("dtMatches", "dtIgnore"))
                owners, labels = (np.full(count, image[key]) for key in ("image_id", "category_id"))
                yield Matches(np.array(image["dtScores"]), owners, labels, np.arange(count), hits & ~ignored, ignored)


class Scores:
    def __init__(
        self, truth: Truth, predictions: Sequence[Detections], matches: Matches, objects: NDArray[np.int64]
    ) -> None:
        self.truth, self.predictions, self.matches, self._objects = truth, predictions, matches, objects
        self._present = np.flatnonzero(objects)
        curves = np.array([self._curve(label) for label in self._present.tolist()] or np.zeros((1, 2, 10)))
        self._precision, self._recall = curves.transpose(1, 2, 0)  # [IoU threshold, class]

    @property
    def ap(self) -> float:
        return float(self._precision.mean())

    @cached_property
    def best_threshold(self) -> float:
        """The threshold that counts best, among those with nearly the highest F1 at IoU 0.5."""
        scores, *_, hits, ignored = self.matches
        kept = [(scores >= threshold) & ~ignored[:, 0] for threshold in _THRESHOLDS]
        f1 = np.array([2 * hits[rows, 0].sum() / (rows.sum() + self.truth.objects.sum() or 1) for rows in kept])
        return self.counting_threshold(f1 >= _GOOD_F1 * f1.max())

    @property
    def curves(self) -> dict[str, list[float]]:
        """Each class's precision at the recalls 0, 0.05, ... 1, at IoU 0.5."""
        hits, ignored, curves = self.matches.hits[:, 0], self.matches.ignored[:, 0], {}
        for label in self._present.tolist():
            rows = self._ranked(label)
            curve = precision_curve(hits[rows], ~ignored[rows], self._objects[label])
            curves[self.truth.classes[label]] = curve[::5].round(3).tolist()
        return curves

    def _curve(self, label: int) -> tuple[list[float], NDArray[np.float64]]:
        """A class's average precision, and its recall at 300 detections, at each IoU threshold."""
        matches, objects, rows = self.matches, self._objects[label], self._ranked(label)
        ranked = zip(matches.hits[rows].T, ~matches.ignored[rows].T, strict=True)
        recall = matches.hits[rows[matches.places[rows] < _RECALL_CAP]].sum(0) / objects
        return [precision_curve(hits, counted, objects).mean() for hits, counted in ranked], recall

    def _ranked(self, label: int) -> NDArray[np.int64]:
        rows = np.flatnonzero(self.matches.labels == label)
        return rows[np.argsort(-self.matches.scores[rows], kind="stable")]

    def resampled_ap(self, weights: NDArray[np.float32]) -> NDArray[np.float64]:
        """The AP for each row of `weights`, which says how many times each image counts."""
        samples, matches = self.truth.samples, self.matches
        labels = np.concatenate([each.labels[each.roles == Role.OBJECT] for each in samples])
        owners = np.repeat(np.arange(len(samples)), [each.objects for each in samples])
        total, classes = np.zeros((2, len(weights)))
        for label in self._present.tolist():
            rows, objects = self._ranked(label), weights @ np.bincount(owners[labels == label], minlength=len(samples))
            images, hits, ignored = matches.images[rows], matches.hits[rows], matches.ignored[rows]
            for some in np.array_split(np.arange(len(weights)), 1 + len(weights) * len(rows) // _MOST_PAIRS):
                total[some] += _weighted_ap(weights[some][:, images], hits, ignored, objects[some])
            classes += objects > 0
        return total / np.maximum(classes, 1)

    def counting_threshold(self, allowed: NDArray[np.bool_] | bool = True) -> float:
        """The one with the least count error, averaged with its neighbours'; the middle one if several are as good."""
        errors = np.convolve(np.pad(np.abs(self._count_errors(_THRESHOLDS)).mean(0), 1, "edge"), (1, 2, 1), "valid")
        errors = np.where(allowed, errors, np.inf)
        good = _THRESHOLDS[errors <= errors.min() + 1e-9]
        return float(good[len(good) // 2])

    def miscounts(self, min_score: float) -> NDArray[np.int64]:
        return np.abs(self._count_errors([min_score]))[:, 0]

    def count_mae(self, min_score: float) -> float:
        return float(self.miscounts(min_score).mean())

    def precisions(self, name: str) -> dict[str, float]:
        return {
            name: self.ap,
            f"{name}50": float(self._precision[0].mean()),
            f"{name}75": float(self._precision[5].mean()),
        }

    def summary(self, min_score: float) -> dict[str, Any]:
        by_class = zip(self._present.tolist(), self._precision.mean(0).tolist(), strict=False)
        return {
            **self.precisions("ap"),
            "ar300": float(self._recall.mean()),
            "count_mae": self.count_mae(min_score),
            "count_rmse": float(np.sqrt((self._count_errors([min_score]) ** 2).mean())),
            "class_ap": {self.truth.classes[label]: ap for label, ap in by_class},
            "min_score": min_score,
            "max_detections": self.truth.cap,
        }

    def _count_errors(self, thresholds: ArrayLike) -> NDArray[np.int64]:
        """[images, thresholds]."""
        levels = np.asarray(thresholds, np.float32)[:, None]
        pairs = zip(self.predictions, self.truth.samples, strict=True)
        return np.array([(found.scores >= levels).sum(1) - sample.objects for found, sample in pairs])


@dataclass(frozen=True)
class Objective:
    """A metric as a fitness from 0 to 1, which a search maximises. A count error is relative to `mean_count`."""

    metric: str
    mean_count: float

    @property
    def counts(self) -> bool:
        return self.metric == "count_mae"

    def threshold(self, scores: Scores) -> float:
        return scores.counting_threshold() if self.counts else scores.best_threshold

    def fitness(self, scores: Scores, floor: float = 0.0) -> float:
        """`floor` is the score under which the graph gives no boxes."""
        if not self.counts:
            return scores.ap
        return 1 / (1 + scores.count_mae(max(self.threshold(scores), floor)) / self.mean_count)

    def resampled(self, scores: Scores, min_score: float, weights: NDArray[np.float32]) -> NDArray[np.float64]:
        if not self.counts:
            return scores.resampled_ap(weights)
        return 1 / (1 + weights @ scores.miscounts(min_score) / weights.shape[1] / self.mean_count)

    def reported(self, fitness: float) -> float:
        return (1 / fitness - 1) * self.mean_count if self.counts else fitness


def precision_curve(hits: NDArray[np.bool_], counted: NDArray[np.bool_], objects: int) -> NDArray[np.float64]:
    """Of ranked detections: the best precision from each of 101 recalls on."""
    found = hits.cumsum()
    precision = np.append(found / np.maximum(counted.cumsum(), 1), 0)
    return np.maximum.accumulate(precision[::-1])[::-1][np.searchsorted(found / objects, np.linspace(0, 1, 101))]


def _weighted_ap(
    weights: NDArray[np.float32], hits: NDArray[np.bool_], ignored: NDArray[np.bool_], objects: NDArray[Any]
) -> NDArray[np.float64]:
    """Of one class, for each row of [resamples, ranked detections]. Only at a hit can precision peak or recall grow."""
    everything, total = weights.cumsum(1), np.zeros(len(weights))
    for hit, skipped in zip(hits.T, ignored.T, strict=True):
        if hit.any():
            tried = (weights * ~skipped).cumsum(1) if skipped.any() else everything
            found = weights[:, hit].cumsum(1)
            envelope = np.maximum.accumulate((found / np.maximum(tried[:, hit], 1))[:, ::-1], 1)[:, ::-1]
            reached = np.floor(100 * found / np.maximum(objects, 1)[:, None] + 1e-6) + 1  # of the 101 recalls
            total += (np.diff(reached, prepend=0) * envelope).sum(1) / 101
    return total / hits.shape[1]


def _xywh(boxes: NDArray[np.float32]) -> NDArray[np.float64]:
    corners = boxes.astype(np.float64)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
