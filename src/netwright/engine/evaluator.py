"""Turns candidates into graphs, and times and assesses those. It decides and records nothing."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from netwright.core.architecture import Architecture
from netwright.core.images import PADDING, Pixels
from netwright.data.augment import Flips
from netwright.data.dataset import Sample
from netwright.deploy.conversion import open_in
from netwright.deploy.export import export_module, export_onnx, portable, trace_onnx
from netwright.deploy.profile import Profile
from netwright.deploy.timing import LatencyMeter, describe_machine
from netwright.engine.failures import failing_as
from netwright.engine.latency_limit import LatencyLimit
from netwright.engine.weight_store import WeightStore
from netwright.nets.network import Network, count_macs, count_params
from netwright.nets.trellis.latency import Times
from netwright.runs.store import INT8
from netwright.runtime.card import Latency
from netwright.runtime.session import ONNX_RUNTIMES, Infer, open_graph
from netwright.runtime.tiles import Layout, graph_inputs
from netwright.tasks.assessment import Assessment
from netwright.tasks.base import Labeller
from netwright.tasks.mirroring import safe_flips, with_every_class
from netwright.training.memory import persist
from netwright.training.packing import pack

FEWEST_INPUTS = 16  # images or tiles, for timing and for any score
_WORTH_SCORING = 0.95  # of its original's latency, which an int8 graph must beat


@dataclass(frozen=True)
class LatencyTarget:
    """Whose latency counts: a runtime's on this machine, or with a profile, another machine's."""

    runtime: str
    threads: int
    profile: Profile | None = None

    @property
    def machine(self) -> Latency:
        return self.profile.machine if self.profile else describe_machine(self.runtime, self.threads)


@dataclass(frozen=True)
class ExportedModel:
    """A model as it would be published. Its assessment and latency are those of `graph`."""

    graph: bytes
    weights: bytes
    choice: Any  # of post-processing
    assessment: Assessment
    latency_ms: float
    params: int
    macs: int
    precision: str = "float32"
    training_fitness: float | None = None  # on as many training images as a proxy score takes


class Evaluator:
    def __init__(
        self, weights: WeightStore, validation: Sequence[Sample], target: LatencyTarget, limit: LatencyLimit
    ) -> None:
        self._weights, self._task, self._budget, self._policy = weights, weights.task, weights.budget, weights.policy
        self.validation, self.target, self.limit, self.cache = validation, target, limit, weights.task.cache
        self._typical = sorted(validation, key=lambda sample: math.prod(sample.size))[len(validation) // 2]
        self.meter, self.timing_seconds = LatencyMeter(), 0.0  # what the latest timing took
        self._exports = 0
        self._choices: dict[object, Sequence[Any]] = {}  # of post-processing, for each kind of head

    def use_validation(self, final: int, proxy: int) -> None:
        """How many images give the final scores, and how many the proxy scores."""
        with self._budget.spending("reading"):
            self.validation, self.proxy = self.validation[:final], list(self.validation[:proxy])
            self.proxy_validator, self._final_validator = map(self._task.validator, (self.proxy, self.validation))

    def safe_flips(self, architecture: Architecture) -> Flips | None:
        training = self._weights.trainer.samples
        samples = with_every_class(self.proxy, training) if self._task.dataset.spec.has_classes else self.proxy
        validator = self._task.validator(samples)
        classes = np.unique(np.concatenate([each.labels for each in training]))

        def test(network: Network) -> Flips | None:
            respond = functools.partial(validator.respond, network)
            return safe_flips(respond, classes.tolist(), self._policy.flip_tolerance, whole=architecture.image_level)

        return self._weights.scored(architecture, test)

    def labeller(self, architecture: Architecture) -> tuple[float, Labeller]:
        """A candidate's proxy fitness, and a copy of it as it is now that labels images."""

        def copied(network: Network) -> tuple[float, Labeller]:
            fitness, label = self.proxy_validator.labeller(own := copy.deepcopy(network))
            return fitness, lambda samples: persist(own, lambda: label(samples))

        return self._weights.scored(architecture, copied)

    def tiles(self, architecture: Architecture) -> int:
        """Of a typical validation image."""
        return len(Layout.of(self._typical.size, architecture.size, architecture.tiling).tiles)

    def measure_latency(self, architecture: Architecture, *, trained: bool = False, here: bool = False) -> float:
        """Milliseconds for one tile, times their number. An untrained network finds nothing, so its suppression
        takes no time. `here`: on this machine, whatever the target."""
        with failing_as("timing"), self._budget.spending("timing"):
            weights, profile, start = self._weights, None if here else self.target.profile, self._budget.now()
            network = weights.recalibrated(architecture) if trained else weights.builder.build(architecture)
            graph = self._to_onnx(trace_onnx, network)
            if profile and not trained:
                latency = profile.predict(graph) * self.tiles(architecture)
            else:
                latency = self._latency(graph, architecture, profile, turns=3)
            self.timing_seconds = self._budget.now() - start
            return latency

    def macs(self, architecture: Architecture) -> int:
        with self._budget.spending("timing"):
            return count_macs(self._weights.builder.build(architecture)) * self.tiles(architecture)

    def operator_times(self, like: Architecture) -> Times:
        """Of a supernet's operators, at the widths of `like`."""

        def time(layer: torch.nn.Module, example: torch.Tensor) -> float:
            runtime = self.target.runtime if self.target.runtime in ONNX_RUNTIMES else "onnxruntime"
            infer = open_graph(export_module(layer.eval(), example), self.target.threads, runtime)
            return self.meter.measure_ms([functools.partial(infer, example.numpy())], turns=1)

        with self._budget.spending("timing"):
            return Times.measure(like, time)

    def export(self, architecture: Architecture) -> ExportedModel:
        """With the best post-processing that keeps within the limit, or else the fastest. That depends on the data
        far more than on the network, so the first detector with each kind of head chooses for the others."""
        with failing_as("export"), self._budget.spending("scoring"):
            network = self._weights.recalibrated(architecture, final=True)
            kind = architecture.head.kind, architecture.soft_iou
            if kind not in self._choices or architecture.spec.labels != "boxes":
                self._choices[kind] = persist(network, lambda: self.proxy_validator.tune(network))
            for choice in self._choices[kind]:
                graph = persist(network, functools.partial(self._to_onnx, export_onnx, network, choice))
                latency = self._latency(graph, architecture, self.target.profile, turns=9, joined=True)
                if latency <= self.limit.ms:
                    break
            assessment, macs = self._assess(graph, architecture, choice), count_macs(network) * self.tiles(architecture)
            weights, fitness = pack(network.state_dict()), self._training_fitness(network)
            return ExportedModel(
                graph, weights, choice, assessment, latency, count_params(network), macs, training_fitness=fitness
            )

    def _training_fitness(self, network: Network) -> float | None:
        """Of the first model alone, which is the best. It tells how much of what is lost is lost to overfitting."""
        self._exports += 1
        if self._exports > 1 or network.architecture.foundation or self._task.dataset.spec.open_set:
            return None
        samples = self._weights.trainer.samples
        some = [samples[i] for i in np.random.default_rng(0).permutation(len(samples))[: len(self.proxy)]]
        if not any(each.objects for each in some):
            return None
        return persist(network, lambda: self._task.validator(some).score(network))

    def quantise(self, architecture: Architecture, model: ExportedModel) -> tuple[float, ExportedModel | None]:
        """The latency of a model's int8 version, and that version if it is faster. Training images calibrate it."""
        with failing_as("quantising"), self._budget.spending("export"):
            from netwright.deploy.precision import CALIBRATION_INPUTS, to_int8

            samples = self._weights.trainer.samples
            some = [samples[i] for i in np.random.default_rng(0).permutation(len(samples))[:CALIBRATION_INPUTS]]
            graph = to_int8(model.graph, self._inputs(some, architecture, CALIBRATION_INPUTS))
            latency = self._latency(graph, architecture, self.target.profile, turns=9, joined=True)
            if latency > _WORTH_SCORING * model.latency_ms:
                return latency, None
            assessment = self._assess(graph, architecture, model.choice)
            return latency, replace(model, graph=graph, assessment=assessment, latency_ms=latency, precision=INT8)

    def _to_onnx(self, exporter: Callable[..., bytes], network: Network, choice: object = None) -> bytes:
        with self._budget.spending("export"):
            graph = self._task.graph(portable(network), choice)
            return exporter(graph, network.architecture.size, network.architecture.spec.outputs)

    def _open(self, graph: bytes) -> Infer:
        return open_in(graph, self.target.threads, self.target.runtime)

    def _assess(self, graph: bytes, architecture: Architecture, choice: object) -> Assessment:
        with self._budget.spending("scoring"):
            return self._final_validator.assess(open_graph(graph, self.target.threads), architecture, choice)

    def _latency(
        self, graph: bytes, architecture: Architecture, profile: Profile | None, turns: int, *, joined: bool = False
    ) -> float:
        """Training, scoring and timing take turns, so nothing of ours shares the cores with this. `joined` includes
        the joining of tiles."""
        with self._budget.spending("timing"):
            infer, measure, tiles = self._open(graph), self.meter.measure_ms, self.tiles(architecture)
            if joined and architecture.tiling:
                layout, stream = self._frames(self._typical, architecture)
                frames = list(stream)
                ms = measure([lambda: self._final_validator.assemble(layout, list(map(infer, frames)))], turns)
            else:
                frames = list(self._inputs(self.validation, architecture, FEWEST_INPUTS))
                ms = measure([functools.partial(infer, each) for each in frames], turns) * tiles
            if profile is None:
                return ms
            # A profile knows the network alone. What real images add to a blank one is taken to grow in proportion.
            blank = measure([functools.partial(infer, np.full_like(frames[0], PADDING))], turns)
            return profile.predict(graph) * max(tiles, ms / blank if architecture.spec.labels == "boxes" else 0)

    def _inputs(self, samples: Sequence[Sample], architecture: Architecture, most: int) -> Iterator[Pixels]:
        return itertools.islice((each for sample in samples for each in self._frames(sample, architecture)[1]), most)

    def _frames(self, sample: Sample, architecture: Architecture) -> tuple[Layout, Iterator[Pixels]]:
        return graph_inputs(architecture, Image.fromarray(self.cache.get([sample])[0]), sample.size)
