"""A detector's thresholds for a recall or a precision, and its doubts about labels and images."""

from collections.abc import Iterator, Sequence

import numpy as np

from netwright.core.boxes import overlaps
from netwright.data.dataset import Dataset, Role, Sample
from netwright.runtime.detections import Detections
from netwright.runtime.model import Model
from netwright.tasks.calibration import for_precision, for_recall
from netwright.tasks.detect.matching import HIT, Matched, joined_classes
from netwright.tasks.suspects import Suspect

_FEWEST = 5  # objects of a class, with fewer of which it takes the threshold of all classes together
_NEAR, _TIGHT = 0.2, 0.7  # overlaps: of a detection that may mean a label's object; and of one that agrees with it
_APART = 0.4  # the overlap under which a box is as loose as can be
_LEAST_MISSING = 0.05
_UNSEEN = 0.25  # the score of a label in which the model sees nothing. More often than not, the model is wrong.


def thresholds(
    model: Model, dataset: Dataset, names: Sequence[str], recall: float | None, precision: float | None
) -> dict[str, float]:
    samples = dataset.split("val")
    classes, numbers = joined_classes(dataset.classes, model.classes)
    predictions = model.stream((sample.path for sample in samples), min_score=0)
    images = [Matched.of(sample, found, numbers) for sample, found in zip(samples, predictions, strict=True)]
    rows = [np.column_stack([each.found.scores, each.labels, each.right])[~each.ignored] for each in images]
    scores, labels, right = np.concatenate(rows).T
    truths = np.concatenate([sample.labels[sample.roles == Role.OBJECT] for sample in samples])

    def threshold(own: list[int]) -> float:
        rows, total = np.isin(labels, own), int(np.isin(truths, own).sum())
        if precision:
            return for_precision(scores[rows], right[rows] > 0, precision)
        return for_recall(scores[rows & (right > 0)], total, recall or 0)

    counts, common = np.bincount(truths, minlength=len(classes)), threshold(list(range(len(classes))))
    places = {name: i for i, name in enumerate(classes)}
    return {name: threshold([places[name]]) if counts[places[name]] >= _FEWEST else common for name in names}


def suspects(found: Detections, sample: Sample, classes: Sequence[str]) -> Iterator[Suspect]:
    """The likeliest fault of each labelled object, and each detection that no label explains."""
    names, numbers = joined_classes(classes, found.classes)
    found = found.above(_LEAST_MISSING / 2)
    image = Matched.of(sample, found, numbers, _NEAR / 2)
    (detections, boxes, overlap), scores = image.pairs, found.scores.astype(float)
    nearest = np.zeros(len(found))
    np.maximum.at(nearest, detections, overlap)
    order = np.argsort(boxes, kind="stable")
    bounds = np.searchsorted(boxes[order], np.arange(len(sample.boxes) + 1))
    explained = np.zeros(len(found), bool)
    for box in np.flatnonzero(sample.roles == Role.OBJECT):
        rows = order[bounds[box] : bounds[box + 1]]
        near, iou, name = detections[rows], overlap[rows], names[sample.labels[box]]
        same, free = image.labels[near] == sample.labels[box], (image.targets[near] < 0) | (image.targets[near] == box)
        support = scores[near][same & (iou >= HIT)].max(initial=0)
        options = [(_UNSEEN * (1 - scores[near][iou >= _NEAR].max(initial=0)) ** 4, "spurious", -1)]
        for i in np.flatnonzero(~same & free & (iou >= HIT))[:1]:
            options.append(((scores[near[i]] * (1 - support)) ** 0.5 * (scores[near[i]] > support), "class", near[i]))
        for i in np.flatnonzero(same & free & (iou >= _NEAR / 2))[:1]:
            apart = np.clip((_TIGHT - iou[i]) / (_TIGHT - _APART), 0, 1)
            options.append((scores[near[i]] * apart * (1 - support * (iou[i] < HIT)), "loose", near[i]))
        score, kind, detection = max(options)
        explained[detection : detection + 1] = True
        suggestion = names[image.labels[detection]] if kind == "class" else None
        yield Suspect(float(score), kind, name, suggestion, sample.boxes[box].astype(float).round(1).tolist())
    spare = np.flatnonzero(image.false & ~explained & (nearest < HIT) & (scores >= _LEAST_MISSING))[:1000]
    repeats = np.tril(overlaps(found.boxes[spare], found.boxes[spare]) > HIT, -1).any(1)
    for i in spare[~repeats]:
        corners = found.boxes[i].astype(float).round(1).tolist()
        yield Suspect(float(scores[i] * (1 - nearest[i] ** 2)), "missing", None, names[image.labels[i]], corners)


def doubt(found: Detections) -> float:
    """Of the three detections that are nearest to even odds."""
    return float(np.sort(4 * found.scores * (1 - found.scores))[-3:].sum() / 3)
