"""What every way of searching shares: admitting candidates, the schedule, and the final stage.

A procedure keeps what it needs to go on in the ledger's position, so running it again takes it up where it was.
"""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from netwright.core.architecture import Architecture
from netwright.data.augment import Flips
from netwright.engine.advisor import Advisor
from netwright.engine.clock import Clock
from netwright.engine.gaps import fill_gap
from netwright.engine.lab import Lab
from netwright.engine.ledger import Candidate, Ledger
from netwright.engine.limit import Limit
from netwright.engine.plan import Plan
from netwright.engine.promotion import next_leader
from netwright.engine.workshop import CandidateError, Workshop
from netwright.spaces.base import Space
from netwright.strategies.base import Proposal
from netwright.training.trainer import Schedule

FIRST_FLIP_TEST, _LAST_FLIP_TEST = 0.15, 0.7  # shares of the schedule
_FINAL_LEADER_SHARE = 0.45  # of the steps
_LINEAGE_SHARES = 2.5  # at least, for candidates that gain nothing from the leader's steps, where another has 1
_SETTLING_PASSES, _TUNING_PASSES = 0.7, 0.8  # in proxy scores: measuring BatchNorm, and choosing the post-processing
_INT8_SHARE = 0.03  # of the budget, at most
_EXPORT_TIMINGS, _EXPORTER_START = 8, 6  # in timings of a candidate: one export, and loading the exporter
_CLOSING_SECONDS = 1.5  # for the report, and for Python to exit


@dataclass(frozen=True)
class Means:
    """What a procedure works with."""

    advisor: Advisor
    workshop: Workshop
    lab: Lab
    ledger: Ledger
    plan: Plan
    clock: Clock
    limit: Limit
    int8: bool  # whether delivery tries int8 versions


class Procedure[S: Space](ABC):
    def __init__(self, space: S, means: Means) -> None:
        self._space, self._means, self._advisor, self._ledger = space, means, means.advisor, means.ledger
        self._workshop, self._lab, self._position = means.workshop, means.lab, means.ledger.position
        self._plan, self._clock, self._limit = means.plan, means.clock, means.limit
        self._workshop.flips = Flips(*self._position.flips or (False, False), self._position.barred)

    def run(self, seeds: Mapping[Architecture, float]) -> None:
        """Spend the budget, but for what delivery needs. The finalists are then the ledger's live candidates."""
        ledger, position = self._ledger, self._position
        if not position.final:
            self._explore(seeds)
            with ledger.together():
                position.stage, position.final = "final", True
                position.own_start = position.own_start or self._clock.elapsed
                self._hold_to_limit()
                self._widen_front()
        ledger.require_live()
        position.stage = "final"
        ledger.say(f"training {len(ledger.live)} finalist(s) for the rest of the budget")
        while (due := self._flip_test_due) is not None and self._schedule.progress(time.monotonic()) < _LAST_FLIP_TEST:
            schedule = self._final_schedule()
            self._train(schedule, schedule.progress(self._schedule.at(due)), _FINAL_LEADER_SHARE)
            with ledger.together():
                self._test_flips(now=True)
        self._train(self._final_schedule(), 1.0, _FINAL_LEADER_SHARE)

    @property
    def finishing_seconds(self) -> float:
        """About what it takes to export, score and time one model."""
        passes = _SETTLING_PASSES + len(self._lab.validation) / len(self._lab.proxy)
        return 0.5 + _EXPORT_TIMINGS * self._position.timing_seconds + self._position.scoring_seconds * passes

    @abstractmethod
    def _explore(self, seeds: Mapping[Architecture, float]) -> None:
        """Search from `seeds`, whose latencies are known, and leave the survivors live."""

    def _cost(self, candidate: Candidate) -> float:
        """As the strategy sees it, which is on the machine where the run began."""
        return candidate.latency_ms / self._position.slowdown

    def _final_schedule(self) -> Schedule:
        return Schedule(self._clock.at(self._position.own_start or 0), self._schedule.end)

    @property
    def _finalists(self) -> int:
        return self._plan.finalists if self._space.stages else 1

    @property
    def _schedule(self) -> Schedule:
        each, budget = self.finishing_seconds, self._clock.budget
        floats = self._finalists * each
        reserve = min(floats + self._means.int8 * min(floats, _INT8_SHARE * budget), max(0.2 * budget, each))
        reserve += _TUNING_PASSES * self._position.scoring_seconds + _EXPORTER_START * self._position.timing_seconds
        return Schedule(self._clock.at(self._position.start), self._clock.at(budget - reserve - _CLOSING_SECONDS))

    def _train(self, schedule: Schedule, end: float, leader_share: float | None) -> None:
        """Train the live candidates up to the share `end` of the schedule. The leader gets `leader_share` of the
        steps, and the others split the rest. None: all alike."""
        shares = {each.architecture: 1.0 for each in self._ledger.live}
        if leader_share and len(shares) > 1:
            leader, kin = self._leader().architecture, Counter(each.lineage for each in shares)
            shares = {
                each: 1 if each.lineage == leader.lineage else max(1, _LINEAGE_SHARES / kin[each.lineage])
                for each in shares
            }
            shares[leader] = max(1, (sum(shares.values()) - 1) * leader_share / (1 - leader_share))
        self._workshop.train(shares, schedule, schedule.at(end), self._ledger.say)

    def _score_live(self) -> None:
        live = list(self._ledger.live)
        self._take_scores(live, self._workshop.scores([each.architecture for each in live], self._ledger.say))
        self._ledger.require_live()

    def _take_scores(self, candidates: Sequence[Candidate], results: Sequence[float | CandidateError]) -> None:
        self._position.scoring_seconds = self._workshop.scoring_seconds or self._position.scoring_seconds
        for candidate, result in zip(candidates, results, strict=True):
            if isinstance(result, CandidateError):
                self._fail(candidate, result)
            else:
                candidate.score = result

    def _fail(self, candidate: Candidate, error: CandidateError) -> None:
        if error.out_of_memory and self._ledger.live == [candidate]:
            raise MemoryError(error)  # which leaves the run as it was last saved
        self._advisor.refused(candidate, None)
        self._ledger.record(candidate, "failed", str(error))

    def _isolate(self, candidate: Candidate, origin: Architecture | None) -> None:
        try:
            self._workshop.isolate(candidate.architecture, origin)
        except CandidateError as error:
            self._fail(candidate, error)

    def _tell(self, promoted: Mapping[Candidate, bool]) -> None:
        self._advisor.tell([(each, self._cost(each), kept) for each, kept in promoted.items()])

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
                self._position.timing_seconds = time.monotonic() - start
        except CandidateError as error:
            self._fail(candidate, error)
            return candidate
        if candidate.latency_ms > self._limit.target:
            self._advisor.refused(candidate, self._cost(candidate))
            self._ledger.record(candidate, "pruned", f"over the latency limit's target of {self._limit.target:.2f} ms")
        elif ask_strategy and (objection := self._advisor.objection(candidate, self._cost(candidate))):
            self._ledger.record(candidate, "pruned", objection)
        else:
            candidate.score = None
            self._ledger.record(candidate, "started", why)
        return candidate

    def _hold_to_limit(self) -> None:
        """Now that there are boxes to suppress, time the candidates near the limit again and replace any over it."""
        ledger = self._ledger
        for candidate in [each for each in ledger.live if 3 * each.latency_ms > self._limit.ms]:
            parent = candidate.architecture

            def time_trained(relative: Architecture, parent: Architecture = parent) -> float:
                self._workshop.attach(relative, parent)
                return self._lab.time(relative, trained=True)

            try:
                fitted, latency = self._limit.fit(parent, self._space, time_trained)
            except CandidateError as error:
                self._fail(candidate, error)
                continue
            if fitted != parent:
                heir = ledger.open(fitted, parent)
                if heir not in ledger.live:
                    heir.latency_ms, heir.score = latency, candidate.score
                    ledger.record(heir, "started", "shrunk to the latency limit")
                ledger.record(candidate, "pruned", "over the latency limit's target once it had boxes to suppress")

    def _widen_front(self) -> None:
        """Fill the finalists' places with faster relatives, in the widest gaps. They cost little to train."""
        ledger = self._ledger
        seen = {each.architecture for each in ledger.live}
        while ledger.live and len(ledger.live) < self._finalists and ledger.has_room:
            slowest = self._leader().latency_ms
            latencies = {each.architecture: each.latency_ms for each in ledger.live if each.latency_ms <= slowest}
            gap = fill_gap(latencies, self._space, seen, self._plan.span)
            if gap is None:
                break
            seen.add(gap.architecture)
            self._workshop.attach(*gap)
            self._admit(gap, "added to widen the front")

    @property
    def _flip_test_due(self) -> float | None:
        position = self._position
        due = position.next_flip_test or (FIRST_FLIP_TEST if position.flips is None else None)
        return due if due and due < _LAST_FLIP_TEST else None

    def _test_flips(self, *, now: bool = False) -> None:
        """What is still in doubt is tested again after twice as much training."""
        position, shop, due = self._position, self._workshop, self._flip_test_due
        done = self._schedule.progress(time.monotonic())
        if due is None or not (now or done >= due):
            return
        position.next_flip_test = 2 * max(done, due)
        try:
            flips = shop.safe_flips(self._leader().architecture, self._lab.proxy)
        except CandidateError:  # it will fail for good when it is next scored
            return
        if flips is None:
            return
        position.flips, position.barred, shop.flips = flips.ways, flips.barred, flips
        position.next_flip_test = position.next_flip_test if any(flips.barred) else None
        used = [
            f"{name} flips" + f", but not on {len(barred)} class(es)" * bool(barred)
            for name, safe, barred in zip(("horizontal", "vertical"), flips.ways, flips.barred, strict=True)
            if safe
        ]
        self._ledger.say(f"using {' and '.join(used) or 'no flips'}")

    def _leader(self) -> Candidate:
        before = self._ledger.numbered.get(self._position.leader or 0)
        leader = next_leader(self._ledger.live, before, self._workshop.trainer.steps)
        self._position.leader = leader.number
        return leader
