"""The budgeted search.

All candidates of a backbone family train one set of shared weights on one schedule. Between rounds they are scored,
the best by Pareto rank stay, and the strategy replaces the others. So the search only decides which networks get the
next steps, and no step is lost to the models that are delivered.
"""

import time
from collections.abc import Callable, Mapping, Sequence

from netwright.core.architecture import Architecture
from netwright.data.augment import Flips
from netwright.engine.clock import Clock
from netwright.engine.gaps import fill_gap
from netwright.engine.lab import CandidateError, Lab
from netwright.engine.ledger import Candidate, Ledger
from netwright.engine.limit import Limit
from netwright.engine.plan import Plan
from netwright.engine.promotion import Verdicts, by_family, by_pareto_rank, next_leader
from netwright.spaces.base import Space
from netwright.strategies.base import Proposal, Result, Strategy
from netwright.training.trainer import Schedule

_SEED_SHARE, _MOST_SEED_SHARE = 0.04, 0.15  # of the schedule, for each family and for all
_FLIP_TEST_SHARE = 0.15  # of the schedule, before which scores say too little about flips
_FLIP_TOLERANCE = 0.8  # a flip is safe if mirrored images keep this share of the score
_LEADER_SHARE, _FINAL_LEADER_SHARE = 0.35, 0.45  # of the steps
_CLOSING_SECONDS = 1.5  # for the report, and for Python to exit


class Search:
    def __init__(
        self,
        *,
        space: Space,
        strategy: Strategy,
        lab: Lab,
        ledger: Ledger,
        plan: Plan,
        clock: Clock,
        limit: Limit,
        flips: Flips | None,
    ) -> None:
        self._space, self._strategy, self._lab, self._ledger = space, strategy, lab, ledger
        self._plan, self._clock, self._limit = plan, clock, limit
        self._flips_known = flips is not None
        self._lab.flips = flips or Flips()
        self._leading: Candidate | None = None
        self._start = time.monotonic()
        self._timing_seconds = self._scoring_seconds = 0.3  # for one candidate; measured as the search goes

    def run(self, seeds: Mapping[Architecture, float]) -> None:
        """Spend the budget, but for what delivery needs. The finalists are then the ledger's live candidates."""
        ledger, plan = self._ledger, self._plan
        for architecture, latency in seeds.items():
            if ledger.has_room:
                candidate = ledger.open(architecture, None)
                candidate.latency_ms = latency
                ledger.record(candidate, "started", "a first guess from the data")
        done = min(_SEED_SHARE * len(seeds), _MOST_SEED_SHARE) if self._space.stages else _FLIP_TEST_SHARE
        self._round(done, lambda live: by_family(live, plan.families), leader_share=None)
        rounds = plan.rounds(
            self._space.stages, done, self._clock.remaining, self._scoring_seconds + self._timing_seconds / 2
        )
        for ledger.stage, end in rounds:
            if self._schedule.progress(time.monotonic()) < end:  # a slow round may have used this one's time
                self._recruit()
                self._round(end, self._promote, _LEADER_SHARE)
        ledger.stage = "final"
        self._hold_to_limit()
        self._widen_front()
        ledger.require_live()
        ledger.say(f"training {len(ledger.live)} finalist(s) for the rest of the budget")
        self._train(1.0, _FINAL_LEADER_SHARE)

    @property
    def finishing_seconds(self) -> float:
        """About what it takes to export, score and time one model."""
        return 0.4 + self._timing_seconds + self._scoring_seconds * len(self._lab.validation) / self._lab.proxy_images

    @property
    def _schedule(self) -> Schedule:
        models = self._plan.finalists if self._space.stages else 1
        reserve = min(models * self.finishing_seconds, max(0.2 * self._clock.budget, self.finishing_seconds))
        return Schedule(self._start, self._clock.deadline - reserve - _CLOSING_SECONDS)

    def _train(self, end: float, leader_share: float | None) -> None:
        """The leader gets `leader_share` of the steps, and the others split the rest. None: all alike."""
        schedule, shares = self._schedule, {each.architecture: 1.0 for each in self._ledger.live}
        if leader_share and len(shares) > 1:
            shares[self._leader().architecture] = max(1, (len(shares) - 1) * leader_share / (1 - leader_share))
        self._lab.train(shares, schedule, schedule.start + end * (schedule.end - schedule.start), self._ledger.say)

    def _round(self, end: float, decide: Callable[[Sequence[Candidate]], Verdicts], leader_share: float | None) -> None:
        ledger = self._ledger
        self._train(end, leader_share)
        seconds = []
        for candidate in list(ledger.live):
            start = time.monotonic()
            try:
                (candidate.score,) = self._lab.score(candidate.architecture)
                seconds.append(time.monotonic() - start)
            except CandidateError as error:
                ledger.record(candidate, "failed", str(error))
            ledger.say()
        ledger.require_live()
        self._scoring_seconds = sum(seconds) / len(seconds)
        verdicts = decide(ledger.live)
        self._strategy.tell([Result(each.architecture, each.point, kept) for each, (kept, _) in verdicts.items()])
        for candidate, (kept, reason) in verdicts.items():
            ledger.record(candidate, "promoted" if kept else "pruned", reason, proxy_score=candidate.score)
        if not self._flips_known and end >= _FLIP_TEST_SHARE:
            self._test_flips()
        ledger.round += 1

    def _promote(self, live: Sequence[Candidate]) -> Verdicts:
        return by_pareto_rank(live, self._plan.survivors, self._leader(), self._schedule.progress(time.monotonic()))

    def _recruit(self) -> None:
        """Fill the round with proposals that are new, within the limit, and not pruned by the strategy."""
        ledger = self._ledger
        places = self._plan.survivors + self._plan.newcomers
        attempts = 2 * (places - len(ledger.live))  # each costs a timing
        for _ in range(50 * places):
            if len(ledger.live) >= places or attempts <= 0 or not ledger.has_room:
                break
            proposal = self._strategy.ask(ledger.stage)
            if proposal.architecture in ledger.tried:
                continue
            attempts -= 1
            candidate = self._admit(proposal, f"proposed in the {ledger.stage} stage", ask_strategy=True)
            # What is a little too slow may be the best there is at a lower resolution.
            if candidate.latency_ms > self._limit.target and ledger.has_room:
                smaller = self._space.shrink(candidate.architecture, self._limit.target / candidate.latency_ms)
                if smaller and smaller not in ledger.tried:
                    self._admit(
                        Proposal(smaller, candidate.architecture), "shrunk to the latency limit", ask_strategy=True
                    )

    def _admit(self, proposal: Proposal, why: str, *, ask_strategy: bool = False) -> Candidate:
        candidate = self._ledger.open(*proposal)
        try:
            if not candidate.latency_ms:
                start = time.monotonic()
                candidate.latency_ms = self._lab.time(candidate.architecture)
                self._timing_seconds = time.monotonic() - start
        except CandidateError as error:
            self._ledger.record(candidate, "failed", str(error))
            return candidate
        if candidate.latency_ms > self._limit.target:
            self._ledger.record(candidate, "pruned", f"over the latency limit's target of {self._limit.target:.2f} ms")
        elif ask_strategy and (objection := self._strategy.objection(candidate.architecture, candidate.latency_ms)):
            self._ledger.record(candidate, "pruned", objection)
        else:
            candidate.score = None
            self._ledger.record(candidate, "started", why)
        return candidate

    def _hold_to_limit(self) -> None:
        """Now that there are boxes to suppress, time the candidates near the limit again and replace any over it."""
        for candidate in [each for each in self._ledger.live if 3 * each.latency_ms > self._limit.ms]:
            try:
                fitted, latency = self._limit.fit(
                    candidate.architecture, self._space, lambda a: self._lab.time(a, trained=True)
                )
            except CandidateError as error:
                self._ledger.record(candidate, "failed", str(error))
                continue
            if fitted != candidate.architecture:
                self._ledger.record(
                    candidate, "pruned", "over the latency limit's target once it had boxes to suppress"
                )
                heir = self._ledger.open(fitted, candidate.architecture)
                if heir not in self._ledger.live:
                    heir.latency_ms, heir.score = latency, candidate.score
                    self._ledger.record(heir, "started", "shrunk to the latency limit")

    def _widen_front(self) -> None:
        """Fill the finalists' places with faster relatives, in the widest gaps. They cost little to train."""
        ledger = self._ledger
        seen = {each.architecture for each in ledger.live}
        while ledger.live and len(ledger.live) < self._plan.finalists and ledger.has_room:
            slowest = self._leader().latency_ms
            gap = fill_gap(
                {each.architecture: each.latency_ms for each in ledger.live if each.latency_ms <= slowest},
                self._space,
                seen,
            )
            if gap is None:
                break
            seen.add(gap.architecture)
            self._admit(gap, "added to widen the front")

    def _test_flips(self) -> None:
        """Training so far has used no flips. If the leader does as well on mirrored images, they are safe to use."""
        leader = self._leader()
        if leader.point.score < 0.02:
            return
        scores = self._lab.score(leader.architecture, [Flips(horizontal=True), Flips(vertical=True)])
        self._lab.flips = Flips(*(score >= _FLIP_TOLERANCE * leader.point.score for score in scores))
        self._flips_known = True
        used = " and ".join(name for name, safe in self._lab.flips._asdict().items() if safe) or "no"
        self._ledger.say(
            f"using {used} flips: mirrored scores are {scores[0]:.3f} and {scores[1]:.3f} against {leader.score:.3f}"
        )

    def _leader(self) -> Candidate:
        self._leading = next_leader(self._ledger.live, self._leading, self._lab.total_steps)
        return self._leading
