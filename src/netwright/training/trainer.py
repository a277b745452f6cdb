"""The one training loop."""

import itertools
import logging
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from netwright.core.architecture import Architecture
from netwright.core.errors import is_out_of_memory
from netwright.data.augment import NO_FLIPS, Augmenter
from netwright.data.dataset import Sample
from netwright.nets.decoupled import ORTHONORMALITY, DecoupledConv2d, orthonormality
from netwright.nets.folding import folded
from netwright.nets.network import Network
from netwright.tasks.base import Task
from netwright.training.device import has_bfloat16, release_memory, using_threads
from netwright.training.schedule import LRSchedule
from netwright.training.sharing import Optimiser, SharedWeights

type Tick = Callable[[], None]  # is called between steps, and may stop the training by raising
_PRECISION_TRIALS = 4  # steps in each precision before a network settles on the faster
_LOG = logging.getLogger(__name__)
_RELEASE_SECONDS = 10
_MOST_BAD_STEPS = 3
_LEAST_BATCH = 2  # down to which a batch is halved while it does not fit in memory


@dataclass(eq=False)
class Learner:
    """A network in training. Its weights are shared; its BatchNorm statistics are its own."""

    network: Network
    weights: SharedWeights
    batch_size: int
    steps: int = 0
    failure: str | None = None
    bad_steps: int = 0  # in a row
    recent: list[tuple[float, dict[str, float]]] = field(default_factory=list)  # rates and losses, not yet logged
    step_seconds: dict[bool, list[float]] = field(default_factory=lambda: {False: [], True: []})  # by use of bfloat16

    def prefers_bfloat16(self) -> bool:
        plain, half = self.step_seconds[False], self.step_seconds[True]
        return len(half) < len(plain) if len(half) < _PRECISION_TRIALS else min(half) < min(plain)


class Trainer:
    def __init__(self, task: Task, device: torch.device, seed: int, now: Callable[[], float]) -> None:
        """`now` gives the seconds that schedules are in."""
        self.task, self.device, self.seed, self.now = task, device, seed, now
        self.samples, self._recipe, self._has_bfloat16 = task.dataset.split("train"), task.recipe, has_bfloat16(device)
        self.flips, self.steps, self._next_release = NO_FLIPS, 0, 0.0
        self.reshuffle()

    def reshuffle(self, *salt: int) -> None:
        """Keeps a resumed run, or one of several workers, from repeating batches."""
        self._rng = np.random.default_rng([self.seed, *salt])
        self._order = itertools.chain.from_iterable(shuffled(self.samples, 1, self._rng))

    def augmenter(self, rng: np.random.Generator) -> Augmenter:
        return Augmenter(rng, self._recipe, self.flips, self.device)

    def steps_in(self, epochs: int, architecture: Architecture) -> int:
        return math.ceil(epochs * len(self.samples) / self._batch_size(architecture))

    def _batch_size(self, architecture: Architecture) -> int:
        """Large crops come in smaller batches, which bounds the memory of a step."""
        share = min(1, self._recipe.most_crop**2 / math.prod(self.task.crop(architecture)))
        return max(_LEAST_BATCH, round(share * self._recipe.batch_size))

    def register(self, network: Network, weights: SharedWeights) -> Learner:
        """Take a newly built network. It inherits whatever `weights` already holds."""
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._frozen(network).requires_grad_(False)
        weights.adopt(network)
        return Learner(network, weights, self._batch_size(network.architecture))

    def train(self, shares: Mapping[Learner, float], schedule: LRSchedule, until: float, tick: Tick) -> None:
        """Take steps on the learners in turn, in proportion to `shares`, until `until` or the schedule's last step.

        Small layers keep several cores busy badly. So on a CPU, two training threads take steps at once, each on half
        of the cores, and a gradient may be one update old. Everything but the passes through the network holds a lock.
        """
        optimisers = {each: each.weights.optimiser(each.network, self._recipe) for each in shares}
        taken, first, lock, done = dict.fromkeys(shares, 0), self.steps, threading.Lock(), threading.Event()
        cores, threads = torch.get_num_threads(), self._training_threads(shares)

        def take_steps(tick: Tick) -> None:
            with using_threads(cores // threads), lock:
                try:
                    while (able := [each for each in shares if not each.failure]) and not done.is_set():
                        now, count = self.now(), self.steps - first
                        if now >= until or schedule.taken + count >= schedule.steps:
                            break
                        learner = min(able, key=lambda each: (taken[each] + 0.5) / shares[each])
                        taken[learner], self.steps = taken[learner] + 1, self.steps + 1
                        rate = schedule.learning_rate(self._recipe, now, count)
                        self.step(learner, optimisers[learner], rate, schedule.progress(now, count), lock)
                        learner.weights.count_step((self.now() - now) / threads)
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
            stack.enter_context(using_threads(cores))
            pool = stack.enter_context(ThreadPoolExecutor(threads))
            others = [pool.submit(take_steps, lambda: None) for _ in range(threads - 1)]
            take_steps(tick)
            for other in others:
                other.result()
        release_memory()

    @torch.no_grad()
    def recalibrate_batch_norm(self, learner: Learner, batches: int, seconds: float = math.inf) -> Network:
        """The learner's network, ready to predict: averaged weights, with BatchNorm statistics measured for them
        over `batches` batches, or as many as fit in `seconds`."""
        until = self.now() + seconds
        network = learner.network
        learner.weights.bind(network, averaged=True)
        network.backbone.progress = 0
        self._set_training(network)
        kinds = nn.BatchNorm2d, DecoupledConv2d
        norms = [module for module in network.modules() if isinstance(module, kinds) and module.training]
        for norm in norms:
            norm.reset_running_stats()
        forward = network.features if set(norms).isdisjoint(network.head.modules()) else network
        rng = np.random.default_rng(self.seed)  # the same images for every candidate, or chance would rank them
        chosen = itertools.islice(shuffled(self.samples, learner.batch_size, rng), batches if norms else 0)
        for count, samples in enumerate(chosen, 1):
            for norm in norms:
                norm.momentum = 1 / count
            forward(self.task.batch(samples, network.architecture, self.augmenter(rng))[0])
            if self.now() > until:
                break
        return network.eval()

    def _training_threads(self, learners: Iterable[Learner]) -> int:
        """Decoupled layers and some losses change their own tensors in a forward pass, so they must take turns."""
        alone = self.task.dataset.spec.stateful_loss or any(each.network.architecture.operator for each in learners)
        return 1 if alone or self.device.type != "cpu" or torch.get_num_threads() % 2 else 2

    def step(self, learner: Learner, optimiser: Optimiser, rate: float, progress: float, lock: threading.Lock) -> None:
        try:
            samples = list(itertools.islice(self._order, learner.batch_size))
            batch = self.task.batch(samples, learner.network.architecture, self.augmenter(self._rng))
            lock.release()
            try:
                gradients, losses = self._gradients(learner, optimiser, progress, *batch)
                directions = optimiser.directions(gradients) if gradients else []
            finally:
                lock.acquire()
        except (RuntimeError, MemoryError) as error:
            self.steps -= 1  # it was counted as it began, for the other thread's sake
            if is_out_of_memory(error) and learner.batch_size >= 2 * _LEAST_BATCH:
                learner.batch_size //= 2
            else:
                _LOG.warning("training failed", exc_info=True)
                learner.failure = f"training failed: {type(error).__name__}: {error}"
            return
        learner.steps += 1
        learner.bad_steps = 0 if gradients else learner.bad_steps + 1
        if gradients:
            optimiser.update(gradients, rate, directions)
            learner.recent.append((rate, losses))
        elif learner.bad_steps >= _MOST_BAD_STEPS:
            learner.failure = f"training diverged: {_MOST_BAD_STEPS} gradients in a row were not finite"

    def _gradients(
        self, learner: Learner, optimiser: Optimiser, progress: float, images: Tensor, targets: Any
    ) -> tuple[Sequence[Tensor] | None, dict[str, float]]:
        network, half, start = learner.network, self._has_bfloat16 and learner.prefers_bfloat16(), self.now()
        network.backbone.progress = progress
        with torch.autocast(self.device.type, torch.bfloat16, enabled=half):
            losses = self.task.losses(network, images, targets, progress)
        if network.architecture.operator:
            losses["orthonormality"] = torch.as_tensor(ORTHONORMALITY * orthonormality(network), device=self.device)
        weighted = torch.stack([self._recipe.loss_weights.get(name, 1) * each for name, each in losses.items()])
        gradients = optimiser.gradients(weighted.sum())
        if len(learner.step_seconds[half]) < _PRECISION_TRIALS:
            learner.step_seconds[half].append(self.now() - start)
        return gradients, dict(zip(losses, weighted.tolist(), strict=True))

    def _set_training(self, network: Network) -> None:
        network.train()
        self._frozen(network).eval()

    def _frozen(self, network: Network) -> nn.Module:
        return nn.ModuleList(network.backbone.intact_start() if self._recipe.frozen_start else [])


def shuffled(samples: Sequence[Sample], batch_size: int, rng: np.random.Generator) -> Iterator[list[Sample]]:
    """Batches without end, epoch after epoch."""
    order = (samples[i] for _ in itertools.count() for i in rng.permutation(len(samples)).tolist())
    while True:
        yield list(itertools.islice(order, batch_size))
