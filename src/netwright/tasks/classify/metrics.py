"""Accuracy, each class's figures, the confusion matrix, and the worst answers."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright.data.dataset import Dataset, Sample
from netwright.runtime.image_level import Classification
from netwright.runtime.model import Model
from netwright.tasks.assessment import MANY, Case, chosen
from netwright.tasks.calibration import calibration_error
from netwright.tasks.confusion import class_figures


def summary(truths: Sequence[str], answers: Sequence[str], classes: Sequence[str]) -> dict[str, Any]:
    """By name, so a class that the model lacks is always wrong."""
    pairs = Counter(zip(truths, answers, strict=True))
    figures = class_figures(pairs, classes)
    recalls = figures["class_recall"]
    return {
        "accuracy": sum(pairs[name, name] for name in recalls) / len(truths),
        "balanced_accuracy": sum(recalls.values()) / len(recalls),
    } | figures


def analyse(
    samples: Sequence[Sample], classes: Sequence[str], answers: Sequence[Classification], worst: int
) -> tuple[dict[str, Any], list[Case]]:
    truths, places = [classes[s.labels[0]] for s in samples], {name: i for i, name in enumerate(answers[0].classes)}
    right = np.array([found.label == truth for found, truth in zip(answers, truths, strict=True)])
    own = np.array([found.scores[places[t]] if t in places else -1 for found, t in zip(answers, truths, strict=True)])
    ahead = np.array([(found.scores > score).sum() for found, score in zip(answers, own, strict=True)])
    known = np.array([found.known for found in answers])
    figures = summary(truths, [found.label for found in answers], answers[0].classes) | {
        "top5_accuracy": float(((ahead < 5) & (own >= 0)).mean()),
        "calibration_error": calibration_error(np.array([found.score for found in answers]), right),
        "unknown": float(1 - known.mean()),
        "known_accuracy": float(right[known].sum() / max(1, known.sum())),
    }
    return figures, [
        Case(is_worst, samples[i], f"{answers[i].label} {answers[i].score:.2f}", "right" if right[i] else "wrong")
        for is_worst, i in chosen(1 - own, worst)
    ]


def evaluate(model: Model, dataset: Dataset, split: str) -> dict[str, Any]:
    samples = dataset.split(split)
    figures, cases = analyse(samples, dataset.classes, list(model.stream(each.source for each in samples)), MANY)
    return figures | {"cases": cases}
