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
from netwright.engine.procedure import Means, Procedure
from netwright.engine.promotion import FLOOR
from netwright.spaces.base import PublishedSpace
from netwright.strategies.base import Proposal
from netwright.training.trainer import Schedule

_RANDOM_SHARE = 0.1  # of a stage's trials, which come before the strategy's
_TRAINING_SHARE = 0.75  # of a trial's time; the rest is for timing and scoring
_MOST_OVERRUN = 2.0  # a slow network may take this many times a trial's time for its steps
_MOST_TOLD = 500  # of the latest trials at a time, besides the front
_MOST_REPEATS = 200  # proposals in a row that were tried before


class SeparateTrials(Procedure[PublishedSpace]):
    def __init__(self, space: PublishedSpace, means: Means) -> None:
        super().__init__(space, means)
        self._rng, self._stage = random.Random(means.seed), space.protocol[0]
        self._origins: dict[Architecture, Architecture] = {}  # the earlier stage's network that each descends from
        self._macs: dict[Architecture, int] = {}

    @property
    def _finalists(self) -> int:
        return self._plan.finalists - 2  # unrelated networks share no steps, so fewer can be trained well

    def _final_schedule(self) -> Schedule:
        return Schedule(time.monotonic(), self._schedule.end)

    def _cost(self, candidate: Candidate) -> float:
        if self._stage.cost == "latency":
            return candidate.latency_ms
        if candidate.architecture not in self._macs:
            self._macs[candidate.architecture] = self._lab.macs(candidate.architecture)
        return self._macs[candidate.architecture]

    def _explore(self, seeds: Mapping[Architecture, float]) -> None:
        ledger, end = self._ledger, 0.0
        ledger.say(self._space.notice)
        starts = [Proposal(seed) for seed in seeds]
        for stage in self._space.protocol:
            self._stage = stage
            ledger.stage, self._strategy = stage.name, self._means.make_strategy(min(stage.trials, ledger.room))
            end += self._stage.share
            earlier = list(ledger.live)
            if self._stage.inherits:
                self._lab.checkpoint([each.architecture for each in earlier])
            trained = self._run_stage(starts, seeds, end)
            self._keep_best([each for each in ledger.live if each in trained] or earlier)
            ledger.require_live()
            self._leading = None
            self._test_flips()
            best_first = sorted(ledger.live, key=lambda each: -each.point.score)
            starts = [Proposal(self._space.carry(each.architecture), each.architecture) for each in best_first]
            ledger.round += 1

    def _run_stage(
        self, starts: list[Proposal[Architecture]], latencies: Mapping[Architecture, float], end: float
    ) -> list[Candidate]:
        """The first trial sets the steps of all: those that fit in its time, up to the paper's epochs."""
        ledger, stage = self._ledger, self._stage
        stages_left = self._space.protocol[self._space.protocol.index(stage) :]
        room = ledger.room * stage.share / sum(each.share for each in stages_left)
        trials, most_tried = min(stage.trials, max(1, room)), len(ledger.tried) + room
        seconds = _TRAINING_SHARE * (self._schedule.at(end) - time.monotonic()) / trials
        steps = self._lab.steps_in(stage.epochs)
        trained: list[Candidate] = []
        for proposal in self._proposals(starts, math.floor(_RANDOM_SHARE * trials + 0.5), trained):
            known = ledger.tried.get(proposal.architecture)
            if trained and (time.monotonic() + seconds > self._schedule.at(end) or len(trained) >= stage.trials):
                break
            if not known and len(ledger.tried) >= most_tried:
                break
            candidate = known if known in ledger.live else self._start_trial(proposal, latencies)
            if candidate is None:
                continue
            origin = self._origins.get(proposal.parent, proposal.parent) if proposal.parent else None
            if stage.inherits and origin:
                self._origins[candidate.architecture] = origin
            self._lab.isolate(candidate.architecture, origin if stage.inherits else None)
            before, now = self._lab.total_steps, time.monotonic()
            schedule = Schedule(now, now + seconds * (_MOST_OVERRUN if trained else 1), steps)
            self._lab.train({candidate.architecture: 1}, schedule, schedule.end, ledger.say)
            taken = self._lab.total_steps - before
            self._score([candidate])
            if candidate in ledger.live:
                steps = steps if trained else max(1, taken)
                trained.append(candidate)
                self._sort(trained)
        return trained

    def _proposals(
        self, starts: list[Proposal[Architecture]], randoms: int, trained: Sequence[Candidate]
    ) -> Iterator[Proposal[Architecture]]:
        """The starts, some random candidates, and then the strategy's, until it has nothing new."""
        yield from starts
        repeats = 0
        while trained and repeats < _MOST_REPEATS:
            if randoms:
                randoms, parent = randoms - 1, self._rng.choice(trained).architecture
                proposal = Proposal(self._space.decide(parent, self._stage.name, at_random(self._rng)), parent)
            else:
                proposal = self._strategy.ask(self._stage.name)
            repeats = repeats + 1 if proposal.architecture in self._ledger.tried else 0
            if not repeats:
                yield proposal

    def _start_trial(
        self, proposal: Proposal[Architecture], latencies: Mapping[Architecture, float]
    ) -> Candidate | None:
        count = len(self._ledger.live)
        if proposal.architecture in latencies:
            self._admit(proposal, "a first guess from the data", latency=latencies[proposal.architecture])
        else:
            self._consider(proposal, f"proposed in the {self._stage.name} stage")
        return self._ledger.live[-1] if len(self._ledger.live) > count else None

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
