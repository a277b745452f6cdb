"""Intersection over union of each class, summed over images at their original resolution."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netwright.core.images import Pixels
from netwright.data.dataset import Dataset
from netwright.runtime.model import Model


class Confusion:
    """Classes are matched by name. Unlabelled pixels count for nothing, and nor do classes that the labels lack."""

    def __init__(self, classes: Sequence[str], predicted: Sequence[str]) -> None:
        self._classes = classes
        self._columns = [predicted.index(name) if name in predicted else 255 for name in classes]
        self._tallies: list[NDArray[np.int64]] = []  # for each image, [3, classes]: hits, truths and guesses
        self._regions: list[NDArray[np.int64]] = []  # for each image, a row for each class in it: that, and its guesses

    def add(self, labels: Pixels, predictions: Pixels) -> None:
        pairs = labels.astype(np.uint16) << 8 | predictions
        counts = np.bincount(pairs.ravel(), minlength=1 << 16).reshape(256, 256)[: len(self._classes)]
        hits = counts[range(len(counts)), self._columns]
        self._tallies.append(np.stack([hits, counts.sum(1), counts.sum(0)[self._columns]]))
        present = np.flatnonzero(counts.any(1))
        self._regions.append(np.column_stack([present, counts[present][:, self._columns]]))

    def regions(self) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """For each class in each image: the class, and the share of its pixels that each class was given."""
        rows = np.concatenate(self._regions)
        return rows[:, 0], rows[:, 1:] / np.maximum(rows[:, 1:].sum(1, keepdims=True), 1)

    def errors(self) -> NDArray[np.float64]:
        """Each image's share of wrong pixels."""
        hits, truths, _ = np.sum(self._tallies, 2).T
        return (truths - hits) / np.maximum(truths, 1)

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


def evaluate(model: Model, dataset: Dataset, split: str) -> dict[str, Any]:
    samples, confusion = dataset.split(split), Confusion(dataset.classes, model.classes)
    for sample, found in zip(samples, model.stream(sample.path for sample in samples), strict=True):
        assert sample.mask
        confusion.add(sample.mask.read(), found.mask)
    return confusion.summary()
