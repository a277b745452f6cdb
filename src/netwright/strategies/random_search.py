"""Random proposals: the baseline that any other strategy must beat."""

from netwright.core.decisions import Design, at_random
from netwright.strategies.base import Proposal, Strategy


class RandomSearch[T: Design](Strategy[T]):
    def ask(self, stage: str) -> Proposal[T]:
        relative = self._relative()
        return Proposal(self._space.decide(relative, stage, at_random(self._rng)), relative)
