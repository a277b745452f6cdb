"""Proposals by expected gain in hypervolume, from a learned model of the score and a known or learned cost."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from netwright.core.decisions import Design, Domain, at_random
from netwright.core.pareto import Point, front
from netwright.strategies.base import Proposal, Result, Strategy
from netwright.strategies.regression import Floats, distances, predict

_FIRST = 3  # results, before which proposals are random
_DRAWN, _MUTATED, _POOL = 10, 40, 400  # new to the pool at each turn, and its size
_TURNS = 2  # for each proposal: the second mutates what the first found best
_MOST_RESULTS = 200  # that the model is fitted to
_DISAPPOINTMENT = 0.2  # a proposal is dropped if its measured cost leaves less than this share of its promise
_QUANTILES = np.array([statistics.NormalDist().inv_cdf((i + 0.5) / 24) for i in range(24)]) * 1.1


class _Promise(NamedTuple):
    outcomes: Floats  # equally likely scores
    gain: float


class Surrogate[T: Design](Strategy[T]):
    """`cost` gives an architecture's cost at once. Without it, costs are learned from those measured."""

    def __init__(self, space: Domain[T], seed: int, cost: Callable[[T], float] | None = None) -> None:
        super().__init__(space, seed)
        self._cost, self._limit = cost, math.inf
        self._costs: dict[T, float] = {}
        self._scores: dict[T, float] = {}
        self._asked: dict[T, _Promise | None] = {}
        self._pools: dict[str, dict[T, T]] = {}  # for each stage: candidates, best first, and their parents
        self._reference = Point(math.inf, 0)

    def ask(self, stage: str) -> Proposal[T]:
        incumbent = self._promoted[0].architecture if self._promoted else self._relative()
        if openings := [
            each for each in self._space.openings(incumbent, stage) if stage not in self._pools and self._is_new(each)
        ]:
            return self._propose(openings[0], incumbent, None)
        if len(self._scores) < _FIRST:
            return self._propose(self._space.decide(incumbent, stage, at_random(self._rng)), incumbent, None)
        live = [each.architecture for each in self._promoted]
        pool = {each: parent for each, parent in self._pools.get(stage, {}).items() if self._is_new(each)}
        for turn in range(_TURNS):
            parents = self._rng.choices(list(pool)[:5] if turn and pool else live, k=_MUTATED)
            fresh = {self._space.mutate(each, stage, self._rng): pool.get(each, each) for each in parents}
            for relative in self._rng.choices(live, k=_DRAWN if pool else _POOL // 2):
                fresh[self._space.decide(relative, stage, at_random(self._rng))] = relative
            pool |= {each: parent for each, parent in fresh.items() if self._is_new(each)}
            if not pool:
                return Proposal(incumbent)
            promises = dict(zip(pool, self._promises(list(pool)), strict=True))
            pool = {each: pool[each] for each in sorted(pool, key=lambda each: -promises[each].gain)[:_POOL]}
        self._pools[stage], best = pool, next(iter(pool))
        return self._propose(best, pool[best], promises[best])

    def objection(self, architecture: T, cost: float) -> str | None:
        self._costs[architecture] = cost
        promise, self._asked[architecture] = self._asked.get(architecture), None
        if promise and self._gains(np.array([cost]), promise.outcomes[None])[0] < _DISAPPOINTMENT * promise.gain:
            return "at its measured cost, its predicted score would add little to the front"
        self._asked[architecture] = promise
        return None

    def refused(self, architecture: T, cost: float | None) -> None:
        self._asked[architecture] = None
        if cost is not None:
            self._costs[architecture], self._limit = cost, min(self._limit, cost)

    def tell(self, results: Sequence[Result[T]]) -> None:
        """Earlier scores move as those that were scored again have moved, which makes rounds comparable."""
        super().tell(results)
        moves = [
            each.point.score - self._scores[each.architecture] for each in results if each.architecture in self._scores
        ]
        if moves and (move := statistics.fmean(moves)):
            self._scores = {each: score + move for each, score in self._scores.items()}
        for architecture, point, _ in results:
            self._costs[architecture], self._scores[architecture] = point
            self._asked[architecture] = None

    def _is_new(self, architecture: T) -> bool:
        return architecture not in self._asked

    def _propose(self, architecture: T, parent: T, promise: _Promise | None) -> Proposal[T]:
        self._asked.setdefault(architecture, promise)
        return Proposal(architecture, parent)

    def _promises(self, pool: list[T]) -> list[_Promise]:
        live = [each.architecture for each in self._promoted]
        known = list(dict.fromkeys([*live, *reversed(self._scores)]))[:_MOST_RESULTS]
        costs = np.concatenate([[self._costs[each] for each in known], self._estimate(pool)])
        scores = np.array([self._scores[each] for each in known])
        # Scores crowd under a ceiling and trail far below it. Their distance from it, in logarithms, is more even.
        ceiling = scores.max() + (np.percentile(scores, 90) - np.percentile(scores, 25) or 1.0)
        apart = distances([each.traits for each in (*known, *pool)], len(known))
        mean, deviation = (
            each[len(known) :, None] for each in predict(apart, -np.log(ceiling - scores), np.log(costs))
        )
        outcomes = ceiling - np.exp(-(mean + deviation * _QUANTILES))
        self._reference = Point(min(1.02 * costs.max(), self._limit), float(scores.min()))
        gains = self._gains(costs[len(known) :], outcomes) + 1e-12 * deviation[:, 0]  # where none gains, explore
        return [_Promise(*each) for each in zip(outcomes, gains.tolist(), strict=True)]

    def _estimate(self, pool: list[T]) -> Floats:
        if self._cost:
            self._costs |= {each: self._cost(each) for each in pool if each not in self._costs}
            return np.array([self._costs[each] for each in pool])
        timed = list(self._costs)[-_MOST_RESULTS:]
        apart = distances([each.traits for each in (*timed, *pool)], len(timed))
        return np.exp(predict(apart, np.log([self._costs[each] for each in timed]))[0][len(timed) :])

    def _gains(self, costs: Floats, outcomes: Floats) -> Floats:
        """The mean hypervolume that each row of `outcomes` adds at its cost. Proposals that await their results count
        as having scored their median, so that the next ones look elsewhere."""
        points = [Point(self._costs[each], score) for each, score in self._scores.items()]
        points += [
            Point(self._costs[each], float(np.median(promise.outcomes)))
            for each, promise in self._asked.items()
            if promise and each in self._costs
        ]
        steps = front(points)
        edges = np.minimum([0, *(point.cost for point in steps), math.inf], self._reference.cost)
        heights = np.maximum([-math.inf, *(point.score for point in steps)], self._reference.score)
        widths = np.diff(np.log(np.maximum(edges, costs[:, None])))
        return (widths * np.maximum(outcomes[:, None] - heights[:, None], 0).mean(2)).sum(1)
