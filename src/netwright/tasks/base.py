"""What the trainer, the exporter and the search need from a task."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from netwright.core.architecture import Architecture
from netwright.core.images import Pixels
from netwright.data.augment import Flips
from netwright.data.dataset import Sample
from netwright.nets.network import Network
from netwright.runtime.card import Thresholds

Infer = Callable[[Pixels], Sequence[NDArray[Any]]]  # a graph, in torch or ONNX Runtime: [N, H, W, 3] to its outputs
_SCORING_PIXELS = 400_000  # in one batch, so that it stays in a CPU's cache


def in_torch(graph: nn.Module) -> Infer:
    device = next(graph.parameters()).device

    @torch.no_grad()
    def infer(images: Pixels) -> list[NDArray[Any]]:
        return [output.cpu().numpy() for output in graph(torch.from_numpy(images).to(device))]

    return infer


def batch_size(network: Network) -> int:
    """For scoring."""
    width, height = network.architecture.size
    return max(1, _SCORING_PIXELS // (width * height)) * (16 if next(network.parameters()).is_cuda else 1)


class Judge(Protocol):
    """Scores models on one fixed list of images."""

    def score(self, network: Network, mirrors: Sequence[Flips] = ...) -> list[float]:
        """The task's metric, from 0 to 1, in torch, with the images mirrored each way and the results mirrored back."""

    def calibrate(self, infer: Infer, architecture: Architecture) -> tuple[float, Thresholds | None]:
        """The metric, and the thresholds with which the model should be used."""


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

    def graph(self, network: Network) -> nn.Module:
        """The network with its pre- and post-processing."""

    def judge(self, samples: Sequence[Sample]) -> Judge: ...
