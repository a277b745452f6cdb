"""Does the work on candidates. It takes and returns plain values, and decides and records nothing."""

import copy
import functools
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import safetensors.torch
import torch
from PIL import Image

from netwright.core.architecture import Architecture
from netwright.core.errors import NetwrightError
from netwright.core.images import Pixels
from netwright.data.augment import Flips
from netwright.data.cache import ImageCache
from netwright.data.dataset import Sample
from netwright.deploy.export import export_module, export_onnx
from netwright.deploy.timing import Stopwatch
from netwright.engine.clock import Clock
from netwright.nets.network import Builder, Network, count_macs, count_params
from netwright.nets.remap import remap
from netwright.nets.standardising import fold_standardisation
from netwright.nets.trellis.latency import Times
from netwright.runtime.card import Matching, Thresholds
from netwright.runtime.session import INPUT, open_session
from netwright.runtime.tiles import Layout
from netwright.spaces.auto_deeplab import Relaxation
from netwright.tasks.base import Infer, Task
from netwright.training.bilevel import Bilevel
from netwright.training.sharing import SharedWeights
from netwright.training.trainer import Learner, Schedule, Trainer

_PROXY_BATCHES, _FINAL_BATCHES = 4, 12  # over which BatchNorm statistics are measured
_FEWEST_INPUTS = 16  # images or tiles, for timing and for any score
# Shares of the budget, at most: to decode validation images, and for one final score, proxy score or BatchNorm pass.
_DECODING_SHARE, _FINAL_SHARE, _PROXY_SHARE, _SETTLING_SHARE = 0.08, 0.03, 0.004, 0.01


class CandidateError(NetwrightError):
    """One candidate cannot go on. The search can."""


@dataclass(frozen=True)
class Finished:
    """A model as it would be delivered. Its score and latency are those of `graph`."""

    graph: bytes
    weights: bytes
    score: float
    thresholds: Thresholds | Matching | None
    latency_ms: float
    params: int
    macs: int


class Lab:
    def __init__(
        self,
        *,
        task: Task,
        builder: Builder,
        trainer: Trainer,
        cache: ImageCache,
        validation: Sequence[Sample],
        timing_threads: int,
        clock: Clock,
    ) -> None:
        self._task, self._builder, self._trainer, self._cache, self._clock = task, builder, trainer, cache, clock
        self.validation, self.timing_threads = validation, timing_threads
        self._typical = sorted(validation, key=lambda sample: math.prod(sample.size))[len(validation) // 2]
        self._weights: dict[str, SharedWeights] = defaultdict(SharedWeights)
        self._own_weights: dict[Architecture, SharedWeights] = {}  # of those that do not use their family's
        self._checkpoints: dict[Architecture, dict[str, torch.Tensor]] = {}
        self._learners: dict[Architecture, Learner] = {}
        self.flips = Flips()
        self.stopwatch = Stopwatch()

    def choose_validation(self, architecture: Architecture, latency_ms: float) -> None:
        """Keep as many validation images as the budget can decode and score with models of about this latency."""
        budget, samples = self._clock.budget, self.validation
        fewest = math.ceil(_FEWEST_INPUTS / self.tiles(architecture))
        affordable, plenty = 1000 * budget / latency_ms, 1
        if architecture.whole:  # an image gives one answer, where it would give many boxes or pixels
            fewest, plenty = 8 * fewest, 10
        most = max(fewest, min(round(_FINAL_SHARE * affordable), plenty * max(300, round(budget))))
        until, count = time.monotonic() + _DECODING_SHARE * budget, 0
        with self._clock.spending("reading"):
            while count < min(most, len(samples)) and (not count or time.monotonic() < until):
                count += len(self._cache.get(samples[count : min(count + fewest, most)]))
            self.validation = samples[:count]
            self.proxy_images = min(
                count, max(fewest, min(round(_PROXY_SHARE * affordable), plenty * max(40, round(budget / 2.5))))
            )
            self._proxy_judge = self._task.judge(samples[: self.proxy_images])
            self._final_judge = self._task.judge(self.validation)

    def tiles(self, architecture: Architecture) -> int:
        """Of a typical validation image."""
        return len(Layout.of(self._typical.size, architecture.size, architecture.tiling).tiles)

    def time(self, architecture: Architecture, *, trained: bool = False) -> float:
        """Milliseconds in ONNX Runtime, for one tile times their number. An untrained network finds nothing, so its
        suppression takes no time."""
        with _failing_as("timing"):
            with self._clock.spending("timing"):
                network = self._settled(architecture, _PROXY_BATCHES) if trained else self._builder.build(architecture)
            return self._measure(self._export(network, None)[1], architecture, turns=3)

    def macs(self, architecture: Architecture) -> int:
        with self._clock.spending("timing"):
            return count_macs(self._builder.build(architecture)) * self.tiles(architecture)

    def bilevel(self, relaxation: Relaxation, like: Architecture) -> Bilevel:
        """A supernet ready to train, with the times of its operators at the widths of `like`."""

        def time(layer: torch.nn.Module, example: torch.Tensor) -> float:
            session, feed = open_session(export_module(layer.eval(), example), self.timing_threads), example.numpy()
            return self.stopwatch.measure_ms([lambda: session.run(None, {INPUT: feed})], turns=1)

        with self._clock.spending("timing"):
            times, trainer = Times.measure(like, time), self._trainer
        with self._clock.spending("training"):
            return Bilevel(
                self._task, trainer.samples, self._builder.classes, relaxation, times, trainer.device, trainer.seed
            )

    def checkpoint(self, architectures: Sequence[Architecture]) -> None:
        """Keep these candidates' weights as they are now, in place of any kept before."""
        with self._clock.spending("scoring"):
            self._checkpoints = {each: _tensors(self._settled(each, _PROXY_BATCHES)) for each in architectures}

    def isolate(self, architecture: Architecture, origin: Architecture | None) -> None:
        """Give a candidate weights of its own: new ones, or the checkpoint of `origin` remapped."""
        with self._clock.spending("training"):
            network, steps = self._builder.build(architecture), self.steps(architecture)
            if origin:
                remap(network, self._checkpoints[origin])
            self._own_weights[architecture] = weights = SharedWeights()
            self._learners[architecture] = self._trainer.enrol(network, weights)
            self._learners[architecture].steps = steps

    def attach(self, architecture: Architecture, parent: Architecture | None) -> None:
        """Have a candidate share its parent's weights, unless it is training already."""
        if parent in self._own_weights and architecture not in self._learners:
            self._own_weights[architecture] = self._own_weights[parent]

    def train(
        self, shares: Mapping[Architecture, float], schedule: Schedule, until: float, tick: Callable[[], None]
    ) -> None:
        with self._clock.spending("training"):
            learners = {self._learner(architecture): share for architecture, share in shares.items()}
            self._trainer.train(learners, schedule, until, self.flips, tick)

    def score(self, architecture: Architecture, mirrors: Sequence[Flips] = (Flips(),)) -> list[float]:
        """Proxy scores: those of the shared weights so far, on part of the validation images, mirrored each way."""
        with _failing_as("scoring"), self._clock.spending("scoring"):
            return self._proxy_judge.score(self._settled(architecture, _PROXY_BATCHES), mirrors)

    def finish(self, architecture: Architecture, limit_ms: float) -> Finished:
        """With the best post-processing that keeps within the limit, or else the fastest."""
        with _failing_as("export"):
            with self._clock.spending("scoring"):
                network = self._settled(architecture, _FINAL_BATCHES)
                choices = self._proxy_judge.tune(network)
            for choice in choices:
                graph, infer = self._export(network, choice)
                latency = (
                    self._measure_whole(infer, architecture)
                    if architecture.tiling
                    else self._measure(infer, architecture, turns=9)
                )
                if latency <= limit_ms:
                    break
            with self._clock.spending("scoring"):
                score, thresholds = self._final_judge.calibrate(infer, architecture, choice)
            with self._clock.spending("export"):
                weights, macs = (
                    safetensors.torch.save(_tensors(network)),
                    count_macs(network) * self.tiles(architecture),
                )
                return Finished(graph, weights, score, thresholds, latency, count_params(network), macs)

    def reported(self, merit: float) -> float:
        return self._task.reported(merit)

    @property
    def total_steps(self) -> int:
        return self._trainer.steps

    def steps(self, architecture: Architecture) -> int:
        return self._learners[architecture].steps if architecture in self._learners else 0

    def steps_in(self, epochs: int) -> int:
        return self._trainer.steps_in(epochs)

    def release(self, architecture: Architecture) -> None:
        """Forget a candidate. What it learned stays in the weights that it shared."""
        self._own_weights.pop(architecture, None)
        self._learners.pop(architecture, None)

    def _learner(self, architecture: Architecture) -> Learner:
        if architecture not in self._learners:
            weights = self._own_weights.get(architecture) or self._weights[architecture.lineage]
            self._learners[architecture] = self._trainer.enrol(self._builder.build(architecture), weights)
        return self._learners[architecture]

    def _settled(self, architecture: Architecture, batches: int) -> Network:
        learner = self._learner(architecture)
        if learner.failure:
            raise CandidateError(learner.failure)
        return self._trainer.settle(learner, batches, self.flips, _SETTLING_SHARE * self._clock.budget)

    def _export(self, network: Network, choice: object) -> tuple[bytes, Infer]:
        with self._clock.spending("export"):
            portable = copy.deepcopy(network).to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
            fold_standardisation(portable)
            graph = export_onnx(self._task.graph(portable, choice), network.architecture.size, self._task.output_names)
            session = open_session(graph, self.timing_threads)
            return graph, lambda images: session.run(None, {INPUT: images})

    def _measure(self, infer: Infer, architecture: Architecture, turns: int) -> float:
        """Training, scoring and timing take turns in one thread, so nothing of ours shares the cores with this."""
        with self._clock.spending("timing"):
            frames = (pixels for sample in self.validation for pixels in self._frames(sample, architecture)[1])
            calls = [functools.partial(infer, pixels) for pixels in itertools.islice(frames, _FEWEST_INPUTS)]
            return self.stopwatch.measure_ms(calls, turns) * self.tiles(architecture)

    def _measure_whole(self, infer: Infer, architecture: Architecture) -> float:
        with self._clock.spending("timing"):
            layout, stream = self._frames(self._typical, architecture)
            frames = list(stream)
            return self.stopwatch.measure_ms([lambda: self._final_judge.assemble(layout, list(map(infer, frames)))], 9)

    def _frames(self, sample: Sample, architecture: Architecture) -> tuple[Layout, Iterator[Pixels]]:
        layout, image = (
            Layout.of(sample.size, architecture.size, architecture.tiling),
            Image.fromarray(self._cache.get([sample])[0]),
        )
        return layout, (layout.pixels(image, tile)[None] for tile in layout.tiles)


def _tensors(network: Network) -> dict[str, torch.Tensor]:
    return {
        name: each.cpu().clone(memory_format=torch.contiguous_format) for name, each in network.state_dict().items()
    }


@contextmanager
def _failing_as(activity: str) -> Iterator[None]:
    try:
        yield
    except (NetwrightError, OSError):
        raise
    except Exception as error:  # ONNX Runtime's errors have no narrower base
        raise CandidateError(f"{activity} failed: {type(error).__name__}: {error}") from error
