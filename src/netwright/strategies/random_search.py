"""Random proposals: the baseline that any other strategy must beat."""

import random
from collections.abc import Sequence

from netwright.core.architecture import Architecture
from netwright.spaces.base import Space
from netwright.strategies.base import Proposal, Result


class RandomSearch:
    def __init__(self, space: Space, seed: int) -> None:
        self._space, self._rng = space, random.Random(seed)
        self._families = [each.backbone.family for each in space.seeds()]

    def ask(self, stage: str) -> Proposal:
        return Proposal(self._space.sample(self._families, self._rng))

    def objection(self, architecture: Architecture, cost: float) -> str | None:
        return None

    def tell(self, results: Sequence[Result]) -> None:
        """Only the families still in training have weights to inherit."""
        self._families = [
            result.architecture.backbone.family for result in results if result.promoted
        ] or self._families
