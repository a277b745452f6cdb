"""Multi-objective evolution: mutate what was promoted, and prune by the partial order."""

import random
from collections.abc import Sequence

from netwright.core.architecture import Architecture
from netwright.core.pareto import ranks
from netwright.spaces.base import Space
from netwright.strategies.base import Proposal, Result
from netwright.strategies.pruning import PartialOrderPruning

_LEADER_WEIGHT = 3  # how much likelier a parent the highest score is than the rest of the front


class Evolution:
    def __init__(self, space: Space, seed: int) -> None:
        self._space, self._rng = space, random.Random(seed)
        self._pruning = PartialOrderPruning(space.precedes)
        self._parents: list[Result] = []
        self._openings: dict[str, list[Proposal]] = {}

    def ask(self, stage: str) -> Proposal:
        if not self._parents:
            return Proposal(self._rng.choice(self._space.seeds()))
        leader = self._parents[0].architecture
        if stage not in self._openings:
            self._openings[stage] = [Proposal(opening, leader) for opening in self._space.openings(leader, stage)]
        if self._openings[stage]:
            return self._openings[stage].pop(0)
        weights = [0.5**rank for rank in ranks([parent.point for parent in self._parents])]
        weights[0] *= _LEADER_WEIGHT
        parent = self._rng.choices(self._parents, weights)[0].architecture
        return Proposal(self._space.mutate(parent, stage, self._rng), parent)

    def objection(self, architecture: Architecture, cost: float) -> str | None:
        return self._pruning.objection(architecture, cost)

    def tell(self, results: Sequence[Result]) -> None:
        self._pruning.tell(results)
        self._parents = sorted(
            (result for result in results if result.promoted), key=lambda result: -result.point.score
        )
        # An opening's moment has passed once its parent no longer leads.
        for proposals in self._openings.values():
            proposals[:] = [
                each for each in proposals if self._parents and each.parent == self._parents[0].architecture
            ]
