"""The AP at an IoU of 0.5 that each kind of error costs, after TIDE (arXiv 2008.08115)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netwright.data.dataset import Role
from netwright.tasks.detect.matching import HIT, Matched
from netwright.tasks.detect.metrics import precision_curve

NEAR = 0.1  # a detection that overlaps no object by this much is on the background
_KINDS = ("right", "class", "place", "duplicate", "background")
_RIGHT, _CLASS, _PLACE, _DUPLICATE, _BACKGROUND = range(5)


def ap_lost(images: Sequence[Matched], objects: NDArray[np.int64]) -> dict[str, float]:
    """What mending each kind alone would gain. `images` have their pairs from NEAR, and `objects` counts each class."""
    rows, missed = zip(*map(_errors, images), strict=True)
    scores = np.concatenate([each.found.scores[~each.ignored] for each in images])
    labels, kinds, mended = np.concatenate(rows)[np.argsort(-scores, kind="stable")].T
    right, lost = kinds == _RIGHT, {}
    before = _ap(labels, right, objects, objects)
    for kind, name in enumerate(_KINDS[1:], 1):
        fixed = (kinds == kind) & (mended >= 0)
        kept = (kinds != kind) | fixed
        lost[name] = _ap(np.where(fixed, mended, labels)[kept], (right | fixed)[kept], objects, objects) - before
    fewer = objects - np.bincount(np.concatenate(missed), minlength=len(objects))
    return {
        name: max(0.0, gain) for name, gain in (lost | {"miss": _ap(labels, right, fewer, objects) - before}).items()
    }


def _errors(image: Matched) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For each detection that counts: its class, its kind, and the class of the object that it would find if mended,
    or -1. And the classes of the objects that nothing came near."""
    sample, pairs, missed = image.sample, image.pairs, image.missed
    kinds, aims = np.where(image.right, _RIGHT, _BACKGROUND), np.full(len(image.labels), -1)
    wrong = image.false[pairs.detections] & (sample.roles[pairs.boxes] == Role.OBJECT)
    same, hit = image.labels[pairs.detections] == sample.labels[pairs.boxes], pairs.overlaps >= HIT
    kinds[pairs.detections[wrong]] = _CLASS  # which stays if both class and place are wrong
    for kind, fits in ((_PLACE, same & ~hit), (_DUPLICATE, same & hit), (_CLASS, ~same & hit & missed[pairs.boxes])):
        detections, firsts = np.unique(pairs.detections[wrong & fits], return_index=True)
        kinds[detections], aims[detections] = kind, pairs.boxes[wrong & fits][firsts]
    mended, approached = np.full(len(aims), -1), []
    for kind in (_CLASS, _PLACE):
        able = np.flatnonzero((kinds == kind) & np.append(missed, False)[aims])
        boxes, firsts = np.unique(aims[able], return_index=True)
        mended[able[firsts]] = sample.labels[boxes]
        approached += boxes.tolist()
    missed[approached] = False
    return np.column_stack([image.labels, kinds, mended])[~image.ignored], sample.labels[missed]


def _ap(
    labels: NDArray[Any], right: NDArray[np.bool_], objects: NDArray[np.int64], present: NDArray[np.int64]
) -> float:
    """Of ranked detections. A class with nothing left to find is perfect."""
    order = np.argsort(labels, kind="stable")
    bounds = np.searchsorted(labels[order], np.arange(len(objects) + 1))
    hits = ((right[order[bounds[i] : bounds[i + 1]]], objects[i]) for i in np.flatnonzero(present))
    return float(
        np.mean([precision_curve(each, np.ones_like(each), count).mean() if count else 1 for each, count in hits])
    )
