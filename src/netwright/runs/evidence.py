"""What the store keeps of a delivered model beside its score, and the choice of the one to recommend."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from netwright.core.files import Value
from netwright.runs.store import Store

_SURE = 0.95
_TOLERANCE, _LEAST_TOLERANCE = 0.05, 0.005  # a share of the best score or of its error, whichever is less; and a floor


type Mark = tuple[str, str, float, float, float, float]  # found, missed, right or false; a caption; and a box


class Example(Value):
    worst: bool
    file: str
    remark: str
    truth: str  # JPEGs, in base 64
    found: str  # empty where `truth` is the plain photo, for `marks` to be drawn on
    marks: tuple[Mark, ...] = ()
    size: tuple[int, int] = (0, 0)  # of the original


class Evidence(Value):
    trial: int
    merit: float  # the fitness: from 0 to 1, and higher is better
    resamples: tuple[float, ...]  # the fitness on bootstrap samples, which are the same for all models of a run
    interval: tuple[float, float]  # the middle 95% of the score on those
    classes: dict[str, float]
    examples: tuple[Example, ...]
    figures: dict[str, Any] = Field(default_factory=dict)  # as `eval` gives them
    training_merit: float | None = None  # the fitness on some training images

    @staticmethod
    def fact(model: str) -> str:
        return f"evidence/{model}"

    @staticmethod
    def of(store: Store, model: str) -> Evidence | None:
        return store.value(Evidence.fact(model), Evidence)


def recommend(front: Mapping[str, Evidence], images: int, teacher: str | None = None) -> tuple[str, str]:
    """The teacher is so much slower than the rest that it must be shown to be better than they are."""
    *faster, best = front
    if best != teacher or not faster:
        return _nearly_best(front, images)
    if np.quantile(np.subtract(front[best].resamples, front[faster[-1]].resamples), 1 - _SURE) > _LEAST_TOLERANCE:
        return best, f"{images} validation images show it to be more accurate than any faster model."
    name, reason = _nearly_best({each: front[each] for each in faster}, images)
    return name, f"{best} is far slower, and not clearly better than the rest. Of those: {reason}"


def _nearly_best(front: Mapping[str, Evidence], images: int) -> tuple[str, str]:
    """Of a front, fastest first: the first model that is shown to be nearly as good as the last, and the reason.

    Resampling cannot reveal a kind of image that validation lacks, so half an image's worth is added to each loss.
    """
    *faster, best = front
    if not faster:
        return best, "It is the only model on the front."
    tolerance = max(_LEAST_TOLERANCE, _TOLERANCE * min(front[best].merit, 1 - front[best].merit))
    within = f"within {100 * tolerance:.1f} points"
    for name in faster:
        if np.quantile(np.subtract(front[best].resamples, front[name].resamples), _SURE) + 0.5 / images <= tolerance:
            return name, f"It is the fastest model that {images} validation images show to be {within} of the best."
    return best, f"It has the best score, and {images} validation images show no faster model to be {within} of it."
