"""A classifier's thresholds for a recall or a precision, and its doubts about labels and images."""

from collections.abc import Iterator, Sequence

import numpy as np

from netwright.core.errors import InputError
from netwright.data.dataset import Dataset, Sample
from netwright.runtime.image_level import Classification
from netwright.runtime.model import Model
from netwright.tasks.calibration import for_precision, for_recall
from netwright.tasks.suspects import Suspect


def thresholds(
    model: Model, dataset: Dataset, names: Sequence[str], recall: float | None, precision: float | None
) -> dict[str, float]:
    if recall and len(names) == len(model.classes):
        raise InputError("A classifier finds more of one class at the cost of the others. Name it with --class.")
    samples = dataset.split("val")
    scores = np.stack([found.scores for found in model.stream(sample.source for sample in samples)])
    truths, found = np.array([dataset.classes[sample.labels[0]] for sample in samples]), {}
    for name in (name for name in names if name in truths):
        own, right = scores[:, model.classes.index(name)], truths == name
        first = own >= scores.max(1)
        found[name] = (
            for_precision(own[first], right[first], precision)
            if precision
            else for_recall(own[right], right.sum(), recall or 0)
        )
    return found


def suspects(found: Classification, sample: Sample, classes: Sequence[str]) -> Iterator[Suspect]:
    """By the log odds of the best other class against the label, which still rank where the model has learnt a wrong
    label by heart."""
    name = classes[sample.labels[0]]
    own = np.array([each == name for each in found.classes])
    other = int(np.where(own, -1, found.scores).argmax())
    odds = (float(found.scores[other]) + 1e-12) / (float(found.scores[own].sum()) + 1e-12)
    yield Suspect(1 / (1 + odds**-0.5), "class", name, found.classes[other])


def doubt(found: Classification) -> float:
    """An image that is unlike the training data comes before one that lies between two classes."""
    second, first = np.sort(found.scores)[-2:]
    return float((1 - first + second) / 2 + 0.5 * (not found.known))
