"""Intersection over union of each class, summed over images at their original resolution; and how many images and
regions are found."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netwright.core.images import VOID, Pixels
from netwright.data.dataset import Dataset
from netwright.runtime.model import Model
from netwright.runtime.segmentation import connected, is_background
from netwright.tasks.assessment import MANY, Case, chosen
from netwright.tasks.confusion import class_figures

_MOST_PIXELS = 200_000  # of a mask, beyond which its regions are found in every second row and column, or fewer


class Confusion:
    """Classes are matched by name. Unlabelled pixels count for nothing, and nor do classes that the labels lack."""

    def __init__(self, classes: Sequence[str], predicted: Sequence[str]) -> None:
        self._classes, self._predicted = classes, predicted
        self._pixels = np.zeros((len(classes), 256), np.int64)
        self._columns = [predicted.index(name) if name in predicted else 255 for name in classes]
        self._tallies: list[NDArray[np.int64]] = []  # for each image, [3, classes]: hits, truths and guesses
        self._regions: list[NDArray[np.int64]] = []  # for each image, a row for each class in it: that, and its guesses

    def add(self, labels: Pixels, predictions: Pixels) -> None:
        pairs = labels.astype(np.uint16) << 8 | predictions
        counts = np.bincount(pairs.ravel(), minlength=1 << 16).reshape(256, 256)[: len(self._classes)]
        self._pixels += counts
        hits = counts[range(len(counts)), self._columns]
        self._tallies.append(np.stack([hits, counts.sum(1), counts.sum(0)[self._columns]]))
        present = np.flatnonzero(counts.any(1))
        self._regions.append(np.column_stack([present, counts[present][:, self._columns]]))

    def regions(self) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """For each class in each image: the class, and the share of its pixels that each class was given."""
        rows = np.concatenate(self._regions)
        return rows[:, 0], rows[:, 1:] / np.maximum(rows[:, 1:].sum(1, keepdims=True), 1)

    def errors(self) -> NDArray[np.float64]:
        """Each image's shortfall in mean IoU, in which a small defect counts as much as its background."""
        hits, truths, guesses = np.transpose(self._tallies, (1, 0, 2))
        unions = truths + guesses - hits
        return ((unions - hits) / np.maximum(unions, 1)).sum(1) / np.maximum((unions > 0).sum(1), 1)

    def resampled(self, weights: NDArray[np.float32]) -> NDArray[np.float64]:
        """The mean IoU for each row of `weights`, which says how many times each image counts."""
        hits, truths, guesses = np.tensordot(weights, self._tallies, 1).transpose(1, 0, 2)
        return (hits / np.maximum(truths + guesses - hits, 1)).sum(1) / np.maximum((truths > 0).sum(1), 1)

    def summary(self) -> dict[str, Any]:
        hits, truths, guesses = np.sum(self._tallies, 0)
        rows = zip(self._classes, hits.tolist(), truths.tolist(), guesses.tolist(), strict=True)
        ious = {name: hit / (truth + guess - hit) for name, hit, truth, guess in rows if truth}
        return {
            "miou": sum(ious.values()) / max(1, len(ious)),
            "pixel_accuracy": float(hits.sum() / max(1, truths.sum())),
            "class_iou": ious,
        }


class Findings(Confusion):
    """An image counts as found if any pixel gets the class, and a region if any of its own pixels does."""

    def __init__(self, classes: Sequence[str], predicted: Sequence[str]) -> None:
        super().__init__(classes, predicted)
        self._as_labelled = np.array([classes.index(each) if each in classes else VOID for each in predicted], np.uint8)
        self._touched = np.zeros((2, 2, VOID + 1), np.int64)  # labelled and predicted regions: all, and those that meet

    def add(self, labels: Pixels, predictions: Pixels) -> None:
        super().add(labels, predictions)
        step = math.ceil(math.sqrt(labels.size / _MOST_PIXELS))
        truth = labels[::step, ::step]
        answers = np.where(truth == VOID, truth, self._as_labelled.take(predictions[::step, ::step]))
        # Repeated rows and columns add nothing to how regions connect, and most masks have many.
        pairs = truth.astype(np.uint16) << 8 | answers
        pairs = pairs[np.append(True, (pairs[1:] != pairs[:-1]).any(1))]
        pairs = pairs.compress(np.append(True, (pairs[:, 1:] != pairs[:, :-1]).any(0)), 1)
        truth, answers = (pairs >> 8).astype(np.uint8), pairs.astype(np.uint8)
        for tally, mask in zip(self._touched, (truth, answers), strict=True):
            numbers, classes = connected(mask)
            met = np.zeros(len(classes), bool)
            met[numbers[truth == answers]] = True
            tally += [np.bincount(each, minlength=VOID + 1) for each in (classes, classes[met])]

    def figures(self) -> dict[str, Any]:
        _, held, claimed = np.transpose(self._tallies, (1, 0, 2)) > 0
        background, names = background_of(self._classes, self._pixels.sum(1)), self._classes
        own = [label for label in range(len(names)) if label != background]
        (regions, found), (claims, right) = self._touched[..., own]
        anything = [each[:, own].any(1, keepdims=True) if background is not None else each for each in (held, claimed)]
        pixels = {
            (names[i], self._predicted[j]): int(self._pixels[i, j]) for i, j in np.argwhere(self._pixels).tolist()
        }

        def by_class(part: NDArray[Any], whole: NDArray[Any]) -> dict[str, float]:
            return {names[label]: float(a / b) for label, a, b in zip(own, part, whole, strict=True) if b}

        def share(part: NDArray[Any], whole: NDArray[Any]) -> float | None:
            return float(part.sum() / whole.sum()) if whole.any() else None

        return (
            self.summary()
            | class_figures(Counter(pixels), names)
            | {
                "class_support": {name: int(count) for name, count in zip(names, held.sum(0), strict=True) if count},
                "image_recall": share(anything[0] & anything[1], anything[0]),
                "image_false_alarms": share(~anything[0] & anything[1], ~anything[0]),
                "region_recall": share(found, regions),
                "region_false_alarms": share(claims - right, claims),
                "class_image_recall": by_class((held & claimed).sum(0)[own], held.sum(0)[own]),
                "class_image_false_alarms": by_class((~held & claimed).sum(0)[own], (~held).sum(0)[own]),
                "class_region_recall": by_class(found, regions),
                "class_region_false_alarms": by_class(claims - right, claims),
            }
        )


def background_of(classes: Sequence[str], areas: NDArray[Any]) -> int | None:
    """The first class, if it is called that or has most of the pixels."""
    return 0 if is_background(classes[0]) or 2 * areas[0] > areas[: len(classes)].sum() else None


def remark(error: float) -> str:
    return f"mean IoU {1 - error:.2f}"


def evaluate(model: Model, dataset: Dataset, split: str) -> dict[str, Any]:
    samples, findings = dataset.split(split), Findings(dataset.classes, model.classes)
    for sample, found in zip(samples, model.stream(sample.path for sample in samples), strict=True):
        assert sample.mask
        findings.add(sample.mask.read(), found.mask)
    errors = findings.errors()
    cases = (
        Case(worst, samples[i], model.predict(samples[i].path), remark(errors[i])) for worst, i in chosen(errors, MANY)
    )
    return findings.figures() | {"cases": cases}
