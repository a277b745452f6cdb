"""Ask and tell. A strategy proposes architectures; the engine times, trains, scores and promotes them."""

import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from netwright.core.decisions import Design, Domain
from netwright.core.pareto import Point


class Proposal[T: Design](NamedTuple):
    architecture: T
    parent: T | None = None


class Result[T: Design](NamedTuple):
    architecture: T
    point: Point
    promoted: bool


class Strategy[T: Design](ABC):
    """Its state is its seed and what it has been told, so replaying a run's store restores it."""

    def __init__(self, space: Domain[T], seed: int) -> None:
        self._space, self._rng = space, random.Random(seed)
        self._promoted: list[Result[T]] = []  # the highest score first

    @abstractmethod
    def ask(self, stage: str) -> Proposal[T]:
        """It may repeat an earlier proposal; the engine asks again."""

    def objection(self, architecture: T, cost: float) -> str | None:
        """Why a proposal is not worth training, now that its cost is known; None if it is."""
        return None

    def refused(self, architecture: T, cost: float | None) -> None:  # noqa: B027 (most strategies need not know)
        """A proposal will have no result: its `cost` is over the limit, or else it failed."""

    def tell(self, results: Sequence[Result[T]]) -> None:
        """One round's results, without those that failed. Scores are comparable within a round only."""
        promoted = sorted((each for each in results if each.promoted), key=lambda each: -each.point.score)
        self._promoted = promoted or self._promoted

    def _relative(self) -> T:
        """Only those still in training have weights to inherit."""
        return self._rng.choice([each.architecture for each in self._promoted] or self._space.seeds())
