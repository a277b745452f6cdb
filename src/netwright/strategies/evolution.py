"""Multi-objective evolution: mutate what was promoted, and prune by the partial order."""

from collections.abc import Sequence

from netwright.core.decisions import Design, Domain
from netwright.core.pareto import ranks
from netwright.strategies.base import Proposal, Result, Strategy
from netwright.strategies.pruning import PartialOrderPruning

_LEADER_WEIGHT = 3  # how much likelier a parent the highest score is than the rest of the front


class Evolution[T: Design](Strategy[T]):
    def __init__(self, space: Domain[T], seed: int) -> None:
        super().__init__(space, seed)
        self._pruning = PartialOrderPruning(space.precedes)
        self._openings: dict[str, list[Proposal[T]]] = {}

    def ask(self, stage: str) -> Proposal[T]:
        if not self._promoted:
            return Proposal(self._relative())
        incumbent = self._promoted[0].architecture
        if stage not in self._openings:
            self._openings[stage] = [Proposal(opening, incumbent) for opening in self._space.openings(incumbent, stage)]
        if self._openings[stage]:
            return self._openings[stage].pop(0)
        weights = [0.5**rank for rank in ranks([parent.point for parent in self._promoted])]
        weights[0] *= _LEADER_WEIGHT
        parent = self._rng.choices(self._promoted, weights)[0].architecture
        return Proposal(self._space.mutate(parent, stage, self._rng), parent)

    def objection(self, architecture: T, cost: float) -> str | None:
        return self._pruning.objection(architecture, cost)

    def tell(self, results: Sequence[Result[T]]) -> None:
        super().tell(results)
        self._pruning.tell(results)
        # An opening's moment has passed once its parent no longer leads.
        for proposals in self._openings.values():
            proposals[:] = [each for each in proposals if each.parent == self._promoted[0].architecture]
