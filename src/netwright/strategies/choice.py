"""Strategies by name, and the one that suits a number of trials."""

from collections.abc import Callable

from netwright.core.decisions import Design, Domain
from netwright.strategies.base import Strategy
from netwright.strategies.evolution import Evolution
from netwright.strategies.random_search import RandomSearch
from netwright.strategies.surrogate import Surrogate

NAMES = ("auto", "evolution", "surrogate", "controller", "random")
_FEWEST_TO_MODEL, _MOST_TO_MODEL = 8, 1000


def suited(trials: float, *, many: str = "evolution", fewest: int = _FEWEST_TO_MODEL) -> str:
    """A model needs a few results to learn from, and gains least where there are so many that anything learns."""
    return "evolution" if trials < fewest else "surrogate" if trials <= _MOST_TO_MODEL else many


def make_strategy[T: Design](
    name: str, space: Domain[T], seed: int, cost: Callable[[T], float] | None = None
) -> Strategy[T]:
    if name == "controller":
        from netwright.strategies.controller import Controller  # the only one that needs torch

        return Controller(space, seed)
    if name == "surrogate":
        return Surrogate(space, seed, cost)
    return RandomSearch(space, seed) if name == "random" else Evolution(space, seed)
