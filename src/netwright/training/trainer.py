"""The one training loop."""

import functools
import logging
import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from netwright.core.architecture import Architecture
from netwright.core.errors import is_out_of_memory
from netwright.data.augment import NO_FLIPS, Augmenter, Placement
from netwright.data.dataset import Sample
from netwright.data.uploading import upload
from netwright.nets.decoupled import ORTHONORMALITY, DecoupledConv2d, orthonormality
from netwright.nets.folding import folded
from netwright.nets.foundation import TRANSFORMER
from netwright.nets.network import Inputs, Network
from netwright.tasks.base import Task
from netwright.training.device import has_bfloat16, release_memory, using_threads
from netwright.training.distillation import Distiller
from netwright.training.memory import persist
from netwright.training.sampling import Sampler, batches
from netwright.training.schedule import LRSchedule
from netwright.training.sharing import Optimiser, SharedWeights

type Tick = Callable[[], None]  # is called between steps, and may stop the training by raising
_PRECISION_TRIALS = 4  # steps in each precision before a network settles on the faster
_LOG = logging.getLogger(__name__)
_RELEASE_SECONDS = 10
_MOST_BAD_STEPS = 3
_WHOLE_IMAGE_AREA = 1 / 3  # of the largest crop's, since whole images come in larger batches
_FEATURE_BATCH = 12
_FIRST_SCALE = 1024.0  # of a loss in float16. It halves at each overflow.
_SCALE_STEPS = 500  # after which it doubles
_LEAST_BATCH = 2  # down to which a batch is halved while it does not fit in memory


@dataclass(eq=False)
class Learner:
    """A network in training. Its weights are shared; its BatchNorm statistics are its own."""

    network: Network
    weights: SharedWeights
    batch_size: int
    adapter: nn.Module | None = None  # for distillation
    steps: int = 0
    failure: str | None = None
    bad_steps: int = 0  # in a row
    recent: list[tuple[float, dict[str, float]]] = field(default_factory=list)  # rates and losses, not yet logged
    step_seconds: dict[bool, list[float]] = field(default_factory=lambda: {False: [], True: []})  # by use of 16 bits
    loss_scale: float = _FIRST_SCALE  # for float16
    upcoming: Future[_Batch] | None = None  # its next batch, which is made while a GPU works

    @property
    def trained(self) -> nn.Module:
        """The network's parts under their own names, and the adapter."""
        return nn.ModuleDict(dict(self.network.named_children()) | ({"adapter": self.adapter} if self.adapter else {}))

    def prefers_half(self) -> bool:
        plain, half = self.step_seconds[False], self.step_seconds[True]
        return len(half) < len(plain) if len(half) < _PRECISION_TRIALS else min(half) < min(plain)


class _Batch(NamedTuple):
    samples: Sequence[Sample]
    images: Tensor
    targets: Any
    cuts: Sequence[tuple[Sample, Placement]]


class Trainer:
    def __init__(self, task: Task, device: torch.device, seed: int, now: Callable[[], float]) -> None:
        """`now` gives the seconds that schedules are in."""
        self.task, self.device, self.seed, self.now = task, device, seed, now
        self.samples, self._recipe = task.dataset.split("train"), task.recipe
        self.half = torch.bfloat16 if has_bfloat16(device) else None if device.type == "cpu" else torch.float16
        self.repeatable = False  # whether to do without all that depends on timing
        self._loader: ThreadPoolExecutor | None = None
        self.flips, self.steps, self._next_release = NO_FLIPS, 0, 0.0
        self.distiller: Distiller | None = None
        self.taught: Sequence[Sample] = ()  # with a model's labels
        self.reshuffle()

    def reshuffle(self, *salt: int) -> None:
        """Keeps a resumed run, or one of several workers, from repeating batches."""
        self._rng = np.random.default_rng([self.seed, *salt])
        self._sampler = Sampler(self.task, self.taught, self._rng)

    def learn_from(self, taught: Sequence[Sample]) -> None:
        """Train on these too, in place of any given before."""
        self.taught, self._sampler = taught, Sampler(self.task, taught, self._rng)

    def cache_features(self, network: Network, until: float, tick: Tick) -> None:
        """Of as many training images as there is time for, up to `until`."""
        features, order = self.task.features, np.random.default_rng(self.seed).permutation(len(self.samples)).tolist()
        for some in batches((self.samples[i] for i in order), _FEATURE_BATCH):
            try:
                with self._autocast(self.half is not None):
                    persist(network, functools.partial(features.get, network, some))
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                until = -math.inf
            tick()
            if self.now() > until:
                features.full = True
                return

    def _autocast(self, half: bool) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, self.half) if half else nullcontext()

    def augmenter(self, rng: np.random.Generator) -> Augmenter:
        return Augmenter(rng, self._recipe, self.flips, self.device)

    def steps_in(self, epochs: int, architecture: Architecture) -> int:
        return math.ceil(epochs * len(self.samples) / self._batch_size(architecture))

    def _batch_size(self, architecture: Architecture) -> int:
        """Large crops come in smaller batches, which bounds the memory of a step."""
        most = self._recipe.most_crop**2 * (_WHOLE_IMAGE_AREA if architecture.image_level else 1)
        cheap = architecture.image_level and self.task.is_cached(architecture)
        share = 1 if cheap else min(1, most / math.prod(self.task.crop(architecture)))
        return max(_LEAST_BATCH, round(share * self._recipe.batch_size))

    def register(self, network: Network, weights: SharedWeights) -> Learner:
        """Take a newly built network. It inherits whatever `weights` already holds."""
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._frozen(network).requires_grad_(False)
        learner = Learner(network, weights, self._batch_size(network.architecture))
        if self.distiller and not network.architecture.foundation:
            learner.adapter = self.distiller.adapter(network).to(self.device)
        weights.adopt(learner.trained)
        return learner

    def train(self, shares: Mapping[Learner, float], schedule: LRSchedule, until: float, tick: Tick) -> None:
        """Take steps on the learners in turn, in proportion to `shares`, until `until` or the schedule's last step.

        Small layers keep several cores busy badly. So on a CPU, two training threads take steps at once, each on half
        of the cores, and a gradient may be one update old. Everything but the passes through the network holds a lock.
        """
        optimisers = {each: each.weights.optimiser(each.trained, self._recipe) for each in shares}
        taken, first, lock, done = dict.fromkeys(shares, 0), self.steps, threading.Lock(), threading.Event()
        cores, threads = torch.get_num_threads(), self._training_threads(shares)

        def take_steps(tick: Tick) -> None:
            with using_threads(cores // threads), lock:
                try:
                    while (able := [each for each in shares if not each.failure]) and not done.is_set():
                        now, count = self.now(), self.steps - first
                        if now >= until or schedule.taken + count >= min(schedule.steps, schedule.pause):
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
            if self.device.type != "cpu":
                stack.callback(self._stop_loading, shares)
                self._loader = stack.enter_context(ThreadPoolExecutor(1))
            pool = stack.enter_context(ThreadPoolExecutor(threads))
            others = [pool.submit(take_steps, lambda: None) for _ in range(threads - 1)]
            take_steps(tick)
            for other in others:
                other.result()
        release_memory()

    def _stop_loading(self, learners: Iterable[Learner]) -> None:
        self._loader = None
        for learner in learners:
            learner.upcoming = None

    @torch.no_grad()
    def recalibrate_batch_norm(self, learner: Learner, most: int, seconds: float = math.inf) -> Network:
        """The learner's network, ready to predict: averaged weights, with BatchNorm statistics measured for them
        over `most` batches, or as many as fit in `seconds`."""
        until = self.now() + seconds
        network = learner.network
        learner.weights.bind(network, averaged=True)
        network.backbone.progress = 0
        self._set_training(network)
        kinds = nn.BatchNorm2d, DecoupledConv2d
        norms = [module for module in network.modules() if isinstance(module, kinds) and module.training]
        for norm in norms:
            norm.reset_running_stats()
        forward = network.fork if set(norms).isdisjoint(network.head.modules()) else network
        rng = np.random.default_rng(self.seed)  # the same images for every candidate, or chance would rank them
        sampler = Sampler(self.task, (), rng, echo=False)
        for count in range(1, 1 + most * bool(norms)):
            for norm in norms:
                norm.momentum = 1 / count
            size = max(_LEAST_BATCH, round(learner.batch_size * network.batch_share))
            forward(self._inputs(network, self._batch(network.architecture, size, sampler, rng)))
            if self.now() > until:
                break
        return network.eval()

    def _training_threads(self, learners: Iterable[Learner]) -> int:
        """Decoupled layers and some losses change their own tensors in a forward pass, so they must take turns."""
        alone = self.task.dataset.spec.stateful_loss or any(each.network.architecture.operator for each in learners)
        return 1 if alone or self.repeatable or self.device.type != "cpu" or torch.get_num_threads() % 2 else 2

    def step(self, learner: Learner, optimiser: Optimiser, rate: float, progress: float, lock: threading.Lock) -> None:
        try:
            batch = self._next_batch(learner)
            lock.release()
            try:
                gradients, losses = self._gradients(learner, optimiser, progress, batch)
                directions = optimiser.directions(gradients) if gradients else []
            finally:
                lock.acquire()
            if gradients:
                optimiser.update(gradients, rate, directions)
        except (RuntimeError, MemoryError) as error:
            self.steps -= 1  # it was counted as it began, for the other thread's sake
            if is_out_of_memory(error) and learner.batch_size > _LEAST_BATCH:
                learner.batch_size, learner.upcoming = max(_LEAST_BATCH, learner.batch_size // 2), None
            else:
                _LOG.warning("training failed", exc_info=True)
                learner.failure = f"training failed: {type(error).__name__}: {error}"
            return
        learner.steps += 1
        learner.bad_steps = 0 if gradients else learner.bad_steps + 1
        if gradients:
            learner.recent.append((rate, losses))
        elif learner.bad_steps >= _MOST_BAD_STEPS:
            learner.failure = f"training diverged: {_MOST_BAD_STEPS} gradients in a row were not finite"

    def _next_batch(self, learner: Learner) -> _Batch:
        make = functools.partial(
            self._batch, learner.network.architecture, learner.batch_size, self._sampler, self._rng
        )
        if self._loader is None:
            return make()
        ready, learner.upcoming = learner.upcoming or self._loader.submit(make), self._loader.submit(make)
        return ready.result()

    def _batch(self, architecture: Architecture, size: int, sampler: Sampler, rng: np.random.Generator) -> _Batch:
        samples, augmenter = sampler.draw(architecture, size), self.augmenter(rng)
        return _Batch(samples, *self.task.batch(samples, architecture, augmenter), augmenter.cuts)

    def _inputs(self, network: Network, batch: _Batch) -> Inputs:
        if not self.task.is_cached(network.architecture):
            return batch.images
        if network.architecture.image_level:
            return self.task.features.whole_maps(network, batch.samples)
        return self.task.features.crop_maps(network, batch.images, batch.cuts)

    def _losses(self, learner: Learner, batch: _Batch, progress: float) -> dict[str, Tensor]:
        network = learner.network
        if not (self.distiller and learner.adapter):
            return self.task.losses(network, self._inputs(network, batch), batch.targets, progress)
        maps = network.backbone(batch.images)
        distance = self._recipe.distillation * self.distiller.loss(learner.adapter, maps, batch.samples)
        return self.task.losses(network, maps, batch.targets, progress) | {"distillation": distance}

    def _gradients(
        self, learner: Learner, optimiser: Optimiser, progress: float, batch: _Batch
    ) -> tuple[Sequence[Tensor] | None, dict[str, float]]:
        network, half, start = learner.network, self._in_half(learner), self.now()
        network.backbone.progress = progress
        with self._autocast(half):
            losses = self._losses(learner, batch, progress)
        if network.architecture.operator:
            losses["orthonormality"] = upload(torch.as_tensor(ORTHONORMALITY * orthonormality(network)), self.device)
        weighted = torch.stack([self._recipe.loss_weights.get(name, 1) * each for name, each in losses.items()])
        scaled = half and self.half == torch.float16
        gradients = optimiser.gradients(weighted.sum(), learner.loss_scale if scaled else 1)
        size = nn.utils.get_total_norm(gradients)
        size, *values = torch.cat([size[None], weighted.detach()]).tolist()  # a step's one wait for the device
        if len(learner.step_seconds[half]) < _PRECISION_TRIALS:
            learner.step_seconds[half].append(self.now() - start)
        finite = math.isfinite(size)
        if scaled and finite and not (learner.steps + 1) % _SCALE_STEPS:
            learner.loss_scale *= 2
        elif scaled and not finite and learner.loss_scale > 1:
            learner.loss_scale, learner.bad_steps = learner.loss_scale / 2, 0
        return gradients if finite else None, dict(zip(losses, values, strict=True))

    def _in_half(self, learner: Learner) -> bool:
        return bool(self.half) and (self.device.type != "cpu" if self.repeatable else learner.prefers_half())

    def _set_training(self, network: Network) -> None:
        network.train()
        self._frozen(network).eval()

    def _frozen(self, network: Network) -> nn.Module:
        frozen = nn.ModuleList(network.backbone.intact_start() if self._recipe.frozen_start else [])
        if network.architecture.foundation and not self._recipe.foundation_rate:
            frozen.append(network.get_submodule(TRANSFORMER))
        return frozen
