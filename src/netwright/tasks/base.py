"""What the trainer, the exporter and the search need from a task."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from netwright.core.architecture import Architecture
from netwright.core.images import Size
from netwright.core.recipe import DEFAULT_RECIPE, Recipe
from netwright.data.augment import NO_FLIPS, Augmenter, Flips
from netwright.data.cache import ImageCache
from netwright.data.dataset import Dataset, Sample
from netwright.data.statistics import Statistics
from netwright.nets.network import Inputs, Network
from netwright.runtime.card import Thresholds
from netwright.runtime.session import Infer
from netwright.runtime.tiles import Layout
from netwright.tasks.assessment import Assessment
from netwright.tasks.features import FeatureCache
from netwright.tasks.mirroring import Response

_SCORING_PIXELS = 400_000  # in one batch, so that it stays in a CPU's cache
type Labeller = Callable[[Sequence[Sample]], list[Sample]]  # gives images the labels that it is sure enough of


def balancing_weights(counts: NDArray[Any], most: float) -> Tensor:
    """A metric weighs classes alike. A loss goes half way, up to `most` times rarer than the commonest class, so that
    a very rare one cannot drown the others."""
    weights = np.maximum(counts, counts.max() / most) ** -0.5
    return torch.from_numpy(weights * counts.sum() / (weights @ counts)).float()


def batch_size(network: Network) -> int:
    """For scoring."""
    width, height = network.architecture.size
    usual = max(1, _SCORING_PIXELS // (width * height)) * (1 if next(network.parameters()).is_cpu else 16)
    return max(1, int(usual * network.batch_share))


def in_torch(graph: nn.Module) -> Infer:
    """A graph as a function of arrays, on whichever device it lies."""
    device = next(graph.eval().parameters()).device
    return torch.no_grad()(lambda images: [each.cpu().numpy() for each in graph(torch.from_numpy(images).to(device))])


class Validator(ABC):
    """Scores models on one fixed list of images. A fitness is the metric from 0 to 1, where higher is better."""

    @abstractmethod
    def respond(self, network: Network, mirror: Flips) -> Response:
        """Run a torch network on the images, mirrored that way, and mirror its results back."""

    @abstractmethod
    def assess(self, infer: Infer, architecture: Architecture, choice: Any) -> Assessment:
        """Score an exported graph, whose post-processing is `choice`."""

    def score(self, network: Network) -> float:
        """The fitness of a torch network."""
        return self.respond(network, NO_FLIPS).score

    def tune(self, network: Network) -> Sequence[Any]:
        """The post-processing that serves the network best, and then any that is faster, for a tight latency limit.
        What can be said in the network's own weights is set there."""
        return [None]

    def labeller(self, network: Network) -> tuple[float, Labeller]:
        """A network's fitness, and its way to label other images. Only a task that takes `unlabelled` needs this."""
        raise NotImplementedError

    def assemble(self, layout: Layout, outputs: Sequence[Sequence[NDArray[Any]]]) -> object:
        """One image's result from the outputs for its tiles."""
        return outputs[0]


class Task(ABC):
    """The part of a task that needs torch. `core.task_spec` has the rest."""

    def __init__(
        self,
        dataset: Dataset,
        statistics: Statistics,
        cache: ImageCache,
        recipe: Recipe = DEFAULT_RECIPE,
        *,
        metric: str | None = None,
        suppression: str = "auto",
    ) -> None:
        self.dataset, self.statistics, self.cache, self.recipe = dataset, statistics, cache, recipe
        self.metric, self.suppression = metric or next(iter(dataset.spec.metrics)), suppression
        self.features = FeatureCache(cache)

    @property
    def num_classes(self) -> int:
        """What the head is sized for."""
        return len(self.dataset.classes)

    def is_cached(self, architecture: Architecture) -> bool:
        """Whether it trains on the cached features of a frozen foundation model."""
        return bool(architecture.foundation) and not self.recipe.foundation_rate and not architecture.tiling

    def repeats(self, samples: Sequence[Sample]) -> NDArray[np.float64]:
        """How often each image comes in an epoch."""
        return np.ones(len(samples))

    def crop(self, architecture: Architecture) -> Size:
        """The size of a training image."""
        return architecture.inner_size

    def _square_crop(self, side: float, architecture: Architecture) -> Size:
        """Of about `side`, or as much of it as the input holds. A transformer that runs needs its whole input."""
        if architecture.foundation and not self.is_cached(architecture):
            return architecture.size
        width, height = (min(16 * math.ceil(side / 16), each) for each in architecture.size)
        return width, height

    @abstractmethod
    def batch(self, samples: Sequence[Sample], architecture: Architecture, augmenter: Augmenter) -> tuple[Tensor, Any]:
        """Augmented network inputs, and the targets that `losses` takes."""

    @abstractmethod
    def losses(self, network: Network, images: Inputs, targets: Any, progress: float = 0) -> dict[str, Tensor]:
        """Scalars by name. The task runs the network itself, since what a second stage trains on depends on the
        targets. `progress` goes from 0 to 1 over the training."""

    @abstractmethod
    def validator(self, samples: Sequence[Sample]) -> Validator: ...

    @staticmethod
    @abstractmethod
    def build_graph(network: Network, classes: int, thresholds: Thresholds | None = None) -> nn.Module:
        """The network with its pre-processing and post-processing: from uint8 [N, H, W, 3] to model.onnx's outputs."""

    def graph(self, network: Network, choice: Any = None) -> nn.Module:
        """The same, with the post-processing that a validator chose."""
        return self.build_graph(network, self.num_classes)

    def reported(self, fitness: float) -> float:
        """The value of the metric."""
        return fitness
