"""Accuracy, each class's figures, and the confusion matrix."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from netwright.data.dataset import Dataset
from netwright.runtime.model import Model


def summary(truths: Sequence[str], answers: Sequence[str], classes: Sequence[str]) -> dict[str, Any]:
    """By name, so a class that the model lacks is always wrong. `confusion` holds only the counts that are not zero."""
    pairs, actual, claimed = Counter(zip(truths, answers, strict=True)), Counter(truths), Counter(answers)
    names = [name for name in dict.fromkeys((*classes, *truths)) if actual[name] or claimed[name]]
    recalls = {name: pairs[name, name] / actual[name] for name in names if actual[name]}
    confusion: dict[str, dict[str, int]] = {name: {} for name in recalls}
    for (truth, answer), count in pairs.most_common():
        confusion[truth][answer] = count
    return {
        "accuracy": sum(pairs[name, name] for name in names) / len(truths),
        "balanced_accuracy": sum(recalls.values()) / len(recalls),
        "class_recall": recalls,
        "class_precision": {name: pairs[name, name] / claimed[name] for name in names if claimed[name]},
        "class_f1": {name: 2 * pairs[name, name] / (actual[name] + claimed[name]) for name in names},
        "confusion": confusion,
    }


def evaluate(model: Model, dataset: Dataset, split: str) -> dict[str, Any]:
    samples = dataset.split(split)
    answers = [found.label for found in model.stream(sample.source for sample in samples)]
    return summary([dataset.classes[sample.labels[0]] for sample in samples], answers, model.classes)
