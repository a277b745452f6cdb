"""What the trainer, the exporter and the search need from a task."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from netwright.core.architecture import Architecture
from netwright.core.images import Pixels, Size
from netwright.data.augment import Flips
from netwright.data.dataset import Sample
from netwright.nets.network import Network
from netwright.runtime.card import Thresholds

Infer = Callable[[Pixels], Sequence[NDArray[Any]]]  # a graph, in torch or ONNX Runtime: [N, H, W, 3] to its outputs


class Judge(Protocol):
    """Scores models on one fixed list of images."""

    def score(self, infer: Infer, size: Size, batch: int, flips: Flips = ...) -> float:
        """The task's metric, from 0 to 1. `flips` mirrors the images, and mirrors the results back."""

    def calibrate(self, infer: Infer, size: Size) -> tuple[float, Thresholds | None]:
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

    def loss(self, outputs: list[Tensor], targets: Any, architecture: Architecture) -> Tensor: ...

    def graph(self, network: Network) -> nn.Module:
        """The network with its pre- and post-processing."""

    def judge(self, samples: Sequence[Sample]) -> Judge: ...
