"""A delivered graph's score, with what a user needs to trust it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netwright.data.dataset import Sample
from netwright.data.pictures import Shown
from netwright.runs.evidence import Mark
from netwright.runtime.card import Calibration, Matching, Thresholds

FEW, MANY = 4, 18  # of the worst images: for each model of a report, and for one that is scored alone
_RESAMPLES, _USUAL = 200, 2


class Case(NamedTuple):
    worst: bool
    sample: Sample
    found: Shown
    remark: str
    beside: Sample | None = None  # the image on which `found` is shown, if not the sample itself
    marks: Sequence[Mark] | None = None  # a detector's


class Assessment(NamedTuple):
    fitness: float
    thresholds: Thresholds | Matching | None
    resamples: NDArray[np.floating[Any]]  # the fitness on each row of `resampling`
    classes: dict[str, float]  # each one's own figure
    cases: list[Case]
    figures: Mapping[str, Any] = {}  # as `eval` gives them
    calibration: Calibration | None = None
    files: Mapping[str, bytes] = {}  # more for the model's folder


def resampling(count: int) -> NDArray[np.float32]:
    """[resamples, count]: how often each image is drawn. Every model gets the same, so comparisons are paired."""
    draws = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
    return np.stack([np.bincount(row, minlength=count) for row in draws]).astype(np.float32)


def resampled_mean(values: NDArray[Any]) -> NDArray[np.float64]:
    return resampling(len(values)) @ values.astype(np.float64) / len(values)


def chosen(errors: NDArray[Any], count: int = FEW) -> Iterator[tuple[bool, int]]:
    """The images to show, and whether each is among the worst: a few at random, and those with the largest errors."""
    worst = np.argsort(-errors, kind="stable")[:count].tolist()
    others = [i for i in np.random.default_rng(0).permutation(len(errors))[: _USUAL + count].tolist() if i not in worst]
    yield from ((False, i) for i in others[:_USUAL])
    yield from ((True, i) for i in worst)
