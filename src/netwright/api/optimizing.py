"""`optimize`: our strategies on a user's own space and objective."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Literal

from netwright.core import pareto
from netwright.core.decisions import Choose
from netwright.core.errors import InputError, choose, require_positive
from netwright.spaces.own import Draw, OwnSpace
from netwright.strategies.base import Result, Strategy
from netwright.strategies.choice import NAMES, make_strategy, suited

_STAGE = "own"
_MOST_MISSES = 1000  # proposals in a row that are known or too costly; the second half of them are random


@dataclass(frozen=True)
class Trial:
    number: int
    value: Any  # what the space returned
    decisions: dict[str, Hashable]
    score: float | None  # None if it failed
    cost: float | None
    state: Literal["scored", "failed", "too costly"]


class Study:
    """A search that its caller drives. `space` takes a function `choose(name, options)` and returns any value.

    `cost`, if given, maps such a value to a positive number. It is called on many more values than are evaluated, so
    it should be quick. `trials` is how many evaluations are planned, from which "auto" picks the strategy.
    """

    def __init__(
        self,
        space: Callable[[Choose], Any],
        *,
        cost: Callable[[Any], float] | None = None,
        max_cost: float = math.inf,
        trials: int = 50,
        strategy: str = "auto",
        seed: int = 0,
    ) -> None:
        require_positive("trials", trials)
        self.strategy = suited(trials) if choose("strategy", strategy, NAMES) == "auto" else strategy
        self.trials: list[Trial] = []
        self._cost, self._max_cost = cost, max_cost
        self._space = OwnSpace(space, seed)
        self._proposer: Strategy[Draw] = make_strategy(
            self.strategy, self._space, seed, self._cost_of if cost else None
        )
        self._asked: set[Draw] = set()
        self._pending: dict[Draw, float | None] = {}
        self._front: dict[pareto.Point, tuple[Draw, Trial]] = {}

    @property
    def front(self) -> list[Trial]:
        """The trials that no other beats in both cost and score, cheapest first."""
        return [trial for _, trial in self._front.values()]

    @property
    def best(self) -> Trial | None:
        """The trial with the highest score."""
        return self.front[-1] if self._front else None

    def ask(self) -> Draw | None:
        """A draw that has not been asked for before; evaluate its `value`. None if no new one can be found."""
        for misses in range(_MOST_MISSES):
            draw = self._proposer.ask(_STAGE).architecture if 2 * misses < _MOST_MISSES else self._space.seeds()[0]
            if draw not in self._asked:
                self._asked.add(draw)
                cost = self._cost_of(draw) if self._cost else None
                if cost is None or cost <= self._max_cost:
                    self._pending[draw] = cost
                    return draw
                self._proposer.refused(draw, cost)
        return None

    def tell(self, draw: Draw, score: float | None, cost: float | None = None) -> Trial:
        """In any order. Higher scores are better; None, NaN or an infinity means that the evaluation failed."""
        if draw not in self._pending:
            raise InputError("tell() takes a draw that ask() returned, once.")
        cost = self._pending[draw] if cost is None else _positive(cost)
        del self._pending[draw]
        score = float(score) if score is not None and math.isfinite(score) else None
        state: Any = "failed" if score is None else "too costly" if (cost or 0) > self._max_cost else "scored"
        self.trials.append(trial := Trial(len(self.trials) + 1, draw.value, draw.traits, score, cost, state))
        if score is None or state != "scored":
            self._proposer.refused(draw, None if score is None else cost)
            return trial
        point = pareto.Point(cost or 1.0, score)
        rivals = {point: (draw, trial)} | self._front
        told = [Result(each, at, True) for at, (each, _) in self._front.items()] + [Result(draw, point, True)]
        self._front = {each: rivals[each] for each in pareto.front(list(rivals))}
        kept = {each for each, _ in self._front.values()}
        self._proposer.tell([each._replace(promoted=each.architecture in kept) for each in told])
        return trial

    def _cost_of(self, draw: Draw) -> float:
        assert self._cost
        return _positive(self._cost(draw.value))


def optimize(
    space: Callable[[Choose], Any],
    objective: Callable[[Any], float | tuple[float, float] | None],
    *,
    cost: Callable[[Any], float] | None = None,
    max_cost: float = math.inf,
    trials: int = 50,
    strategy: str = "auto",
    seed: int = 0,
) -> Study:
    """Evaluate `trials` distinct draws, or all that can be found. `objective` returns a score, or that and a cost."""
    study = Study(space, cost=cost, max_cost=max_cost, trials=trials, strategy=strategy, seed=seed)
    while len(study.trials) < trials and (draw := study.ask()):
        result = objective(draw.value)
        study.tell(draw, *(result if isinstance(result, tuple) else (result,)))
    return study


def _positive(cost: float) -> float:
    if not 0 < cost < math.inf:
        raise InputError(f"A cost should be a positive number, not {cost}.")
    return float(cost)
