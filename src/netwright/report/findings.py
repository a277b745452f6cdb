"""A model's figures as the rows and sentences that pages show."""

from collections.abc import Mapping
from typing import Any

from netwright.core.task_spec import TaskSpec
from netwright.runs.store import Trial

_MOST_CLASSES, _MOST_IN_MATRIX, _MOST_CONFUSIONS = 200, 12, 15
_OVERFITTED = 1 / 3  # of what validation falls short by, the share that training images do not
_COLUMNS = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "image_recall": "Images found",
    "image_false_alarms": "False alarms",
    "region_recall": "Regions found",
}
_TOTALS = {
    "ap50": "AP at an IoU of 0.5",
    "ap75": "AP at 0.75",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "min_score": "Threshold",
    "count_mae": "Mean error of a count",
    "image_recall": "Images found",
    "image_false_alarms": "Other images with a false alarm",
    "region_recall": "Regions found",
    "region_false_alarms": "Predicted regions that are false",
    "balanced_accuracy": "Mean recall of the classes",
    "top5_accuracy": "Right among the top five",
    "unknown": "Marked as unknown",
    "calibration_error": "Calibration error",
}
_LOSSES = {
    "class": "objects given the wrong class",
    "place": "boxes that fit badly",
    "duplicate": "objects found twice",
    "background": "false boxes on the background",
    "miss": "objects that are missed",
}


def findings(figures: Mapping[str, Any], scores: Mapping[str, float], spec: TaskSpec) -> dict[str, Any]:
    """`scores` has each class's own figure. The lowest come first."""
    tables = {title: figures[key] for name, title in _COLUMNS.items() if (key := f"class_{name}") in figures}
    tables = {title: table for title, table in tables.items() if title.lower() != spec.class_metric}
    order, confusion = sorted(scores, key=scores.__getitem__), figures.get("confusion", {})
    names = list(dict.fromkeys([*confusion, *(name for row in confusion.values() for name in row)]))
    names.sort(key=lambda name: name == "(background)")
    wrong = [(n, truth, answer) for truth, row in confusion.items() for answer, n in row.items() if answer != truth]
    if spec.shapes:  # whose `ap50` and `ap75` are those of the boxes
        figures = {**figures, **{f"ap{at}": figures.get(f"{next(iter(spec.metrics))}{at}") for at in (50, 75)}}
    support, lost = figures.get("class_support", {}), figures.get("ap_lost", {})
    return {
        "totals": {title: figures[key] for key, title in _TOTALS.items() if figures.get(key) is not None},
        "counted": "Objects" if spec.labels == "boxes" else "Images",
        "support": support,
        "scores": {name: scores[name] for name in order[:_MOST_CLASSES]},
        "left_out": max(0, len(order) - _MOST_CLASSES),
        "tables": tables,
        "curves": figures.get("pr_curves", {}),
        "sizes": figures.get("size_ap", {}),
        "lost": {_LOSSES[kind]: loss for kind, loss in sorted(lost.items(), key=lambda item: -item[1])},
        "confusion": confusion,
        "matrix": names if len(names) <= _MOST_IN_MATRIX else [],
        "confusions": sorted(wrong, reverse=True)[:_MOST_CONFUSIONS],
    }


def outlook(training: float, validation: float) -> str:
    """A rule of thumb, from a model's fitness on images that it has trained on, and on others."""
    scores = f"The best fast model scores {training:.2f} on images that it trained on, and {validation:.2f} on new ones"
    if training - validation > _OVERFITTED * (1 - validation):
        return f"{scores}, so more data is likelier to help than more time."
    return f"{scores}, so it has more to learn from the data that it has: more time is likelier to help than more data."


def curves(trial: Trial, final: float) -> dict[str, dict[str, Any]]:
    """Its loss and its validation score against time, each in a box of 100 x 100. A score is repeated in the log until
    the next one is measured."""
    losses = [(point.seconds, sum(point.losses.values())) for point in trial.curve]
    firsts = {point.score: point.seconds for point in reversed(trial.curve) if point.score is not None}
    scores = [*sorted((seconds, score) for score, seconds in firsts.items()), (trial.events[-1].seconds, final)]
    charts = {}
    for name, points in (("Training loss", losses), ("Validation score", scores)):
        if len(points) > 1:
            (start, low), (end, high) = (map(extreme, zip(*points, strict=True)) for extreme in (min, max))
            path = " ".join(
                f"{100 * (x - start) / (end - start or 1):.1f},{100 * (high - y) / (high - low or 1):.1f}"
                for x, y in points[:: 1 + len(points) // 300]
            )
            charts[name] = {"points": path, "start": start, "end": end, "low": low, "high": high}
    return charts
