"""A workshop that hands training and scoring to a crew. The weights stay here between jobs.

It waits for all the jobs that it has handed out, so nothing trains while the driver times a model.
"""

import copy
import functools
import itertools
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch

from netwright.cluster.crew import Crew, Hand, LostError
from netwright.core.architecture import Architecture
from netwright.data import parcels
from netwright.data.dataset import Sample
from netwright.engine.clock import Clock
from netwright.engine.kit import Kit
from netwright.engine.worker import Job, Outcome, perform
from netwright.engine.workshop import CandidateError, Tick, Workshop
from netwright.nets.network import Builder
from netwright.tasks.base import Task
from netwright.training.packing import pack, unpack
from netwright.training.trainer import Schedule, Trainer

_LEAST_SLICE, _SLICE_PER_EXCHANGE = 2.0, 15  # seconds of training between exchanges of weights; and times their cost
_PATIENCE = 30  # seconds that a worker may take beyond its job, before it is taken to hang
_NO_TIME = Schedule(0, 0)


class Foreman(Workshop):
    def __init__(self, task: Task, builder: Builder, trainer: Trainer, clock: Clock, crew: Crew) -> None:
        super().__init__(task, builder, trainer, clock)
        self._crew, self._slice, self._salts = crew, _LEAST_SLICE, itertools.count()
        self._slowest_score = 0.0
        self._stand_in = Workshop(task, builder, copy.copy(trainer), clock)

    @property
    def width(self) -> int:
        return max(1, self._crew.ready)

    def brief(self, kit: Kit, proxy: list[Sample]) -> None:
        """Workers get the training images and those for proxy scores, and no others."""
        crew, self._stand_in.judge = self._crew, self.judge

        def briefing(hand: Hand) -> None:
            for parcel in () if crew.local else parcels.pack(kit.dataset.split("train") + proxy, kit.weights.values()):
                hand.call("receive", parcel)
            hand.call("equip", kit, proxy, self._clock.budget, not crew.local)

        crew.brief(briefing)

    def train(self, shares: Mapping[Architecture, float], schedule: Schedule, until: float, tick: Tick) -> None:
        """In slices. Pools are dealt out among the workers, and the copies of one that several trained are averaged."""
        with self._clock.spending("training"):
            while (now := time.monotonic()) < until - 0.1:
                if not (able := {each: share for each, share in shares.items() if not self.learner(each).failure}):
                    break
                seconds = min(self._slice, until - now)
                self._run([(part, schedule.shifted(-now), seconds) for part in self._deal(able)], tick, scored=False)
                cost = time.monotonic() - now - seconds
                self._slice = min(max(_LEAST_SLICE, _SLICE_PER_EXCHANGE * cost), 1.5 * self._slice)
                tick()

    def scores(self, architectures: Sequence[Architecture], tick: Tick) -> list[float | CandidateError]:
        with self._clock.spending("scoring"):
            return self._run([({each: 1.0}, _NO_TIME, 0) for each in architectures], tick, scored=True)

    def try_out(
        self, architectures: Sequence[Architecture], steps: int, seconds: float, tick: Tick
    ) -> list[float | CandidateError]:
        orders = []
        for architecture in architectures:
            pool = self.pools[self.home(architecture)]
            left = seconds - pool.seconds
            orders.append(({architecture: 1.0}, Schedule(-pool.seconds, left, steps, pool.steps), left))
        with self._clock.spending("training"):
            return self._run(orders, tick, scored=True)

    def _deal(self, shares: Mapping[Architecture, float]) -> list[dict[Architecture, float]]:
        """Each worker's candidates."""
        pools: dict[str, dict[Architecture, float]] = defaultdict(dict)
        for architecture, share in shares.items():
            pools[self.home(architecture)][architecture] = share
        groups = sorted(pools.values(), key=lambda group: -sum(group.values()))
        width = self.width  # which changes as workers come and go
        hands = groups[:width]
        for group in groups[width:]:
            min(hands, key=lambda hand: sum(hand.values())).update(group)
        while len(hands) < width:
            hands.append(max(groups, key=lambda group: sum(group.values()) / hands.count(group)))
        return hands

    def _run(
        self, orders: Sequence[tuple[dict[Architecture, float], Schedule, float]], tick: Tick, *, scored: bool
    ) -> list[float | CandidateError]:
        jobs, packed = [], functools.cache(lambda key: pack(self.pools[key].state()))
        for architecture in (each for shares, *_ in orders for each in shares):
            self.learner(architecture)  # which gives its pool all of its layers
        for shares, schedule, until in orders:
            homes, salt = {each: self.home(each) for each in shares}, (self.trainer.steps, next(self._salts))
            pools = {key: packed(key) for key in homes.values()}
            jobs.append(Job(homes, pools, shares if until > 0 else {}, schedule, until, scored, self.flips, salt))
        self._slowest_score = max(self._slowest_score, self.scoring_seconds)
        patience = _PATIENCE + 2 * max((job.until for job in jobs), default=0) + 10 * self._slowest_score
        outcomes = self._crew.run(jobs, tick, lambda job: perform(self._stand_in, job, tick), patience)
        for i, (job, outcome) in enumerate(zip(jobs, outcomes, strict=True)):
            if isinstance(outcome, LostError):
                outcomes[i] = outcome = Outcome({}, {}, dict.fromkeys(job.homes, str(outcome)), [])
            for architecture, failure in outcome.failures.items():
                self.learners[architecture].failure = failure
            for architecture, steps in outcome.steps.items():
                self.learners[architecture].steps += steps
                self.trainer.steps += steps
        self._take_back(outcomes)
        self.scoring_seconds = max((outcome.scoring_seconds for outcome in outcomes), default=0.0)
        return [
            CandidateError(failure) if (failure := self.learners[each].failure) else outcome.scores[0]
            for job, outcome in zip(jobs, outcomes, strict=True)
            for each in job.homes
            if scored
        ]

    def _take_back(self, outcomes: Sequence[Outcome]) -> None:
        for key in {key for outcome in outcomes for key in outcome.pools}:
            copies = [outcome.pools[key] for outcome in outcomes if key in outcome.pools]
            total = unpack(copies[0])
            for state in map(unpack, copies[1:]):
                torch._foreach_add_(list(total.values()), [state[name] for name in total])
            torch._foreach_div_(list(total.values()), len(copies))
            self.pools[key].load(total, self.trainer.device)
