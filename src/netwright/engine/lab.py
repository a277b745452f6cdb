"""Does the work on candidates. It takes and returns plain values, and decides and records nothing."""

import copy
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from numpy.typing import NDArray
from onnxruntime import InferenceSession
from PIL import Image

from netwright.core.architecture import Architecture
from netwright.core.errors import NetwrightError
from netwright.core.images import Pixels, letterbox
from netwright.data.augment import Flips
from netwright.data.cache import ImageCache
from netwright.data.dataset import Sample
from netwright.deploy.export import export_onnx
from netwright.deploy.timing import Stopwatch
from netwright.engine.clock import Clock
from netwright.nets.network import Builder, Network, count_macs, count_params
from netwright.runtime.card import Thresholds
from netwright.runtime.session import INPUT, open_session
from netwright.tasks.base import Task
from netwright.training.sharing import SharedWeights
from netwright.training.trainer import Learner, Schedule, Trainer

_PROXY_BATCHES, _FINAL_BATCHES = 4, 12  # over which BatchNorm statistics are measured
_SCORING_PIXELS = 400_000  # in one batch, so that it stays in a CPU's cache
_FEWEST_IMAGES = 16  # for timing and for any score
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
    thresholds: Thresholds | None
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
        self._weights: dict[str, SharedWeights] = defaultdict(SharedWeights)
        self._learners: dict[Architecture, Learner] = {}
        self.flips = Flips()
        self.stopwatch = Stopwatch()

    def choose_validation(self, latency_ms: float) -> None:
        """Keep as many validation images as the budget can decode and score with models of about this latency."""
        budget, samples = self._clock.budget, self.validation
        affordable = 1000 * budget / latency_ms
        most = max(_FEWEST_IMAGES, min(round(_FINAL_SHARE * affordable), max(300, round(budget))))
        until, count = time.monotonic() + _DECODING_SHARE * budget, 0
        with self._clock.spending("reading"):
            while count < min(most, len(samples)) and (not count or time.monotonic() < until):
                count += len(self._cache.get(samples[count : min(count + _FEWEST_IMAGES, most)]))
            self.validation = samples[:count]
            self.proxy_images = min(
                count, max(_FEWEST_IMAGES, min(round(_PROXY_SHARE * affordable), max(40, round(budget / 2.5))))
            )
            self._proxy_judge = self._task.judge(samples[: self.proxy_images])
            self._final_judge = self._task.judge(self.validation)

    def time(self, architecture: Architecture, *, trained: bool = False) -> float:
        """Milliseconds in ONNX Runtime. An untrained network finds nothing, so its suppression takes no time."""
        with _failing_as("timing"):
            with self._clock.spending("timing"):
                network = self._settled(architecture, _PROXY_BATCHES) if trained else self._builder.build(architecture)
            _, session = self._export(network)
            return self._measure(session, architecture, turns=3)

    def train(
        self, shares: Mapping[Architecture, float], schedule: Schedule, until: float, tick: Callable[[], None]
    ) -> None:
        with self._clock.spending("training"):
            learners = {self._learner(architecture): share for architecture, share in shares.items()}
            self._trainer.train(learners, schedule, until, self.flips, tick)

    def score(self, architecture: Architecture, mirrors: Sequence[Flips] = (Flips(),)) -> list[float]:
        """Proxy scores: those of the shared weights so far, on part of the validation images, mirrored each way."""
        with _failing_as("scoring"), self._clock.spending("scoring"), torch.no_grad():
            network = self._settled(architecture, _PROXY_BATCHES)
            graph, device = self._task.graph(network), next(network.parameters()).device

            def infer(images: Pixels) -> list[NDArray[Any]]:
                return [output.cpu().numpy() for output in graph(torch.from_numpy(images).to(device))]

            width, height = architecture.size
            batch = max(1, _SCORING_PIXELS // (width * height)) * (16 if device.type == "cuda" else 1)
            return [self._proxy_judge.score(infer, architecture.size, batch, flips) for flips in mirrors]

    def finish(self, architecture: Architecture) -> Finished:
        with _failing_as("export"):
            with self._clock.spending("scoring"):
                network = self._settled(architecture, _FINAL_BATCHES)
            graph, session = self._export(network)
            with self._clock.spending("scoring"):
                score, thresholds = self._final_judge.calibrate(
                    lambda images: session.run(None, {INPUT: images}), architecture.size
                )
            latency = self._measure(session, architecture, turns=9)
            with self._clock.spending("export"):
                tensors = {
                    name: value.cpu().clone(memory_format=torch.contiguous_format)
                    for name, value in network.state_dict().items()
                }
                return Finished(
                    graph,
                    safetensors.torch.save(tensors),
                    score,
                    thresholds,
                    latency,
                    count_params(network),
                    count_macs(network),
                )

    @property
    def total_steps(self) -> int:
        return self._trainer.steps

    def steps(self, architecture: Architecture) -> int:
        return self._learners[architecture].steps if architecture in self._learners else 0

    def release(self, architecture: Architecture) -> None:
        """Forget a candidate. What it learned stays in the shared weights."""
        self._learners.pop(architecture, None)

    def _learner(self, architecture: Architecture) -> Learner:
        if architecture not in self._learners:
            weights = self._weights[architecture.backbone.family]
            self._learners[architecture] = self._trainer.enrol(self._builder.build(architecture), weights)
        return self._learners[architecture]

    def _settled(self, architecture: Architecture, batches: int) -> Network:
        learner = self._learner(architecture)
        if learner.failure:
            raise CandidateError(learner.failure)
        return self._trainer.settle(learner, batches, self.flips, _SETTLING_SHARE * self._clock.budget)

    def _export(self, network: Network) -> tuple[bytes, InferenceSession]:
        with self._clock.spending("export"):
            portable = copy.deepcopy(network).to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
            graph = export_onnx(self._task.graph(portable), network.architecture.size, self._task.output_names)
            return graph, open_session(graph, self.timing_threads)

    def _measure(self, session: InferenceSession, architecture: Architecture, turns: int) -> float:
        """Training, scoring and timing take turns in one thread, so nothing of ours shares the cores with this."""
        with self._clock.spending("timing"):
            images = self._cache.get(self.validation[:_FEWEST_IMAGES])
            frames = [letterbox(Image.fromarray(image), architecture.size)[0] for image in images]
            return self.stopwatch.measure_ms(session, frames, turns)


@contextmanager
def _failing_as(activity: str) -> Iterator[None]:
    try:
        yield
    except (NetwrightError, OSError):
        raise
    except Exception as error:  # ONNX Runtime's errors have no narrower base
        raise CandidateError(f"{activity} failed: {type(error).__name__}: {error}") from error
