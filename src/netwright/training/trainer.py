"""The one training loop. Its schedule follows wall time, so a budget holds on any machine."""

import itertools
import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from netwright.core.errors import is_out_of_memory
from netwright.data.augment import Flips
from netwright.data.dataset import Sample
from netwright.nets.decoupled import ORTHONORMALITY, DecoupledConv2d, orthonormality
from netwright.nets.folding import folded
from netwright.nets.network import Network
from netwright.tasks.base import Task
from netwright.training.machine import has_bfloat16, release_memory, using_threads
from netwright.training.sharing import Optimiser, SharedWeights

_WARM_UP, _DECAY = 0.03, 0.7  # shares of the schedule
_PRECISION_TRIALS = 4  # steps in each precision before a network settles on the faster
_LOG = logging.getLogger(__name__)
_RELEASE_SECONDS = 10
_MOST_BAD_STEPS = 3
_LEAST_BATCH = 2  # down to which a batch is halved while it does not fit in memory


@dataclass(frozen=True)
class Recipe:
    batch_size: int
    learning_rate: float
    backbone_rate: float  # relative to the rest
    frozen_start: bool  # whether the backbone's first stage keeps its pretrained weights, and needs no backward pass


@dataclass(frozen=True)
class Schedule:
    """The learning rate rises briefly, holds, and falls to zero at the time `end`, or after `steps` steps if that is
    sooner. Times are `time.monotonic`'s."""

    start: float
    end: float
    steps: float = math.inf
    taken: int = 0  # before training takes it up

    def shifted(self, seconds: float) -> Schedule:
        return replace(self, start=self.start + seconds, end=self.end + seconds)

    def at(self, share: float) -> float:
        return self.start + share * (self.end - self.start)

    def progress(self, now: float, taken: int = 0) -> float:
        return max((now - self.start) / max(self.end - self.start, 1e-9), (self.taken + taken) / self.steps)

    def factor(self, now: float, taken: int = 0) -> float:
        done = self.progress(now, taken)
        return max(0.0, min(0.02 + done / _WARM_UP, 1.0, (1 - done) / _DECAY))


@dataclass(eq=False)
class Learner:
    """A network in training. Its weights are shared; its BatchNorm statistics are its own."""

    network: Network
    weights: SharedWeights
    batch_size: int
    steps: int = 0
    failure: str | None = None
    bad_steps: int = 0  # in a row
    step_seconds: dict[bool, list[float]] = field(default_factory=lambda: {False: [], True: []})  # by use of bfloat16

    def prefers_bfloat16(self) -> bool:
        plain, half = self.step_seconds[False], self.step_seconds[True]
        return len(half) < len(plain) if len(half) < _PRECISION_TRIALS else min(half) < min(plain)


class Trainer:
    def __init__(self, task: Task, samples: Sequence[Sample], recipe: Recipe, device: torch.device, seed: int) -> None:
        self._task, self.samples, self._recipe, self.device, self.seed = task, samples, recipe, device, seed
        self._has_bfloat16 = has_bfloat16(device)
        self.steps, self._next_release = 0, 0.0
        self.reshuffle()

    def reshuffle(self, *salt: int) -> None:
        """Keeps a resumed run, or one of several workers, from repeating batches."""
        self._rng = np.random.default_rng([self.seed, *salt])
        self._order = itertools.chain.from_iterable(shuffled(self.samples, 1, self._rng))

    def steps_in(self, epochs: int) -> int:
        return math.ceil(epochs * len(self.samples) / self._recipe.batch_size)

    def enrol(self, network: Network, weights: SharedWeights) -> Learner:
        """Take a newly built network. It inherits whatever `weights` already holds."""
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._frozen(network).requires_grad_(False)
        weights.adopt(network)
        return Learner(network, weights, self._recipe.batch_size)

    def train(
        self, shares: Mapping[Learner, float], schedule: Schedule, until: float, flips: Flips, tick: Callable[[], None]
    ) -> None:
        """Take steps on the learners in turn, in proportion to `shares`, until `until` or the schedule's last step.

        Small layers keep several cores busy badly. So on a CPU, two lanes take steps at once, each on half of the
        threads, and a gradient may be one update old. Everything but the passes through the network holds a lock.
        """
        optimisers = {each: each.weights.optimiser(each.network, self._recipe.backbone_rate) for each in shares}
        taken, first, lock, done = dict.fromkeys(shares, 0), self.steps, threading.Lock(), threading.Event()
        threads, lanes = torch.get_num_threads(), self._lanes(shares)

        def lane(tick: Callable[[], None]) -> None:
            with using_threads(threads // lanes), lock:
                try:
                    while (able := [each for each in shares if not each.failure]) and not done.is_set():
                        now, count = time.monotonic(), self.steps - first
                        if now >= until or schedule.taken + count >= schedule.steps:
                            break
                        learner = min(able, key=lambda each: (taken[each] + 0.5) / shares[each])
                        learner.network.backbone.progress = schedule.progress(now, count)
                        taken[learner], self.steps = taken[learner] + 1, self.steps + 1
                        rate = self._recipe.learning_rate * schedule.factor(now, count)
                        self._step(learner, optimisers[learner], rate, flips, lock)
                        learner.weights.count_step((time.monotonic() - now) / lanes)
                        if now > self._next_release:
                            self._next_release = now + _RELEASE_SECONDS
                            release_memory()
                        tick()
                finally:
                    done.set()

        with ExitStack() as stack:
            for learner in shares:
                self._set_training(learner.network)
                stack.enter_context(folded(self._frozen(learner.network)))
            stack.enter_context(using_threads(threads))
            pool = stack.enter_context(ThreadPoolExecutor(lanes))
            others = [pool.submit(lane, lambda: None) for _ in range(lanes - 1)]
            lane(tick)
            for other in others:
                other.result()
        release_memory()

    @torch.no_grad()
    def settle(self, learner: Learner, batches: int, flips: Flips, seconds: float = math.inf) -> Network:
        """The learner's network, ready to predict: averaged weights, with BatchNorm statistics measured for them
        over `batches` batches, or as many as fit in `seconds`."""
        until = time.monotonic() + seconds
        network = learner.network
        learner.weights.bind(network, averaged=True)
        network.backbone.progress = 0
        self._set_training(network)
        norms = [
            module
            for module in network.modules()
            if isinstance(module, nn.BatchNorm2d | DecoupledConv2d) and module.training
        ]
        for norm in norms:
            norm.reset_running_stats()
        forward = network.features if set(norms).isdisjoint(network.head.modules()) else network
        rng = np.random.default_rng(self.seed)  # the same images for every candidate, or chance would rank them
        for count, samples in enumerate(
            itertools.islice(shuffled(self.samples, learner.batch_size, rng), batches if norms else 0), 1
        ):
            for norm in norms:
                norm.momentum = 1 / count
            forward(self._task.batch(samples, network.architecture, flips, rng, self.device)[0])
            if time.monotonic() > until:
                break
        return network.eval()

    def _lanes(self, learners: Iterable[Learner]) -> int:
        """Decoupled layers and identity losses change their own tensors in a forward pass, so they must take turns."""
        alone = any(
            each.network.architecture.operator or each.network.architecture.task == "embed" for each in learners
        )
        return 1 if alone or self.device.type != "cpu" or torch.get_num_threads() % 2 else 2

    def _step(
        self, learner: Learner, optimiser: Optimiser, learning_rate: float, flips: Flips, lock: threading.Lock
    ) -> None:
        try:
            samples = list(itertools.islice(self._order, learner.batch_size))
            batch = self._task.batch(samples, learner.network.architecture, flips, self._rng, self.device)
            lock.release()
            try:
                gradients = self._gradients(learner, optimiser, *batch)
            finally:
                lock.acquire()
        except (RuntimeError, MemoryError) as error:
            self.steps -= 1  # it was counted as it began, for the other lane's sake
            if (
                isinstance(error, torch.OutOfMemoryError) or is_out_of_memory(error)
            ) and learner.batch_size >= 2 * _LEAST_BATCH:
                learner.batch_size //= 2
            else:
                _LOG.warning("training failed", exc_info=True)
                learner.failure = f"training failed: {type(error).__name__}: {error}"
            return
        learner.steps += 1
        learner.bad_steps = 0 if gradients else learner.bad_steps + 1
        if gradients:
            optimiser.update(gradients, learning_rate)
        elif learner.bad_steps >= _MOST_BAD_STEPS:
            learner.failure = f"training diverged: {_MOST_BAD_STEPS} gradients in a row were not finite"

    def _gradients(
        self, learner: Learner, optimiser: Optimiser, images: Tensor, targets: Any
    ) -> Sequence[Tensor] | None:
        half, start = self._has_bfloat16 and learner.prefers_bfloat16(), time.perf_counter()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=half):
            loss = self._task.loss(learner.network, images, targets)
        if learner.network.architecture.operator:
            loss = loss + ORTHONORMALITY * orthonormality(learner.network)
        gradients = optimiser.gradients(loss)
        if len(learner.step_seconds[half]) < _PRECISION_TRIALS:
            learner.step_seconds[half].append(time.perf_counter() - start)
        return gradients

    def _set_training(self, network: Network) -> None:
        network.train()
        self._frozen(network).eval()

    def _frozen(self, network: Network) -> nn.Module:
        return nn.ModuleList(network.backbone.intact_start() if self._recipe.frozen_start else [])


def shuffled(samples: Sequence[Sample], batch_size: int, rng: np.random.Generator) -> Iterator[list[Sample]]:
    """Batches without end, epoch after epoch."""
    order = (samples[i] for _ in itertools.count() for i in rng.permutation(len(samples)))
    while True:
        yield list(itertools.islice(order, batch_size))
