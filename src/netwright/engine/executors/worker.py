"""What a worker does: jobs that bring their weights with them, and take them back."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch

from netwright.core.architecture import Architecture
from netwright.data.augment import Flips
from netwright.data.dataset import Sample
from netwright.data.file_transfer import FileReceiver
from netwright.engine.budget import Budget
from netwright.engine.executors.base import Scores
from netwright.engine.executors.local import LocalExecutor
from netwright.engine.executors.spec import TrainingSpec
from netwright.training.device import prepared, steps_per_second
from netwright.training.packing import pack, unpack
from netwright.training.schedule import LRSchedule
from netwright.training.trainer import Tick


@dataclass(frozen=True)
class Job:
    """Train some weight sets, score, or both. Times count from the job's start."""

    assignments: dict[Architecture, str]
    sets: dict[str, bytes]
    shares: dict[Architecture, float]
    schedule: LRSchedule
    until: float
    scored: bool
    flips: Flips
    salt: tuple[int, int]
    taught: Sequence[Sample] = ()  # with a model's labels
    cached: Architecture | None = None  # whose features to work out, in place of training


@dataclass(frozen=True)
class JobResult:
    failures: dict[Architecture, str]
    sets: dict[str, bytes] = field(default_factory=dict)
    steps: dict[Architecture, int] = field(default_factory=dict)
    recent: dict[Architecture, list[tuple[float, dict[str, float]]]] = field(default_factory=dict)  # as a learner's
    scores: Scores = field(default_factory=list)
    scoring_seconds: float = 0.0


def perform(executor: LocalExecutor, job: Job, tick: Tick = lambda: None) -> JobResult:
    """`executor` serves jobs alone. It keeps networks from one to the next, which spares building them."""
    weights, start = executor.weights, executor.weights.budget.now()
    for architecture, learner in list(weights.learners.items()):
        learner.recent = []
        if job.assignments.get(architecture) != weights.key(architecture):
            weights.release(architecture)
    weights.assignments, weights.trainer.flips = {each.digest: key for each, key in job.assignments.items()}, job.flips
    for key, data in job.sets.items():
        weights.sets[key].load(unpack(data), weights.trainer.device)
    weights.trainer.taught = job.taught
    weights.trainer.reshuffle(*job.salt)
    if job.cached:
        executor.cache_features(job.cached, job.until, tick)
    before = {each: weights.steps(each) for each in job.assignments}
    executor.train(job.shares, job.schedule.shifted(start), start + job.until, tick)
    return JobResult(
        failures={each: learner.failure for each, learner in weights.learners.items() if learner.failure},
        sets={key: pack(weights.sets[key].state()) for key in job.sets if job.shares},
        steps={each: weights.steps(each) - steps for each, steps in before.items()},
        recent={each: learner.recent for each, learner in weights.learners.items()},
        scores=executor.score(list(job.assignments), tick) if job.scored else [],
        scoring_seconds=executor.scoring_seconds,
    )


class Worker:
    def __init__(self, device: str, threads: int) -> None:
        self._device, self._threads, self._receiver = torch.device(device), threads, FileReceiver()
        if self._device.index is not None:
            torch.cuda.set_device(self._device)  # or each worker would take memory on the first GPU too
        self._machine = prepared(threads)
        self._machine.__enter__()  # for the life of the process

    def steps_per_second(self) -> float:
        return steps_per_second(self._device)

    def receive(self, parcel: dict[str, bytes]) -> None:
        self._receiver.receive(parcel)

    def initialise(self, spec: TrainingSpec, proxy: list[Sample], budget: float, shipped: bool) -> None:
        self._shipped = shipped
        if shipped:
            receiver, proxy = self._receiver, list(map(self._receiver.sample, proxy))
            splits = {name: list(map(receiver.sample, samples)) for name, samples in spec.dataset.splits.items()}
            files = {family: receiver.path(path) for family, path in spec.weights.items()}
            spec = replace(spec, dataset=replace(spec.dataset, splits=splits), weights=files)
        weights = spec.build(spec.cache(None, self._threads), self._device, Budget(budget))
        self._executor = LocalExecutor(weights, weights.task.validator(proxy))

    def run(self, job: Job) -> JobResult:
        taught = list(map(self._receiver.sample, job.taught)) if self._shipped else job.taught
        return perform(self._executor, replace(job, taught=taught))
