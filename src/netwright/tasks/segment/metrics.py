"""Intersection over union of each class, summed over images at their original resolution."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright.core.images import Pixels

METRICS = ("miou",)


class Confusion:
    """Classes are matched by name. Unlabelled pixels count for nothing, and nor do classes that the labels lack."""

    def __init__(self, classes: Sequence[str], predicted: Sequence[str]) -> None:
        self._classes = classes
        self._columns = [predicted.index(name) if name in predicted else 255 for name in classes]
        self._counts = np.zeros((256, 256), np.int64)  # by label and prediction

    def add(self, labels: Pixels, predictions: Pixels) -> None:
        pairs = labels.astype(np.uint16) << 8 | predictions
        self._counts += np.bincount(pairs.ravel(), minlength=1 << 16).reshape(256, 256)

    def summary(self) -> dict[str, Any]:
        counts = self._counts[: len(self._classes)]
        hits, truths, guesses = counts[range(len(counts)), self._columns], counts.sum(1), counts.sum(0)[self._columns]
        rows = zip(self._classes, hits.tolist(), truths.tolist(), guesses.tolist(), strict=True)
        ious = {name: hit / (truth + guess - hit) for name, hit, truth, guess in rows if truth}
        return {
            "miou": sum(ious.values()) / max(1, len(ious)),
            "pixel_accuracy": float(hits.sum() / max(1, truths.sum())),
            "class_iou": ious,
        }
