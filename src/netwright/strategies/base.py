"""Ask and tell. A strategy proposes architectures; the engine times, trains, scores and promotes them."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from netwright.core.architecture import Architecture
from netwright.core.pareto import Point


class Proposal(NamedTuple):
    architecture: Architecture
    parent: Architecture | None = None


class Result(NamedTuple):
    architecture: Architecture
    point: Point
    promoted: bool


class Strategy(Protocol):
    """Its state is its seed and what it has been told, so replaying a run's store restores it."""

    def ask(self, stage: str) -> Proposal:
        """It may repeat an earlier proposal; the engine asks again."""

    def objection(self, architecture: Architecture, cost: float) -> str | None:
        """Why a proposal is not worth training, now that its cost is known; None if it is."""

    def tell(self, results: Sequence[Result]) -> None:
        """One round's results, without those that failed. Scores are comparable within a round only."""
