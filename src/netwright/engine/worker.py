"""What a worker does: jobs that bring their weights with them, and take them back."""

import time
from dataclasses import dataclass, replace

import torch

from netwright.core.architecture import Architecture
from netwright.data.augment import Flips
from netwright.data.dataset import Sample
from netwright.data.parcels import Depot
from netwright.engine.clock import Clock
from netwright.engine.kit import Kit
from netwright.engine.workshop import CandidateError, Tick, Workshop
from netwright.training import machine
from netwright.training.packing import pack, unpack
from netwright.training.trainer import Schedule


@dataclass(frozen=True)
class Job:
    """Train on some pools, score, or both. Times count from the job's start."""

    homes: dict[Architecture, str]
    pools: dict[str, bytes]
    shares: dict[Architecture, float]
    schedule: Schedule
    until: float
    scored: bool
    flips: Flips
    salt: tuple[int, int]


@dataclass(frozen=True)
class Outcome:
    pools: dict[str, bytes]
    steps: dict[Architecture, int]
    failures: dict[Architecture, str]
    scores: list[float | CandidateError]
    scoring_seconds: float = 0.0


def perform(workshop: Workshop, job: Job, tick: Tick = lambda: None) -> Outcome:
    """`workshop` serves jobs alone. It keeps networks from one to the next, which spares building them."""
    start = time.monotonic()
    for architecture in list(workshop.learners):
        if job.homes.get(architecture) != workshop.home(architecture):
            workshop.release(architecture)
    workshop.homes, workshop.flips = {each.digest: key for each, key in job.homes.items()}, job.flips
    for key, data in job.pools.items():
        workshop.pools[key].load(unpack(data), workshop.trainer.device)
    workshop.trainer.reshuffle(*job.salt)
    before = {each: workshop.steps(each) for each in job.homes}
    workshop.train(job.shares, job.schedule.shifted(start), start + job.until, tick)
    return Outcome(
        pools={key: pack(workshop.pools[key].state()) for key in job.pools if job.shares},
        steps={each: workshop.steps(each) - steps for each, steps in before.items()},
        failures={each: learner.failure for each, learner in workshop.learners.items() if learner.failure},
        scores=workshop.scores(list(job.homes), tick) if job.scored else [],
        scoring_seconds=workshop.scoring_seconds,
    )


class Worker:
    def __init__(self, device: str, threads: int) -> None:
        self._device, self._threads, self._depot = torch.device(device), threads, Depot()
        if self._device.index is not None:
            torch.cuda.set_device(self._device)  # or each worker would take memory on the first GPU too
        self._machine = machine.prepared(threads)
        self._machine.__enter__()  # for the life of the process

    def pace(self) -> float:
        return machine.steps_per_second(self._device)

    def receive(self, parcel: dict[str, bytes]) -> None:
        self._depot.receive(parcel)

    def equip(self, kit: Kit, proxy: list[Sample], budget: float, shipped: bool) -> None:
        if shipped:
            depot, proxy = self._depot, list(map(self._depot.sample, proxy))
            splits = {name: list(map(depot.sample, samples)) for name, samples in kit.dataset.splits.items()}
            weights = {family: depot.path(path) for family, path in kit.weights.items()}
            kit = replace(kit, dataset=replace(kit.dataset, splits=splits), weights=weights)
        self._workshop = Workshop(*kit.equip(kit.cache(None, self._threads), self._device), Clock(budget))
        self._workshop.judge = self._workshop.task.judge(proxy)

    def run(self, job: Job) -> Outcome:
        return perform(self._workshop, job)
