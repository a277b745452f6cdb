"""Decides which flips keep the labels true, from a model that has so far trained without them."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netwright.data.augment import NO_FLIPS, Flips
from netwright.data.dataset import Sample

_LEAST_GAIN = 0.05
_CLEAR, _KEPT_SEPARATION = 2.0, 0.5  # standard errors; and a share of what parts two classes in upright images
_EXAMPLES = 8  # of each class


class Response(NamedTuple):
    """Of a model to some images. An item is an image, an object, or one class's pixels in an image."""

    score: float
    chance: float  # the score of a model that has learned nothing, with a margin for luck
    labels: NDArray[np.int64]  # [items]
    class_scores: NDArray[Any] | None  # [items, classes], from 0 to 1; None where classes are not learned by name


def lucky(rate: float, count: int) -> float:
    """A share of right answers that guessing at this rate seldom passes."""
    return rate + 2 * math.sqrt(rate * (1 - rate) / count)


def with_every_class(validation: Sequence[Sample], training: Sequence[Sample]) -> list[Sample]:
    """Training images make up for classes that are scarce in validation, up to three times as many."""
    chosen, counts = list(validation), Counter(label for each in validation for label in each.labels.tolist())
    for i in np.random.default_rng(0).permutation(len(training)).tolist():
        if len(chosen) < 4 * len(validation) and any(counts[each] < _EXAMPLES for each in training[i].labels.tolist()):
            chosen.append(training[i])
            counts.update(training[i].labels.tolist())
    return chosen


def safe_flips(
    respond: Callable[[Flips], Response], classes: Sequence[int], tolerance: float, *, whole: bool = False
) -> Flips | None:
    """None while the model is too near chance to tell. `classes` are those in training, and `tolerance` is the
    share of its gain over chance that the model must keep on mirrored images. `whole` images are often told by
    their colours even upside down, so there a vertical flip may lose only a quarter as much."""
    upright = respond(NO_FLIPS)
    if (gain := upright.score - upright.chance) < _LEAST_GAIN:
        return None
    ways, barred = [], []
    for way, kept in (
        (Flips(horizontal=True), tolerance),
        (Flips(vertical=True), (3 + tolerance) / 4 if whole else tolerance),
    ):
        mirrored = respond(way)
        ways.append(bool(mirrored.score - upright.chance >= kept * gain))
        by_class = ways[-1] and upright.class_scores is not None
        barred.append(tuple(sorted(set(classes) - _distinct(upright, mirrored))) if by_class else ())
    return Flips(ways[0], ways[1], (barred[0], barred[1]))


def _distinct(upright: Response, mirrored: Response) -> set[int]:
    """The classes that the model clearly tells from every other in mirrored images. It swaps a left and a right arrow
    there, or has not yet learned to tell them apart at all."""
    present = np.unique(upright.labels)
    (before, _), (after, error) = (_separations(each, present) for each in (upright, mirrored))
    told = (after > _CLEAR * error) & (after >= _KEPT_SEPARATION * before)
    return set(present[(told | np.eye(len(present), dtype=bool)).all(1)].tolist())


def _separations(response: Response, present: NDArray[np.int64]) -> tuple[NDArray[Any], NDArray[Any]]:
    """[classes, classes]: how much the log odds of two classes differ between their items, and its standard error."""
    assert response.class_scores is not None
    logs, members = np.log(response.class_scores[:, present] + 1e-3), response.labels == present[:, None]
    odds, counts = logs.T[members.argmax(0), np.arange(len(logs))][:, None] - logs, members.sum(1, keepdims=True)
    means = members @ odds / counts
    squares = members @ (odds - members.T @ means) ** 2
    variances = (squares + squares.sum() / max(1, (len(logs) - len(present)) * len(present))) / counts**2
    return means + means.T, np.sqrt(variances + variances.T)
