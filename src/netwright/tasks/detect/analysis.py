"""Where a detector is right and wrong: the figures and the pictures of `eval` and of the report."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from netwright.data.dataset import Dataset, Role
from netwright.runs.evidence import Mark
from netwright.runtime.detections import Detections
from netwright.runtime.model import Model
from netwright.tasks.assessment import MANY, Case, chosen
from netwright.tasks.calibration import calibration_error
from netwright.tasks.confusion import NOTHING, class_figures
from netwright.tasks.detect.errors import NEAR, ap_lost
from netwright.tasks.detect.matching import Matched, joined_classes
from netwright.tasks.detect.metrics import Scores, Truth, detection_cap

SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}  # COCO's, in pixels of area
LEAST_CALIBRATED = 0.05  # lower scores are many, and matter to nobody
_MOST_MARKS = 600


def evaluate(model: Model, dataset: Dataset, split: str) -> dict[str, Any]:
    samples = dataset.split(split)
    cap = max(model.card.thresholds.max_detections if model.card.thresholds else 0, detection_cap(samples))
    predictions = list(model.stream((sample.path for sample in samples), min_score=0))
    scores = Truth(samples, dataset.classes, cap).score(predictions)
    figures, images = analyse(scores, list(map(model.sure, predictions)), model.min_score)
    return figures | {"cases": cases(images, dataset.classes, MANY)}


def analyse(scores: Scores, sure: Sequence[Detections], min_score: float) -> tuple[dict[str, Any], list[Matched]]:
    """`sure` has the detections that pass the thresholds in use. They come back with their matches."""
    truth = scores.truth
    classes, numbers = joined_classes(truth.classes, sure[0].classes)
    images = matched(truth, sure)
    every = [Matched.of(*pair, numbers, NEAR) for pair in zip(truth.samples, scores.predictions, strict=True)]
    miscounts = np.array([len(each.found) - each.sample.objects for each in images])
    likely = [(each.found.scores >= LEAST_CALIBRATED) & ~each.ignored for each in every]
    claimed = np.concatenate([each.found.scores[rows] for each, rows in zip(every, likely, strict=True)])
    right = np.concatenate([each.right[rows] for each, rows in zip(every, likely, strict=True)])
    sized = ((name, area) for name, area in SIZES.items() if truth.within(area).any())
    figures = scores.summary(min_score)
    if shapes := truth.samples[0].shapes:
        plain = Truth([replace(each, shapes=None) for each in truth.samples], truth.classes, truth.cap)
        figures = scores.precisions(shapes.METRIC) | figures | plain.score(scores.predictions).precisions("ap")
    return figures | {
        "count_mae": float(np.abs(miscounts).mean()),
        "count_rmse": float(np.sqrt((miscounts**2).mean())),
        **operating_figures(images, classes),
        "size_ap": {name: truth.score(scores.predictions, area).ap for name, area in sized},
        "ap_lost": ap_lost(every, np.pad(truth.objects, (0, len(classes) - len(truth.classes)))),
        "calibration_error": calibration_error(claimed, right),
        "pr_curves": scores.curves,
    }, images


def matched(truth: Truth, predictions: Sequence[Detections]) -> list[Matched]:
    _, numbers = joined_classes(truth.classes, predictions[0].classes)
    return [Matched.of(*pair, numbers) for pair in zip(truth.samples, predictions, strict=True)]


def operating_figures(images: Sequence[Matched], classes: Sequence[str]) -> dict[str, Any]:
    """A false detection on a missed object of another class is one confusion. Other errors are with NOTHING."""
    counts = Counter[tuple[int, int]]()
    for image in images:
        truths, missed, false = image.sample.labels, image.missed, image.false
        counts.update((label, label) for label in image.labels[image.right].tolist())
        for detection, box in image.pairs.where(false[image.pairs.detections] & missed[image.pairs.boxes]):
            if false[detection] and missed[box]:
                counts[int(truths[box]), int(image.labels[detection])] += 1
                false[detection] = missed[box] = False
        counts.update((label, -1) for label in truths[missed].tolist())
        counts.update((-1, label) for label in image.labels[false].tolist())
    names = [*classes, NOTHING]
    figures = class_figures(Counter({(names[a], names[b]): count for (a, b), count in counts.items()}), classes)
    right = sum(count for (truth, answer), count in counts.items() if truth == answer)
    objects, claims = (sum(count for pair, count in counts.items() if pair[side] >= 0) for side in (0, 1))
    totals = {"precision": right / (claims or 1), "recall": right / (objects or 1)}
    return totals | {"f1": 2 * right / (claims + objects or 1)} | figures


def cases(images: Sequence[Matched], classes: Sequence[str], worst: int) -> list[Case]:
    """The worst have the largest share of errors, so that crowded images do not always come first."""
    errors = np.array([(each.missed.sum(), each.false.sum(), each.right.sum()) for each in images])
    found = []
    for is_worst, i in chosen(errors[:, :2].sum(1) / (errors.sum(1) + 3), worst):
        remark = "{2} right, {0} missed, {1} false".format(*errors[i])
        marks = None if images[i].found.shapes else _marks(images[i], classes)
        found.append(Case(is_worst, images[i].sample, images[i].found, remark, marks=marks))
    return found


def _marks(image: Matched, classes: Sequence[str]) -> list[Mark]:
    sample, found, missed = image.sample, image.found, image.missed
    labelled = (
        ("missed" if missed[i] else "found", sample.boxes[i], classes[sample.labels[i]])
        for i in np.flatnonzero(sample.roles == Role.OBJECT)[:_MOST_MARKS]
    )
    claimed = (
        (
            "right" if image.targets[i] >= 0 else "false",
            found.boxes[i],
            f"{found.classes[found.indices[i]]} {found.scores[i]:.2f}",
        )
        for i in np.flatnonzero(~image.ignored)[:_MOST_MARKS]
    )
    rows = ((kind, label, box.astype(float).round(1).tolist()) for kind, box, label in (*labelled, *claimed))
    return [(kind, label, x1, y1, x2, y2) for kind, label, (x1, y1, x2, y2) in rows]
