"""A segmenter's thresholds for a recall or a precision, and its doubts about labels and images."""

from collections.abc import Iterator, Sequence

import numpy as np

from netwright.core.images import VOID
from netwright.data.dataset import Dataset, Sample
from netwright.runtime.model import Model
from netwright.runtime.segmentation import Segmentation, at_size, connected, measured
from netwright.tasks.calibration import for_precision, for_recall
from netwright.tasks.segment.metrics import background_of
from netwright.tasks.suspects import Suspect

_EVEN = 0.5
_SMALL_REGION = 0.001  # of an image; smaller regions count for less
_MOST_SUSPECTS = 3  # in an image
_UNSEEN = 0.5  # the weight of a labelled region in which the model sees nothing


def thresholds(
    model: Model, dataset: Dataset, names: Sequence[str], recall: float | None, precision: float | None
) -> dict[str, float]:
    """For finding the images that have a class. A recall only ever lowers a threshold from even odds, and a precision
    only raises it, so that regions neither shrink nor swell without need."""
    samples, peaks, areas = dataset.split("val"), [], np.zeros(VOID + 1)
    for found in model.stream(sample.path for sample in samples):
        peaks.append(found.coarse_probabilities().max((1, 2)))
        areas += np.bincount(found.mask.ravel(), minlength=VOID + 1)
    background, chosen = background_of(model.classes, areas), {}
    for label, name in enumerate(model.classes):
        holds = np.array([name in (dataset.classes[each] for each in sample.labels) for sample in samples])
        if name in names and label != background and holds.any():
            own = np.array(peaks)[:, label]
            chosen[name] = (
                max(_EVEN, for_precision(own, holds, precision))
                if precision
                else min(_EVEN, for_recall(own[holds], int(holds.sum()), recall or 0))
            )
    return chosen


def suspects(found: Segmentation, sample: Sample, classes: Sequence[str]) -> Iterator[Suspect]:
    """The regions, predicted or labelled, over most of which the model is sure that the labels are wrong."""
    assert sample.mask
    probabilities = found.coarse_probabilities()
    height, width = probabilities.shape[1:]
    places = [found.classes.index(name) if name in found.classes else VOID for name in classes]
    truth = np.array(places + [VOID] * (VOID + 1 - len(places)), np.uint8)[at_size(sample.mask.read(), (width, height))]
    answers = np.where(truth == VOID, VOID, probabilities.argmax(0)).astype(np.uint8)
    wrong, scale = (answers != truth) * probabilities.max(0), np.tile(np.divide(sample.size, (width, height)), 2)
    background, options = background_of(found.classes, np.bincount(truth.ravel())), []
    for own, other, weight in ((answers, truth, 1), (truth, answers, _UNSEEN)):
        numbers, labels = connected(own)
        faults, regions = np.bincount(numbers.ravel(), wrong.ravel())[1:], measured(numbers, labels)
        scores = [
            weight * fault / (area + _SMALL_REGION * own.size)
            for fault, (_, area, _) in zip(faults, regions, strict=True)
        ]
        for i in [i for i in np.argsort(scores)[::-1] if regions[i][0] != background][:_MOST_SUSPECTS]:
            if scores[i]:
                rival = int(np.bincount(other[(numbers == i + 1) & (wrong > 0)]).argmax())
                given, said = (rival, regions[i][0]) if own is answers else (regions[i][0], rival)
                kind = "missing" if given == background else "spurious" if said == background else "class"
                box = (regions[i][2] * scale).round().tolist()
                options.append(Suspect(float(scores[i]), kind, found.classes[given], found.classes[said], box))
    yield from sorted(options, key=lambda each: -each.score)[:_MOST_SUSPECTS]


def doubt(found: Segmentation) -> float:
    """Of the hundredth of the pixels that the model is least sure of, and of all of them."""
    unsure = np.minimum(2 * (1 - found.coarse_probabilities().max(0)), 1).ravel()
    return float((np.quantile(unsure, 0.99) + unsure.mean()) / 2)
