"""The search as papers run it: each candidate trains by itself, for as many steps as the others of its stage.

So all scores of a stage compare with each other, and its front is sorted anew after every trial.
"""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from netwright.core.architecture import Architecture
from netwright.core.decisions import at_random
from netwright.core.pareto import Point, dominates, select
from netwright.engine.request import RunRequest
from netwright.engine.schedulers.base import Phase, Scheduler
from netwright.engine.state import StageState
from netwright.engine.trial_log import Candidate
from netwright.spaces.base import PublishedSpace
from netwright.strategies.base import Proposal

_RANDOM_SHARE = 0.1  # of a stage's trials, which come before the strategy's
_TRAINING_SHARE = 0.75  # of a trial's time; the rest is for timing and scoring
_MOST_OVERRUN = 2.0  # a slow network may take this many times a trial's time for its steps
_MOST_TOLD = 500  # of the latest trials at a time, besides the front
_MOST_REPEATS = 200  # proposals in a row that were tried before


class MultiTrialScheduler(Scheduler[PublishedSpace]):
    def __init__(self, space: PublishedSpace, request: RunRequest, **parts: Any) -> None:
        super().__init__(space, request, **parts)
        self._stage, self._rng = space.protocol[0], random.Random(request["seed"] + len(self.log.tried))
        self._macs: dict[Architecture, int] = {}

    @property
    def _finalists(self) -> int:
        return max(1, self._policy.finalists - 2)  # unrelated networks share no steps, so fewer can be trained well

    def _cost(self, candidate: Candidate) -> float:
        if self._stage.cost == "latency":
            return super()._cost(candidate)
        if candidate.architecture not in self._macs:
            self._macs[candidate.architecture] = self.evaluator.macs(candidate.architecture)
        return self._macs[candidate.architecture]

    def _explore(self, seeds: Mapping[Architecture, float]) -> list[Phase]:
        """Trials train by themselves, so it has no phases."""
        log, state, protocol = self.log, self._state, self.space.protocol
        log.report(self.space.notice)
        for self._stage in protocol[state.stages_done :]:
            state.stage, end = self._stage.name, sum(each.share for each in protocol[: state.stages_done + 1])
            state.quota = stage = state.quota or self._begin_stage(end)
            earlier = self._numbered(stage.earlier)
            starts = [Proposal(self.space.carry(each.architecture), each.architecture) for each in earlier]
            self._run_stage(stage, starts or [Proposal(seed) for seed in seeds], seeds, end)
            with log.transaction():
                kept = [each for each in log.active if each.number in stage.trained]
                self._keep_best(kept or [each for each in log.active if each in earlier])
                state.quota, state.leader = None, None
                state.stages_done, state.round = state.stages_done + 1, state.round + 1
            log.require_active()
            self._test_flips()
        return []

    def _begin_stage(self, end: float) -> StageState:
        log, stage = self.log, self._stage
        self.strategy.renew(min(stage.trials, log.room))
        if stage.inherits:
            self._weights.keep_as_parents([each.architecture for each in log.active])
        room = log.room * stage.share / sum(each.share for each in self.space.protocol[self._state.stages_done :])
        trials = min(stage.trials, max(1, room))
        waves = max(1, trials / self._executor.parallelism)
        return StageState(
            most_tried=len(log.tried) + room,
            seconds=_TRAINING_SHARE * (self._schedule.at(end) - self._budget.now()) / waves,
            steps=self._weights.trainer.steps_in(stage.epochs, self.space.seeds()[0]),
            randoms=math.floor(_RANDOM_SHARE * trials + 0.5),
            earlier=[each.number for each in sorted(log.active, key=lambda each: -each.point.score)],
        )

    def _run_stage(
        self,
        stage: StageState,
        starts: list[Proposal[Architecture]],
        latencies: Mapping[Architecture, float],
        end: float,
    ) -> None:
        """The first trial sets the steps of all: those that fit in its time, up to the paper's epochs. The others
        go in waves, as many at once as there are workers."""
        log, proposals = self.log, self._proposals(stage, starts)
        while True:
            while len(stage.training) < (self._executor.parallelism if stage.trained else 1) and self._has_place(
                stage, end
            ):
                with log.transaction():
                    proposal = next(proposals, None)
                    if not proposal or not (proposal.architecture in log.tried or len(log.tried) < stage.most_tried):
                        proposals = iter(())
                        break
                    self._start_trial(stage, proposal, latencies)
                log.report()
            if not (wave := [each for each in self._numbered(stage.training) if each in log.active]):
                return
            seconds = stage.seconds * (_MOST_OVERRUN if stage.trained else 1)
            results = self._executor.run_trials([each.architecture for each in wave], stage.steps, seconds, log.report)
            with log.transaction():
                stage.training = []
                self._take_scores(wave, results)
                for candidate in (each for each in wave if each in log.active):
                    if not stage.trained:
                        stage.steps = max(1, self._weights.sets[self._weights.key(candidate.architecture)].steps)
                    stage.trained.append(candidate.number)
                    self._sort(self._numbered(stage.trained))

    def _has_place(self, stage: StageState, end: float) -> bool:
        in_time = self._budget.now() + stage.seconds <= self._schedule.at(end)
        return not stage.trained or (in_time and len(stage.trained) + len(stage.training) < self._stage.trials)

    def _proposals(self, stage: StageState, starts: list[Proposal[Architecture]]) -> Iterator[Proposal[Architecture]]:
        """The starts, some random candidates, and then the strategy's, until it has nothing new."""
        for proposal in starts[stage.started :]:
            stage.started += 1
            yield proposal
        repeats = 0
        while stage.trained and repeats < _MOST_REPEATS:
            if stage.randoms:
                stage.randoms, parent = stage.randoms - 1, self._rng.choice(self._numbered(stage.trained)).architecture
                proposal = Proposal(self.space.decide(parent, self._stage.name, at_random(self._rng)), parent)
            else:
                proposal = self.strategy.ask(self._stage.name)
            repeats = repeats + 1 if proposal.architecture in self.log.tried else 0
            if not repeats:
                yield proposal

    def _start_trial(
        self, stage: StageState, proposal: Proposal[Architecture], latencies: Mapping[Architecture, float]
    ) -> None:
        log, origins = self.log, self._state.origins
        count, candidate = len(log.active), log.tried.get(proposal.architecture)
        if candidate and candidate.number in (*stage.trained, *stage.training):  # two starts can be one network
            return
        if candidate is None or candidate not in log.active:
            if proposal.architecture in latencies:
                self._admit(proposal, "a seed architecture from the data", latency=latencies[proposal.architecture])
            else:
                self._consider(proposal, f"proposed in the {self._stage.name} stage")
            if len(log.active) == count:
                return
            candidate = log.active[-1]
        origin = None
        if self._stage.inherits and proposal.parent:
            parent = log.tried[proposal.parent].number
            origins[candidate.number] = parent if parent in stage.earlier else origins[parent]
            origin = log.numbered[origins[candidate.number]].architecture
        self._isolate(candidate, origin)
        stage.training += [candidate.number] * (candidate in log.active)

    def _numbered(self, numbers: Sequence[int]) -> list[Candidate]:
        return [self.log.numbered[number] for number in numbers]

    def _sort(self, trained: Sequence[Candidate]) -> None:
        """Record the newest trial, and prune whatever has left the front."""
        points = {each: Point(self._cost(each), each.point.score) for each in trained}
        cheap = "fast" if self._stage.cost == "latency" else "low in multiply-adds"
        for candidate in [each for each in self.log.active if each in points]:
            better = next((other for other in trained if dominates(points[other], points[candidate])), None)
            if better:
                reason = f"trial {better.number} is as {cheap} and as accurate"
                self.log.record(candidate, "pruned", reason, proxy_score=candidate.score)
            elif candidate is trained[-1]:
                reason = f"on the front of the {self._stage.name} stage"
                self.log.record(candidate, "promoted", reason, proxy_score=candidate.score)
        self._tell(
            {each: each in self.log.active for each in (*self.log.active, *trained[-_MOST_TOLD:]) if each in points}
        )

    def _keep_best(self, front: Sequence[Candidate]) -> None:
        floor = self._policy.score_floor * max((each.point.score for each in front), default=0)
        chosen = select([each.point for each in front], max(2, self._finalists - 2), floor=floor)
        kept = [front[i] for i in chosen if front[i].point.score >= floor]
        for candidate in [each for each in self.log.active if each not in kept]:
            self.log.record(candidate, "pruned", f"not among the best at the end of the {self._stage.name} stage")
