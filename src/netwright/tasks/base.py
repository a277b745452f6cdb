"""What the trainer, the exporter and the search need from a task."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from netwright.core.architecture import Architecture
from netwright.data.augment import Flips
from netwright.data.dataset import Sample
from netwright.nets.network import Network
from netwright.runtime.session import Infer
from netwright.runtime.tiles import Layout
from netwright.tasks.assessment import Assessment
from netwright.tasks.mirroring import Response

_SCORING_PIXELS = 400_000  # in one batch, so that it stays in a CPU's cache


def balancing_weights(counts: NDArray[Any], most: float) -> Tensor:
    """A metric weighs classes alike. A loss goes half way, up to `most` times rarer than the commonest class, so that
    a very rare one cannot drown the others."""
    weights = np.maximum(counts, counts.max() / most) ** -0.5
    return torch.from_numpy(weights * counts.sum() / (weights @ counts)).float()


def batch_size(network: Network) -> int:
    """For scoring."""
    width, height = network.architecture.size
    return max(1, _SCORING_PIXELS // (width * height)) * (16 if next(network.parameters()).is_cuda else 1)


def in_torch(graph: nn.Module) -> Infer:
    """A graph as a function of arrays, on whichever device it lies."""
    device = next(graph.eval().parameters()).device
    return torch.no_grad()(lambda images: [each.cpu().numpy() for each in graph(torch.from_numpy(images).to(device))])


class Judge(Protocol):
    """Scores models on one fixed list of images. A merit runs from 0 to 1, and higher is better."""

    def score(self, network: Network) -> float:
        """The merit in torch."""

    def respond(self, network: Network, mirror: Flips) -> Response:
        """With the images mirrored, and the results mirrored back."""

    def tune(self, network: Network) -> Sequence[Any]:
        """The post-processing that serves the network best, and then any that is faster, for a tight latency limit."""

    def assess(self, infer: Infer, architecture: Architecture, choice: Any) -> Assessment:
        """Of a graph with that post-processing."""

    def assemble(self, layout: Layout, outputs: Sequence[Sequence[NDArray[Any]]]) -> object:
        """One image's result from the outputs for its tiles."""


class Task(Protocol):
    metric: str
    output_names: tuple[str, ...]

    def batch(
        self,
        samples: Sequence[Sample],
        architecture: Architecture,
        flips: Flips,
        rng: np.random.Generator,
        device: torch.device,
    ) -> tuple[Tensor, Any]:
        """Augmented network inputs, and the targets that `loss` takes."""

    def loss(self, network: Network, images: Tensor, targets: Any) -> Tensor:
        """The task runs the network itself, since what a second stage trains on depends on the targets."""

    def graph(self, network: Network, choice: Any = None) -> nn.Module:
        """The network with its pre-processing, and the post-processing that a judge chose or else the usual one."""

    def reported(self, merit: float) -> float:
        """The value of the metric."""

    def judge(self, samples: Sequence[Sample]) -> Judge: ...
