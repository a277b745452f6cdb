"""Trains one architecture for a number of epochs. No decision looks at the clock, so a seed gives the same weights."""

import math
from collections.abc import Mapping
from dataclasses import replace

from netwright.core.architecture import Architecture
from netwright.engine.schedulers.weight_sharing import WeightSharingScheduler
from netwright.nets.seeding import seeded
from netwright.strategies.base import Proposal
from netwright.training.schedule import LRSchedule


class EpochScheduler(WeightSharingScheduler):
    def run(self, seeds: Mapping[Architecture, float]) -> None:
        log, trainer, ((self._architecture, latency),) = self.log, self._weights.trainer, seeds.items()
        trainer.repeatable, self._state.stage = True, "final"
        self.teaching.begin([self._architecture])
        if self._architecture not in log.tried:
            self._admit(Proposal(self._architecture), "the architecture to train", latency=latency)
        log.require_active()
        log.share_done = lambda: self._schedule.progress(0)
        while due := self._flip_test_due:
            self._train_to(due)
            with log.transaction():
                self._test_flips(now=True)
        self._train_to(1)
        self._score_active()

    def _train_to(self, share: float) -> None:
        schedule = replace(self._schedule, pause=math.ceil(share * self._schedule.steps))
        with seeded(self._request["seed"]):  # for dropout
            self._executor.train({self._architecture: 1}, schedule, math.inf, self.log.report)

    @property
    def _schedule(self) -> LRSchedule:
        steps = self._weights.trainer.steps_in(self._request.epochs or 0, self._architecture)
        return LRSchedule(0, math.inf, steps, self._weights.steps(self._architecture))
