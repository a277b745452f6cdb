"""An `Executor` that sends training and scoring jobs to workers, and averages the weights that they return.

It waits for all the jobs that it has sent, so nothing trains while the driver times a model.
"""

import copy
import functools
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch

from netwright.cluster.pool import WorkerHandle, WorkerLostError, WorkerPool
from netwright.core.architecture import Architecture
from netwright.data import file_transfer
from netwright.data.augment import NO_FLIPS
from netwright.data.dataset import Sample
from netwright.engine.executors.base import Scores
from netwright.engine.executors.local import LocalExecutor
from netwright.engine.executors.spec import TrainingSpec
from netwright.engine.executors.worker import Job, JobResult, perform
from netwright.engine.failures import CandidateError
from netwright.engine.weight_store import WeightStore
from netwright.training.packing import pack, unpack
from netwright.training.schedule import LRSchedule
from netwright.training.trainer import Tick

_LEAST_SLICE, _SLICE_PER_EXCHANGE = 2.0, 15  # seconds of training between exchanges of weights; and times their cost
_PATIENCE = 30  # seconds that a worker may take beyond its job, before it is taken to hang
type _Order = tuple[dict[Architecture, float], LRSchedule, float]  # a job's shares, schedule and end


class ParallelExecutor:
    def __init__(self, weights: WeightStore, spec: TrainingSpec, proxy: list[Sample], pool: WorkerPool) -> None:
        """Workers get the training images, the unlabelled ones and `proxy`, those for proxy scores, and no others."""
        self._weights, self._budget, self._pool = weights, weights.budget, pool
        self._slice, self._salts, self.scoring_seconds, self._slowest_score = _LEAST_SLICE, itertools.count(), 0.0, 0.0
        spare = WeightStore(copy.copy(weights.trainer), weights.builder, weights.budget, weights.policy)
        self._fallback = LocalExecutor(spare, weights.task.validator(proxy))  # for while there are no workers

        def initialise(worker: WorkerHandle) -> None:
            images = spec.dataset.split("train") + spec.dataset.unlabelled + proxy
            files = file_transfer.pack(images, spec.weights.values())
            for parcel in () if pool.local else files:
                worker.call("receive", parcel)
            worker.call("initialise", spec, proxy, self._budget.seconds, not pool.local)

        pool.initialise(initialise)

    @property
    def parallelism(self) -> int:
        return max(1, self._pool.ready)

    def train(self, shares: Mapping[Architecture, float], schedule: LRSchedule, until: float, tick: Tick) -> None:
        """In slices. Weight sets are dealt out among the workers. Where several got one, their copies are averaged."""
        with self._budget.spending("training"):
            while (now := self._budget.now()) < until - 0.1:
                if not (able := {each: n for each, n in shares.items() if not self._weights.learner(each).failure}):
                    break
                seconds = min(self._slice, until - now)
                self._run([(part, schedule.shifted(-now), seconds) for part in self._deal(able)], tick, scored=False)
                cost = self._budget.now() - now - seconds
                self._slice = min(max(_LEAST_SLICE, _SLICE_PER_EXCHANGE * cost), 1.5 * self._slice)
                tick()

    def cache_features(self, architecture: Architecture, seconds: float, tick: Tick) -> None:
        """Each worker needs them all."""
        job = Job({}, {}, {}, LRSchedule(0, 0), seconds, False, NO_FLIPS, (0, 0), cached=architecture)
        with self._budget.spending("features"):
            self._pool.run(
                [job] * self.parallelism, tick, lambda job: perform(self._fallback, job, tick), _PATIENCE + 2 * seconds
            )

    def score(self, architectures: Sequence[Architecture], tick: Tick) -> Scores:
        with self._budget.spending("scoring"):
            return self._run([({each: 1.0}, LRSchedule(0, 0), 0) for each in architectures], tick, scored=True)

    def run_trials(self, architectures: Sequence[Architecture], steps: int, seconds: float, tick: Tick) -> Scores:
        orders = []
        for architecture in architectures:
            own = self._weights.sets[self._weights.key(architecture)]
            left = seconds - own.seconds
            orders.append(({architecture: 1.0}, LRSchedule(-own.seconds, left, steps, own.steps), left))
        with self._budget.spending("training"):
            return self._run(orders, tick, scored=True)

    def _deal(self, shares: Mapping[Architecture, float]) -> list[dict[Architecture, float]]:
        """Each worker's candidates."""
        by_set: dict[str, dict[Architecture, float]] = defaultdict(dict)
        for architecture, share in shares.items():
            by_set[self._weights.key(architecture)][architecture] = share
        groups = sorted(by_set.values(), key=lambda group: -sum(group.values()))
        workers = self.parallelism  # which changes as workers come and go
        jobs = groups[:workers]
        for group in groups[workers:]:
            min(jobs, key=lambda job: sum(job.values())).update(group)
        while len(jobs) < workers:
            jobs.append(max(groups, key=lambda group: sum(group.values()) / jobs.count(group)))
        return jobs

    def _run(self, orders: Sequence[_Order], tick: Tick, *, scored: bool) -> Scores:
        weights, trainer = self._weights, self._weights.trainer
        jobs, packed = [], functools.cache(lambda key: pack(weights.sets[key].state()))
        for architecture in (each for shares, *_ in orders for each in shares):
            weights.learner(architecture)  # which gives its weight set all of its layers
        for shares, schedule, until in orders:
            keys, salt = {each: weights.key(each) for each in shares}, (trainer.steps, next(self._salts))
            sets = {key: packed(key) for key in keys.values()}
            shares, taught = (shares, trainer.taught) if until > 0 else ({}, ())
            jobs.append(Job(keys, sets, shares, schedule, until, scored, trainer.flips, salt, taught))
        patience = _PATIENCE + 2 * max((job.until for job in jobs), default=0) + 10 * self._slowest_score
        answers = self._pool.run(jobs, tick, lambda job: perform(self._fallback, job, tick), patience)
        results = [
            JobResult(dict.fromkeys(job.assignments, str(each))) if isinstance(each, WorkerLostError) else each
            for job, each in zip(jobs, answers, strict=True)
        ]
        self._merge(results)
        self.scoring_seconds = max((result.scoring_seconds for result in results), default=0.0)
        self._slowest_score = max(self._slowest_score, self.scoring_seconds)
        return [
            CandidateError(failure) if (failure := weights.learners[each].failure) else result.scores[0]
            for job, result in zip(jobs, results, strict=True)
            for each in job.assignments
            if scored
        ]

    def _merge(self, results: Sequence[JobResult]) -> None:
        weights = self._weights
        for result in results:
            for architecture, failure in result.failures.items():
                weights.learners[architecture].failure = failure
            for architecture, steps in result.steps.items():
                weights.learners[architecture].steps += steps
                weights.learners[architecture].recent += result.recent.get(architecture, ())
                weights.trainer.steps += steps
        for key in {key for result in results for key in result.sets}:
            copies = [result.sets[key] for result in results if key in result.sets]
            total = unpack(copies[0])
            for state in map(unpack, copies[1:]):
                torch._foreach_add_(list(total.values()), [state[name] for name in total])
            torch._foreach_div_(list(total.values()), len(copies))
            weights.sets[key].load(total, weights.trainer.device)
