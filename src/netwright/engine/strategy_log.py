"""The strategy, with a journal of the calls that it got. Replaying those restores it."""

from collections.abc import Callable, Sequence
from typing import Any

from netwright.core.architecture import Architecture
from netwright.core.pareto import Point
from netwright.engine.trial_log import Candidate, TrialLog
from netwright.runs.folder import OrderCount
from netwright.spaces.base import Space
from netwright.strategies.base import Proposal, Result, Strategy
from netwright.strategies.evolution import Evolution
from netwright.strategies.pruning import OrderCheck


class LoggedStrategy:
    def __init__(self, make: Callable[[float], Strategy[Architecture]], space: Space, log: TrialLog) -> None:
        self._make, self._log, self._order = make, log, OrderCheck(space.precedes)
        self._strategy = make(0)
        for call in log.store.calls():
            self._apply(*call)

    @property
    def order(self) -> OrderCount:
        order = self._order
        return OrderCount(pairs=order.pairs, violations=order.violations, pruned=self._log.state.objections)

    def renew(self, trials: float) -> None:
        """Start afresh, with a strategy that suits about this many trials."""
        self._call("renew", trials)

    def ask(self, stage: str) -> Proposal[Architecture]:
        return self._call("ask", stage)

    def objection(self, candidate: Candidate, cost: float) -> str | None:
        objection = self._call("objection", candidate.number, cost)
        self._log.state.objections += bool(objection) and isinstance(self._strategy, Evolution)
        return objection

    def refused(self, candidate: Candidate, cost: float | None) -> None:
        self._call("refused", candidate.number, cost)

    def tell(self, results: Sequence[tuple[Candidate, float, bool]]) -> None:
        """Each candidate comes with its cost, and whether it was promoted."""
        self._call("tell", [(each.number, cost, each.point.score, kept) for each, cost, kept in results])

    def _call(self, *call: Any) -> Any:
        self._log.store.add_call(*call)
        return self._apply(*call)

    def _apply(self, name: str, first: Any, cost: Any = None) -> Any:
        numbered = self._log.numbered
        if name == "renew":
            self._strategy = self._make(first)
        elif name == "tell":
            results = [Result(numbered[n].architecture, Point(cost, score), kept) for n, cost, score, kept in first]
            self._strategy.tell(results)
            self._order.tell(results)
        elif name == "ask":
            return self._strategy.ask(first)
        else:
            method = self._strategy.objection if name == "objection" else self._strategy.refused
            return method(numbered[first].architecture, cost)
        return None
