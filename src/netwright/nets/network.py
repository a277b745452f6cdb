"""Builds networks from architectures, and counts their size."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from netwright.core.architecture import Architecture
from netwright.core.images import PADDING
from netwright.nets.backbones import Backbone, Donor
from netwright.nets.dense_head import Head
from netwright.nets.pyramid import Pyramid

_SPREAD = 58  # with PADDING, close to ImageNet's mean and deviation in every channel


def normalise(images: Tensor) -> Tensor:
    """[N, H, W, 3] from 0 to 255 to a network's input, [N, 3, H, W] in channels-last memory."""
    return (images.permute(0, 3, 1, 2).float() - PADDING) * (1 / _SPREAD)


class Network(nn.Module):
    def __init__(self, architecture: Architecture, backbone: Backbone, neck: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.architecture, self.backbone, self.neck, self.head = architecture, backbone, neck, head

    def forward(self, x: Tensor) -> list[Tensor]:
        return self.head(self.neck(self.backbone(x)))


class Builder:
    """Families that `weights` names start from those files, and the others from random weights."""

    def __init__(self, classes: int, weights: Mapping[str, Path] | None = None, seed: int = 0) -> None:
        self._classes, self._weights, self._seed = classes, weights or {}, seed
        self._donors: dict[str, Donor] = {}

    def build(self, architecture: Architecture) -> Network:
        family = architecture.backbone.family
        if family not in self._donors:
            with self._seeded():
                self._donors[family] = Donor(family, self._weights.get(family))
        backbone = self._donors[family].cut(architecture.backbone)
        with self._seeded():
            neck = Pyramid(architecture.neck, backbone.strides, backbone.channels)
            head = Head(architecture.head, neck.strides, neck.width, self._classes)
        return Network(architecture, backbone, neck, head).eval()

    @contextmanager
    def _seeded(self) -> Iterator[None]:
        """Layers draw from torch's global generator; this leaves the caller's state of it as it was."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._seed)
            yield


def count_params(network: Network) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


@torch.no_grad()
def count_macs(network: Network) -> int:
    """Multiply-adds of convolutions and matrix products for one image, from backbone to head."""
    width, height = network.architecture.size
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, height, width, device=next(network.parameters()).device))
    return counter.get_total_flops() // 2
