"""What every way of searching shares: admitting candidates, the schedule, and the final stage."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from netwright.core.architecture import Architecture
from netwright.core.pareto import Point
from netwright.data.augment import Flips
from netwright.engine.clock import Clock
from netwright.engine.gaps import fill_gap
from netwright.engine.lab import CandidateError, Lab
from netwright.engine.ledger import Candidate, Ledger
from netwright.engine.limit import Limit
from netwright.engine.plan import Plan
from netwright.engine.promotion import next_leader
from netwright.runs.folder import OrderCount
from netwright.spaces.base import Space
from netwright.strategies.base import Proposal, Result, Strategy
from netwright.strategies.evolution import Evolution
from netwright.strategies.pruning import OrderCheck
from netwright.training.trainer import Schedule

_FLIP_TOLERANCE = 0.8  # a flip is safe if mirrored images keep this share of the score
_FINAL_LEADER_SHARE = 0.45  # of the steps
_TUNING_PASSES = 1.5  # what choosing the post-processing costs, in proxy scores
_CLOSING_SECONDS = 1.5  # for the report, and for Python to exit
SpaceT = TypeVar("SpaceT", bound=Space)


@dataclass(frozen=True)
class Means:
    """What a procedure works with."""

    make_strategy: Callable[[float], Strategy[Architecture]]  # for about this many trials
    lab: Lab
    ledger: Ledger
    plan: Plan
    clock: Clock
    limit: Limit
    flips: Flips | None  # None: measure which are safe
    seed: int


class Procedure(ABC, Generic[SpaceT]):
    def __init__(self, space: SpaceT, means: Means) -> None:
        self._space, self._means, self._lab, self._ledger = space, means, means.lab, means.ledger
        self._plan, self._clock, self._limit = means.plan, means.clock, means.limit
        self._strategy = means.make_strategy(0)
        self._flips_known = means.flips is not None
        self._lab.flips = means.flips or Flips()
        self._leading: Candidate | None = None
        self._order, self._saved = OrderCheck(space.precedes), 0
        self._start = time.monotonic()
        self._timing_seconds = self._scoring_seconds = 0.3  # for one candidate; measured as the search goes

    def run(self, seeds: Mapping[Architecture, float]) -> None:
        """Spend the budget, but for what delivery needs. The finalists are then the ledger's live candidates."""
        ledger = self._ledger
        self._explore(seeds)
        ledger.stage = "final"
        self._hold_to_limit()
        self._widen_front()
        ledger.require_live()
        ledger.say(f"training {len(ledger.live)} finalist(s) for the rest of the budget")
        self._train(self._final_schedule(), 1.0, _FINAL_LEADER_SHARE)

    @property
    def finishing_seconds(self) -> float:
        """About what it takes to tune, export, score and time one model."""
        passes = _TUNING_PASSES + len(self._lab.validation) / self._lab.proxy_images
        return 0.4 + self._timing_seconds + self._scoring_seconds * passes

    @property
    def order(self) -> OrderCount:
        return OrderCount(pairs=self._order.pairs, violations=self._order.violations, pruned=self._saved)

    @abstractmethod
    def _explore(self, seeds: Mapping[Architecture, float]) -> None:
        """Search from `seeds`, whose latencies are known, and leave the survivors live."""

    def _cost(self, candidate: Candidate) -> float:
        return candidate.latency_ms

    def _final_schedule(self) -> Schedule:
        return self._schedule

    @property
    def _finalists(self) -> int:
        return self._plan.finalists if self._space.stages else 1

    @property
    def _schedule(self) -> Schedule:
        each = self.finishing_seconds
        reserve = min(self._finalists * each, max(0.2 * self._clock.budget, each))
        return Schedule(self._start, self._clock.deadline - reserve - _CLOSING_SECONDS)

    def _train(self, schedule: Schedule, end: float, leader_share: float | None) -> None:
        """Train the live candidates up to the share `end` of the schedule. The leader gets `leader_share` of the
        steps, and the others split the rest. None: all alike."""
        shares = {each.architecture: 1.0 for each in self._ledger.live}
        if leader_share and len(shares) > 1:
            shares[self._leader().architecture] = max(1, (len(shares) - 1) * leader_share / (1 - leader_share))
        self._lab.train(shares, schedule, schedule.at(end), self._ledger.say)

    def _score(self, candidates: Sequence[Candidate]) -> None:
        seconds = []
        for candidate in candidates:
            start = time.monotonic()
            try:
                (candidate.score,) = self._lab.score(candidate.architecture)
                seconds.append(time.monotonic() - start)
            except CandidateError as error:
                self._ledger.record(candidate, "failed", str(error))
                self._strategy.refused(candidate.architecture, None)
            self._ledger.say()
        if seconds:
            self._scoring_seconds = sum(seconds) / len(seconds)

    def _tell(self, promoted: Mapping[Candidate, bool]) -> None:
        results = [Result(c.architecture, Point(self._cost(c), c.point.score), kept) for c, kept in promoted.items()]
        self._strategy.tell(results)
        self._order.tell(results)

    def _consider(self, proposal: Proposal[Architecture], why: str) -> None:
        """Admit a proposal unless the strategy objects. What is a little too slow may be the best there is at a lower
        resolution, so that is considered in its place."""
        candidate = self._admit(proposal, why, ask_strategy=True)
        if candidate.latency_ms > self._limit.target and self._ledger.has_room:
            smaller = self._space.shrink(candidate.architecture, self._limit.target / candidate.latency_ms)
            if smaller and smaller not in self._ledger.tried:
                self._admit(Proposal(smaller, candidate.architecture), "shrunk to the latency limit", ask_strategy=True)

    def _admit(
        self, proposal: Proposal[Architecture], why: str, *, ask_strategy: bool = False, latency: float = 0
    ) -> Candidate:
        candidate = self._ledger.open(*proposal)
        candidate.latency_ms = latency or candidate.latency_ms
        try:
            if not candidate.latency_ms:
                start = time.monotonic()
                candidate.latency_ms = self._lab.time(candidate.architecture)
                self._timing_seconds = time.monotonic() - start
        except CandidateError as error:
            self._ledger.record(candidate, "failed", str(error))
            self._strategy.refused(candidate.architecture, None)
            return candidate
        if candidate.latency_ms > self._limit.target:
            self._ledger.record(candidate, "pruned", f"over the latency limit's target of {self._limit.target:.2f} ms")
            self._strategy.refused(candidate.architecture, self._cost(candidate))
        elif ask_strategy and (objection := self._strategy.objection(candidate.architecture, self._cost(candidate))):
            self._saved += isinstance(self._strategy, Evolution)  # whose objections are the partial order's
            self._ledger.record(candidate, "pruned", objection)
        else:
            candidate.score = None
            self._ledger.record(candidate, "started", why)
        return candidate

    def _hold_to_limit(self) -> None:
        """Now that there are boxes to suppress, time the candidates near the limit again and replace any over it."""
        for candidate in [each for each in self._ledger.live if 3 * each.latency_ms > self._limit.ms]:
            parent = candidate.architecture

            def time_trained(relative: Architecture, parent: Architecture = parent) -> float:
                self._lab.attach(relative, parent)
                return self._lab.time(relative, trained=True)

            try:
                fitted, latency = self._limit.fit(parent, self._space, time_trained)
            except CandidateError as error:
                self._ledger.record(candidate, "failed", str(error))
                continue
            if fitted != parent:
                self._ledger.record(
                    candidate, "pruned", "over the latency limit's target once it had boxes to suppress"
                )
                heir = self._ledger.open(fitted, parent)
                if heir not in self._ledger.live:
                    heir.latency_ms, heir.score = latency, candidate.score
                    self._ledger.record(heir, "started", "shrunk to the latency limit")

    def _widen_front(self) -> None:
        """Fill the finalists' places with faster relatives, in the widest gaps. They cost little to train."""
        ledger = self._ledger
        seen = {each.architecture for each in ledger.live}
        while ledger.live and len(ledger.live) < self._finalists and ledger.has_room:
            slowest = self._leader().latency_ms
            latencies = {each.architecture: each.latency_ms for each in ledger.live if each.latency_ms <= slowest}
            gap = fill_gap(latencies, self._space, seen)
            if gap is None:
                break
            seen.add(gap.architecture)
            self._lab.attach(*gap)
            self._admit(gap, "added to widen the front")

    def _test_flips(self) -> None:
        """Training so far has used no flips. If the leader does as well on mirrored images, they are safe to use."""
        leader = self._leader()
        if self._flips_known or leader.point.score < 0.02:
            return
        scores = self._lab.score(leader.architecture, [Flips(horizontal=True), Flips(vertical=True)])
        self._lab.flips = Flips(*(score >= _FLIP_TOLERANCE * leader.point.score for score in scores))
        self._flips_known = True
        used = " and ".join(name for name, safe in self._lab.flips._asdict().items() if safe) or "no"
        across, down, upright = (f"{self._lab.reported(each):.3f}" for each in (*scores, leader.point.score))
        self._ledger.say(f"using {used} flips: mirrored scores are {across} and {down} against {upright}")

    def _leader(self) -> Candidate:
        self._leading = next_leader(self._ledger.live, self._leading, self._lab.total_steps)
        return self._leading
