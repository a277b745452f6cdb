"""Random proposals: the baseline that any other strategy must beat."""

import random
from collections.abc import Sequence

from netwright.core.architecture import Architecture
from netwright.spaces.base import Space
from netwright.strategies.base import Proposal, Result


class RandomSearch:
    def __init__(self, space: Space, seed: int) -> None:
        self._space, self._rng = space, random.Random(seed)
        self._relatives = space.seeds()

    def ask(self, stage: str) -> Proposal:
        relative = self._rng.choice(self._relatives)
        return Proposal(self._space.sample(relative, stage, self._rng), relative)

    def objection(self, architecture: Architecture, cost: float) -> str | None:
        return None

    def tell(self, results: Sequence[Result]) -> None:
        """Only those still in training have weights to inherit."""
        self._relatives = [result.architecture for result in results if result.promoted] or self._relatives
