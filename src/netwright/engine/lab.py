"""Turns candidates into graphs, and times and assesses those. It decides and records nothing."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from netwright.core.architecture import Architecture
from netwright.core.images import PADDING, Pixels
from netwright.data.cache import ImageCache
from netwright.data.dataset import Sample
from netwright.deploy.export import export_module, export_onnx, portable, trace_onnx
from netwright.deploy.profile import Profile
from netwright.deploy.timing import Stopwatch
from netwright.engine.clock import Clock
from netwright.engine.workshop import PROXY_BATCHES, Workshop, failing_as
from netwright.nets.network import Network, count_macs, count_params
from netwright.nets.trellis.latency import Times
from netwright.runs.store import INT8
from netwright.runtime.session import Infer, open_graph
from netwright.runtime.tiles import Layout, graph_inputs
from netwright.tasks.assessment import Assessment
from netwright.training.packing import pack

_FINAL_BATCHES = 12  # over which BatchNorm statistics are measured
_FEWEST_INPUTS = 16  # images or tiles, for timing and for any score
# Shares of the budget, at most: to decode validation images, and for one final score or one proxy score.
_DECODING_SHARE, _FINAL_SHARE, _PROXY_SHARE = 0.08, 0.03, 0.004
_WORTH_SCORING = 0.95  # of its original's latency, which an int8 graph must beat


@dataclass(frozen=True)
class Target:
    """Whose latency counts: a runtime's on this machine, or with a profile, another machine's."""

    runtime: str
    threads: int
    profile: Profile | None = None


@dataclass(frozen=True)
class Finished:
    """A model as it would be delivered. Its assessment and latency are those of `graph`."""

    graph: bytes
    weights: bytes
    choice: Any  # of post-processing
    assessment: Assessment
    latency_ms: float
    params: int
    macs: int
    precision: str = "float32"


class Lab:
    def __init__(
        self, workshop: Workshop, cache: ImageCache, validation: Sequence[Sample], target: Target, clock: Clock
    ) -> None:
        self._workshop, self._task, self.cache, self._clock = workshop, workshop.task, cache, clock
        self.validation, self.target = validation, target
        self._typical = sorted(validation, key=lambda sample: math.prod(sample.size))[len(validation) // 2]
        self.stopwatch = Stopwatch()
        self._choices: dict[object, Sequence[Any]] = {}  # of post-processing, for each kind of head

    def affordable_validation(self, architecture: Architecture, latency_ms: float) -> tuple[int, int]:
        """How many images the budget can decode and score with models of about this latency: for final scores, and
        for proxy scores."""
        budget, samples = self._clock.budget, self.validation
        fewest = math.ceil(_FEWEST_INPUTS / self.tiles(architecture))
        affordable, plenty = 1000 * budget / latency_ms, 1
        if architecture.whole:  # an image gives one answer, where it would give many boxes or pixels
            fewest, plenty = 8 * fewest, 10
        most = max(fewest, min(round(_FINAL_SHARE * affordable), plenty * max(300, round(budget))))
        until, count = time.monotonic() + _DECODING_SHARE * budget, 0
        with self._clock.spending("reading"):
            while count < min(most, len(samples)) and (not count or time.monotonic() < until):
                count += len(self.cache.get(samples[count : min(count + fewest, most)]))
        proxy = min(round(_PROXY_SHARE * affordable), plenty * max(40, round(budget / 2.5)))
        return count, min(count, max(fewest, proxy))

    def use_validation(self, final: int, proxy: int) -> None:
        with self._clock.spending("reading"):
            self.validation, self.proxy = self.validation[:final], list(self.validation[:proxy])
            self._workshop.judge, self._final_judge = self._task.judge(self.proxy), self._task.judge(self.validation)

    def tiles(self, architecture: Architecture) -> int:
        """Of a typical validation image."""
        return len(Layout.of(self._typical.size, architecture.size, architecture.tiling).tiles)

    def time(self, architecture: Architecture, *, trained: bool = False, here: bool = False) -> float:
        """Milliseconds for one tile, times their number. An untrained network finds nothing, so its suppression
        takes no time. `here`: on this machine, whatever the target."""
        with failing_as("timing"), self._clock.spending("timing"):
            shop, profile = self._workshop, None if here else self.target.profile
            network = shop.settled(architecture, PROXY_BATCHES) if trained else shop.builder.build(architecture)
            graph = self._export(trace_onnx, network)
            if profile and not trained:
                return profile.predict(graph) * self.tiles(architecture)
            return self._latency(graph, architecture, profile, turns=3)

    def macs(self, architecture: Architecture) -> int:
        with self._clock.spending("timing"):
            return count_macs(self._workshop.builder.build(architecture)) * self.tiles(architecture)

    def operator_times(self, like: Architecture) -> Times:
        """Of a supernet's operators, at the widths of `like`."""

        def time(layer: torch.nn.Module, example: torch.Tensor) -> float:
            infer = self._open(export_module(layer.eval(), example))
            return self.stopwatch.measure_ms([functools.partial(infer, example.numpy())], turns=1)

        with self._clock.spending("timing"):
            return Times.measure(like, time)

    def finish(self, architecture: Architecture, limit_ms: float) -> Finished:
        """With the best post-processing that keeps within the limit, or else the fastest. That depends on the data
        far more than on the network, so the first detector with each kind of head chooses for the others."""
        with failing_as("export"), self._clock.spending("scoring"):
            network = self._workshop.settled(architecture, _FINAL_BATCHES)
            kind = architecture.head.kind, architecture.soft_iou
            if kind not in self._choices or architecture.task != "detect":
                self._choices[kind] = self._workshop.judge.tune(network)
            for choice in self._choices[kind]:
                graph = self._export(export_onnx, network, choice)
                if (
                    latency := self._latency(graph, architecture, self.target.profile, turns=9, joined=True)
                ) <= limit_ms:
                    break
            assessment, macs = self._assess(graph, architecture, choice), count_macs(network) * self.tiles(architecture)
            return Finished(graph, pack(network.state_dict()), choice, assessment, latency, count_params(network), macs)

    def quantise(self, architecture: Architecture, model: Finished) -> tuple[float, Finished | None]:
        """The latency of a model's int8 version, and that version if it is faster. Training images calibrate it."""
        with failing_as("quantising"), self._clock.spending("export"):
            from netwright.deploy.precision import CALIBRATION_INPUTS, to_int8

            samples = self._workshop.trainer.samples
            some = [samples[i] for i in np.random.default_rng(0).permutation(len(samples))[:CALIBRATION_INPUTS]]
            graph = to_int8(model.graph, self._inputs(some, architecture, CALIBRATION_INPUTS))
            latency = self._latency(graph, architecture, self.target.profile, turns=9, joined=True)
            if latency > _WORTH_SCORING * model.latency_ms:
                return latency, None
            assessment = self._assess(graph, architecture, model.choice)
            return latency, replace(model, graph=graph, assessment=assessment, latency_ms=latency, precision=INT8)

    def _export(self, exporter: Callable[..., bytes], network: Network, choice: object = None) -> bytes:
        with self._clock.spending("export"):
            graph = self._task.graph(portable(network), choice)
            return exporter(graph, network.architecture.size, self._task.output_names)

    def _open(self, graph: bytes) -> Infer:
        return open_graph(graph, self.target.threads, self.target.runtime)

    def _assess(self, graph: bytes, architecture: Architecture, choice: object) -> Assessment:
        with self._clock.spending("scoring"):
            return self._final_judge.assess(open_graph(graph, self.target.threads), architecture, choice)

    def _latency(
        self, graph: bytes, architecture: Architecture, profile: Profile | None, turns: int, *, joined: bool = False
    ) -> float:
        """Training, scoring and timing take turns, so nothing of ours shares the cores with this. `joined` includes
        the joining of tiles."""
        with self._clock.spending("timing"):
            infer, measure, tiles = self._open(graph), self.stopwatch.measure_ms, self.tiles(architecture)
            if joined and architecture.tiling:
                layout, stream = self._frames(self._typical, architecture)
                frames = list(stream)
                ms = measure([lambda: self._final_judge.assemble(layout, list(map(infer, frames)))], turns)
            else:
                frames = list(self._inputs(self.validation, architecture, _FEWEST_INPUTS))
                ms = measure([functools.partial(infer, each) for each in frames], turns) * tiles
            if profile is None:
                return ms
            # A profile knows the network alone. What real images add to a blank one is taken to grow in proportion.
            blank = measure([functools.partial(infer, np.full_like(frames[0], PADDING))], turns)
            return profile.predict(graph) * max(tiles, ms / blank if architecture.task == "detect" else 0)

    def _inputs(self, samples: Sequence[Sample], architecture: Architecture, most: int) -> Iterator[Pixels]:
        return itertools.islice((each for sample in samples for each in self._frames(sample, architecture)[1]), most)

    def _frames(self, sample: Sample, architecture: Architecture) -> tuple[Layout, Iterator[Pixels]]:
        return graph_inputs(architecture, Image.fromarray(self.cache.get([sample])[0]), sample.size)
