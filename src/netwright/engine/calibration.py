"""What is measured before a search begins: the machine's speed, the seeds' latencies, and how much can be scored."""

import math
import random
from collections import defaultdict

import torch

from netwright.cluster.pool import WorkerPool
from netwright.core.architecture import Architecture
from netwright.core.errors import InputError
from netwright.core.files import Value
from netwright.data.dataset import Dataset, Sample
from netwright.engine.budget import UNLIMITED, Budget
from netwright.engine.evaluator import FEWEST_INPUTS, Evaluator
from netwright.engine.policy import SearchPolicy, Speed
from netwright.engine.request import RunRequest
from netwright.engine.teacher_choice import steps_for_an_image
from netwright.spaces.base import Space
from netwright.training.device import gpu_memory, steps_per_second

_LEAST_SECONDS, _LEAST_PASSES = 10, 200  # a few steps, one score and one export: fixed, and in calls of the model
_WHOLE_PASSES = 10  # over all tiles of an image
_DECODING_SHARE = 0.08  # of the budget, at most, for validation images
_TEACHER_SCORING = 0.1  # of the budget, at most
_UNHURRIED_PROXY = 100  # images, in a run without a budget
_USUAL_PACE, _USUAL_BATCH = 15, 8  # of small training steps on two cores
_OF_ONE_IDENTITY = 10  # validation images, before each other identity has had its turn


class Calibration(Value):
    """A resumed run keeps it, so that its space and its scores stay the same."""

    worker_seconds: float
    capacity: float  # the step budget
    seeds: tuple[tuple[Architecture, float], ...]  # with their latencies
    validation: tuple[int, int]  # images for final scores, and for proxy scores

    @property
    def reference(self) -> tuple[Architecture, float]:
        """The model that all others are timed against."""
        return next(seed for seed in self.seeds if seed[1])

    @property
    def slowest(self) -> Architecture:
        return max(self.seeds, key=lambda seed: seed[1])[0]


def measure_speed(
    request: RunRequest,
    budget: Budget,
    device: torch.device,
    pool: WorkerPool | None,
    saved: Calibration | None,
    images: int,
) -> Speed:
    """Workers that train the same weights add larger batches rather than more steps, which is worth less."""
    if request.epochs:  # so that the plan is the same every time
        steps = request.epochs * images / _USUAL_BATCH
        return Speed(steps / _USUAL_PACE, steps, _USUAL_PACE)
    separate = request.request.space != "auto" and not request.request.differentiable
    seconds = budget.seconds * (pool.size if pool else 1) ** (1 if separate else 0.5)
    if saved:
        seconds, pace = saved.worker_seconds, saved.capacity / saved.worker_seconds
    else:
        pace = pool.steps_per_second() if pool else steps_per_second(device)
    cpu_pace = pace if saved or (device.type == "cpu" and not pool) else steps_per_second(torch.device("cpu"))
    return Speed(seconds, saved.capacity if saved else seconds * pace, cpu_pace, gpu_memory(device))


def calibrate(
    space: Space,
    evaluator: Evaluator,
    policy: SearchPolicy,
    budget: Budget,
    speed: Speed,
    teacher: Architecture | None,
) -> Calibration:
    """Refuses a budget or a latency limit that cannot be met."""
    seeds = evaluator.limit.fit_seeds(space, evaluator.measure_latency)
    slowest = max(seeds, key=seeds.__getitem__)
    latency = evaluator.measure_latency(slowest, here=True) if evaluator.target.profile else seeds[slowest]
    tiles, samples = evaluator.tiles(slowest), evaluator.validation
    work = _LEAST_SECONDS + (_LEAST_PASSES / tiles + _WHOLE_PASSES * (tiles > 1)) * latency / 1000
    if budget.remaining < work:
        raise InputError(
            f"--budget {budget.seconds:g}s is too short: setting up took {budget.now():.0f} s on this machine. "
            f"The least that can deliver a model is about {math.ceil(1.3 * (budget.now() + work))}s."
        )
    fewest, plenty, affordable = math.ceil(FEWEST_INPUTS / tiles), 1, 1000 * budget.seconds / latency
    if slowest.image_level:  # an image gives one answer, where it would give many boxes or pixels
        fewest, plenty = 8 * fewest, 10
    most = max(fewest, min(round(policy.final_share * affordable), plenty * max(300, round(budget.seconds))))
    if teacher:  # which is scored on the same images
        most = max(
            fewest, min(most, round(_TEACHER_SCORING * budget.seconds * speed.cpu_pace / steps_for_an_image(teacher)))
        )
    until, count = budget.now() + _DECODING_SHARE * budget.seconds, 0
    with budget.spending("reading"):
        while count < min(most, len(samples)) and (not count or budget.now() < until):
            count += len(evaluator.cache.get(samples[count : min(count + fewest, most)]))
    proxy = min(round(policy.proxy_share * affordable), plenty * max(40, round(budget.seconds / 2.5)))
    proxy = plenty * _UNHURRIED_PROXY if budget.seconds >= UNLIMITED else proxy
    validation = count, min(count, max(fewest, proxy))
    return Calibration(
        worker_seconds=speed.seconds, capacity=speed.steps, seeds=tuple(seeds.items()), validation=validation
    )


def ordered_validation(dataset: Dataset) -> list[Sample]:
    """Any first part of the result is a fair subset, with some objects, or several images of several identities."""
    shuffled = random.Random(0).sample(dataset.split("val"), len(dataset.split("val")))
    shuffled.insert(0, shuffled.pop(next(i for i, sample in enumerate(shuffled) if sample.objects)))
    if not dataset.spec.open_set:
        return shuffled
    groups = defaultdict(list)
    for sample in shuffled:
        groups[int(sample.labels[0])].append(sample)
    order = sorted(groups.values(), key=lambda group: len(group) == 1)
    turns = range(0, max(map(len, order)), _OF_ONE_IDENTITY)
    return [sample for start in turns for group in order for sample in group[start : start + _OF_ONE_IDENTITY]]
