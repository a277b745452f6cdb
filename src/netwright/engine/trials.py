"""The search as papers run it: each candidate trains by itself, for as many steps as the others of its stage.

So all scores of a stage compare with each other, and its front is sorted anew after every trial.
"""

import math
import random
import time
from collections.abc import Iterator, Mapping, Sequence

from netwright.core.architecture import Architecture
from netwright.core.decisions import at_random
from netwright.core.pareto import Point, dominates, select
from netwright.engine.ledger import Candidate
from netwright.engine.position import Quota
from netwright.engine.procedure import Means, Procedure
from netwright.engine.promotion import FLOOR
from netwright.spaces.base import PublishedSpace
from netwright.strategies.base import Proposal

_RANDOM_SHARE = 0.1  # of a stage's trials, which come before the strategy's
_TRAINING_SHARE = 0.75  # of a trial's time; the rest is for timing and scoring
_MOST_OVERRUN = 2.0  # a slow network may take this many times a trial's time for its steps
_MOST_TOLD = 500  # of the latest trials at a time, besides the front
_MOST_REPEATS = 200  # proposals in a row that were tried before


class SeparateTrials(Procedure[PublishedSpace]):
    def __init__(self, space: PublishedSpace, means: Means) -> None:
        super().__init__(space, means)
        self._stage = space.protocol[0]
        self._rng = random.Random(means.workshop.trainer.seed + len(means.ledger.tried))
        self._macs: dict[Architecture, int] = {}

    @property
    def _finalists(self) -> int:
        return self._plan.finalists - 2  # unrelated networks share no steps, so fewer can be trained well

    def _cost(self, candidate: Candidate) -> float:
        if self._stage.cost == "latency":
            return super()._cost(candidate)
        if candidate.architecture not in self._macs:
            self._macs[candidate.architecture] = self._lab.macs(candidate.architecture)
        return self._macs[candidate.architecture]

    def _explore(self, seeds: Mapping[Architecture, float]) -> None:
        ledger, position, protocol = self._ledger, self._position, self._space.protocol
        ledger.say(self._space.notice)
        for self._stage in protocol[position.stages_done :]:
            position.stage, end = self._stage.name, sum(each.share for each in protocol[: position.stages_done + 1])
            position.quota = quota = position.quota or self._begin_stage(end)
            earlier = self._numbered(quota.earlier)
            starts = [Proposal(self._space.carry(each.architecture), each.architecture) for each in earlier]
            self._run_stage(quota, starts or [Proposal(seed) for seed in seeds], seeds, end)
            with ledger.together():
                kept = [each for each in ledger.live if each.number in quota.trained]
                self._keep_best(kept or [each for each in ledger.live if each in earlier])
                position.quota, position.leader = None, None
                position.stages_done, position.round = position.stages_done + 1, position.round + 1
            ledger.require_live()
            self._test_flips()

    def _begin_stage(self, end: float) -> Quota:
        ledger, stage = self._ledger, self._stage
        self._advisor.renew(min(stage.trials, ledger.room))
        if stage.inherits:
            self._workshop.set_origins([each.architecture for each in ledger.live])
        room = (
            ledger.room * stage.share / sum(each.share for each in self._space.protocol[self._position.stages_done :])
        )
        trials = min(stage.trials, max(1, room))
        waves = max(1, trials / self._workshop.width)
        return Quota(
            most_tried=len(ledger.tried) + room,
            seconds=_TRAINING_SHARE * (self._schedule.at(end) - time.monotonic()) / waves,
            steps=self._workshop.trainer.steps_in(stage.epochs),
            randoms=math.floor(_RANDOM_SHARE * trials + 0.5),
            earlier=[each.number for each in sorted(ledger.live, key=lambda each: -each.point.score)],
        )

    def _run_stage(
        self, quota: Quota, starts: list[Proposal[Architecture]], latencies: Mapping[Architecture, float], end: float
    ) -> None:
        """The first trial sets the steps of all: those that fit in its time, up to the paper's epochs. The others
        go in waves, as many at once as there are workers."""
        ledger, shop, proposals = self._ledger, self._workshop, self._proposals(quota, starts)
        while True:
            while len(quota.training) < (shop.width if quota.trained else 1) and self._has_place(quota, end):
                with ledger.together():
                    proposal = next(proposals, None)
                    if not proposal or not (
                        proposal.architecture in ledger.tried or len(ledger.tried) < quota.most_tried
                    ):
                        proposals = iter(())
                        break
                    self._start_trial(quota, proposal, latencies)
                ledger.say()
            if not (wave := [each for each in self._numbered(quota.training) if each in ledger.live]):
                return
            seconds = quota.seconds * (_MOST_OVERRUN if quota.trained else 1)
            results = shop.try_out([each.architecture for each in wave], quota.steps, seconds, ledger.say)
            with ledger.together():
                quota.training = []
                self._take_scores(wave, results)
                for candidate in (each for each in wave if each in ledger.live):
                    if not quota.trained:
                        quota.steps = max(1, shop.pools[shop.home(candidate.architecture)].steps)
                    quota.trained.append(candidate.number)
                    self._sort(self._numbered(quota.trained))

    def _has_place(self, quota: Quota, end: float) -> bool:
        in_time = time.monotonic() + quota.seconds <= self._schedule.at(end)
        return not quota.trained or (in_time and len(quota.trained) + len(quota.training) < self._stage.trials)

    def _proposals(self, quota: Quota, starts: list[Proposal[Architecture]]) -> Iterator[Proposal[Architecture]]:
        """The starts, some random candidates, and then the strategy's, until it has nothing new."""
        for proposal in starts[quota.started :]:
            quota.started += 1
            yield proposal
        repeats = 0
        while quota.trained and repeats < _MOST_REPEATS:
            if quota.randoms:
                quota.randoms, parent = quota.randoms - 1, self._rng.choice(self._numbered(quota.trained)).architecture
                proposal = Proposal(self._space.decide(parent, self._stage.name, at_random(self._rng)), parent)
            else:
                proposal = self._advisor.ask(self._stage.name)
            repeats = repeats + 1 if proposal.architecture in self._ledger.tried else 0
            if not repeats:
                yield proposal

    def _start_trial(
        self, quota: Quota, proposal: Proposal[Architecture], latencies: Mapping[Architecture, float]
    ) -> None:
        ledger, origins = self._ledger, self._position.origins
        count, candidate = len(ledger.live), ledger.tried.get(proposal.architecture)
        if candidate and candidate.number in (*quota.trained, *quota.training):  # two starts can be one network
            return
        if candidate is None or candidate not in ledger.live:
            if proposal.architecture in latencies:
                self._admit(proposal, "a first guess from the data", latency=latencies[proposal.architecture])
            else:
                self._consider(proposal, f"proposed in the {self._stage.name} stage")
            if len(ledger.live) == count:
                return
            candidate = ledger.live[-1]
        origin = None
        if self._stage.inherits and proposal.parent:
            parent = ledger.tried[proposal.parent].number
            origins[candidate.number] = parent if parent in quota.earlier else origins[parent]
            origin = ledger.numbered[origins[candidate.number]].architecture
        self._isolate(candidate, origin)
        quota.training += [candidate.number] * (candidate in ledger.live)

    def _numbered(self, numbers: Sequence[int]) -> list[Candidate]:
        return [self._ledger.numbered[number] for number in numbers]

    def _sort(self, trained: Sequence[Candidate]) -> None:
        """Record the newest trial, and prune whatever has left the front."""
        points = {each: Point(self._cost(each), each.point.score) for each in trained}
        cheap = "fast" if self._stage.cost == "latency" else "low in multiply-adds"
        for candidate in [each for each in self._ledger.live if each in points]:
            better = next((other for other in trained if dominates(points[other], points[candidate])), None)
            if better:
                reason = f"trial {better.number} is as {cheap} and as accurate"
                self._ledger.record(candidate, "pruned", reason, proxy_score=candidate.score)
            elif candidate is trained[-1]:
                reason = f"on the front of the {self._stage.name} stage"
                self._ledger.record(candidate, "promoted", reason, proxy_score=candidate.score)
        self._tell(
            {each: each in self._ledger.live for each in (*self._ledger.live, *trained[-_MOST_TOLD:]) if each in points}
        )

    def _keep_best(self, front: Sequence[Candidate]) -> None:
        floor = FLOOR * max((each.point.score for each in front), default=0)
        chosen = select([each.point for each in front], max(2, self._finalists - 2), floor=floor)
        kept = [front[i] for i in chosen if front[i].point.score >= floor]
        for candidate in [each for each in self._ledger.live if each not in kept]:
            self._ledger.record(candidate, "pruned", f"not among the best at the end of the {self._stage.name} stage")
