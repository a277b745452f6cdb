"""The one training loop. Its schedule follows wall time, so a budget holds on any machine."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn

from netwright.data.augment import Flips
from netwright.data.dataset import Sample
from netwright.nets.network import Network
from netwright.tasks.base import Task
from netwright.training.machine import has_bfloat16
from netwright.training.sharing import Optimiser, SharedWeights

_WARM_UP, _DECAY = 0.03, 0.7  # shares of the schedule
_PRECISION_TRIALS = 4  # steps in each precision before a network settles on the faster
_MOST_BAD_STEPS = 3


@dataclass(frozen=True)
class Recipe:
    batch_size: int
    learning_rate: float
    backbone_rate: float  # relative to the rest
    frozen_stages: int  # leading backbone stages that keep their pretrained weights, and need no backward pass


@dataclass(frozen=True)
class Schedule:
    """The learning rate rises briefly, holds, and falls to zero at `end`. Times are `time.monotonic`'s."""

    start: float
    end: float

    def progress(self, now: float) -> float:
        return (now - self.start) / max(self.end - self.start, 1e-9)

    def factor(self, now: float) -> float:
        done = self.progress(now)
        return max(0.0, min(0.02 + done / _WARM_UP, 1.0, (1 - done) / _DECAY))


@dataclass(eq=False)
class Learner:
    """A network in training. Its weights are shared; its BatchNorm statistics are its own."""

    network: Network
    weights: SharedWeights
    steps: int = 0
    failure: str | None = None
    bad_steps: int = 0  # in a row
    step_seconds: dict[bool, list[float]] = field(default_factory=lambda: {False: [], True: []})  # by use of bfloat16

    def prefers_bfloat16(self) -> bool:
        plain, half = self.step_seconds[False], self.step_seconds[True]
        return len(half) < len(plain) if len(half) < _PRECISION_TRIALS else min(half) < min(plain)


class Trainer:
    def __init__(self, task: Task, samples: Sequence[Sample], recipe: Recipe, device: torch.device, seed: int) -> None:
        self._task, self._samples, self._recipe, self._device, self._seed = task, samples, recipe, device, seed
        self._rng = np.random.default_rng(seed)
        self._batches = self._shuffled(self._rng)
        self._has_bfloat16 = has_bfloat16(device)
        self.steps = 0

    def enrol(self, network: Network, weights: SharedWeights) -> Learner:
        """Take a newly built network. It inherits whatever `weights` already holds."""
        network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        network.backbone.stages[: self._recipe.frozen_stages].requires_grad_(False)
        weights.adopt(network)
        return Learner(network, weights)

    def train(
        self, shares: Mapping[Learner, float], schedule: Schedule, until: float, flips: Flips, tick: Callable[[], None]
    ) -> None:
        """Take steps on the learners in turn, in proportion to `shares`, until the time `until`."""
        optimisers = {each: each.weights.optimiser(each.network, self._recipe.backbone_rate) for each in shares}
        taken = dict.fromkeys(shares, 0)
        for learner in shares:
            self._set_training(learner.network)
        while taken and (now := time.monotonic()) < until:
            learner = min(taken, key=lambda each: (taken[each] + 0.5) / shares[each])
            try:
                self._step(learner, optimisers[learner], self._recipe.learning_rate * schedule.factor(now), flips)
            except (RuntimeError, MemoryError) as error:
                learner.failure = f"training failed: {type(error).__name__}: {error}"
            taken[learner] += 1
            if learner.failure:
                del taken[learner]
            tick()

    @torch.no_grad()
    def settle(self, learner: Learner, batches: int, flips: Flips, seconds: float = math.inf) -> Network:
        """The learner's network, ready to predict: averaged weights, with BatchNorm statistics measured for them
        over `batches` batches, or as many as fit in `seconds`."""
        until = time.monotonic() + seconds
        network = learner.network
        learner.weights.bind(network, averaged=True)
        self._set_training(network)
        norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d) and module.training]
        for norm in norms:
            norm.reset_running_stats()
        rng = np.random.default_rng(self._seed)  # the same images for every candidate, or chance would rank them
        for count, samples in enumerate(itertools.islice(self._shuffled(rng), batches), 1):
            for norm in norms:
                norm.momentum = 1 / count
            network(self._task.batch(samples, network.architecture, flips, rng, self._device)[0])
            if time.monotonic() > until:
                break
        return network.eval()

    def _step(self, learner: Learner, optimiser: Optimiser, learning_rate: float, flips: Flips) -> None:
        architecture = learner.network.architecture
        images, targets = self._task.batch(next(self._batches), architecture, flips, self._rng, self._device)
        half = self._has_bfloat16 and learner.prefers_bfloat16()
        start = time.perf_counter()
        with torch.autocast(self._device.type, torch.bfloat16, enabled=half):
            outputs = learner.network(images)
        finite = optimiser.step(self._task.loss(outputs, targets, architecture), learning_rate)
        if len(learner.step_seconds[half]) < _PRECISION_TRIALS:
            learner.step_seconds[half].append(time.perf_counter() - start)
        self.steps += 1
        learner.steps += 1
        learner.bad_steps = 0 if finite else learner.bad_steps + 1
        if learner.bad_steps >= _MOST_BAD_STEPS:
            learner.failure = f"training diverged: {_MOST_BAD_STEPS} gradients in a row were not finite"

    def _set_training(self, network: Network) -> None:
        network.train()
        network.backbone.stages[: self._recipe.frozen_stages].eval()

    def _shuffled(self, rng: np.random.Generator) -> Iterator[list[Sample]]:
        order = (self._samples[i] for _ in itertools.count() for i in rng.permutation(len(self._samples)))
        while True:
            yield list(itertools.islice(order, self._recipe.batch_size))
