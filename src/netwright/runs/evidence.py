"""What the store keeps of a delivered model beside its score, and the choice of the one to recommend."""

from collections.abc import Sequence

import numpy as np

from netwright.core.files import Value
from netwright.runs.store import Store

_SURE = 0.95


class Example(Value):
    worst: bool
    file: str
    remark: str
    truth: str  # JPEGs, in base 64
    found: str


class Evidence(Value):
    trial: int
    merit: float
    resamples: tuple[float, ...]  # the merit on bootstrap samples, which are the same for all models of a run
    interval: tuple[float, float]  # the middle 95% of the score on those
    classes: dict[str, float]
    examples: tuple[Example, ...]

    @staticmethod
    def fact(model: str) -> str:
        return f"evidence/{model}"

    @staticmethod
    def of(store: Store, model: str) -> Evidence | None:
        return store.value(Evidence.fact(model), Evidence)


def recommend(names: Sequence[str], resamples: Sequence[Sequence[float]]) -> tuple[str, str]:
    """Of a front, fastest first: the first model that cannot be told from the last, and the reason in words."""
    losses = (np.array(resamples[-1]) > np.array(resamples)).mean(1)
    i = int(np.argmax(losses < _SURE))
    faster = f"Each faster model loses to the best in at least {_SURE:.0%} of resamples of the validation images."
    if len(names) == 1:
        return names[0], "It is the only model on the front."
    if i == len(names) - 1:
        return names[i], f"It has the best score. {faster}"
    return names[i], (
        f"It is the fastest model whose score cannot be told from the best: {names[-1]} beats it in "
        f"{np.floor(100 * losses[i]):.0f}% of resamples of the validation images, where {_SURE:.0%} would settle it."
    )
