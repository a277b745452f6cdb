"""Heads that give one answer for a whole image."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from netwright.core.image_level import ClassHead, EmbedHead
from netwright.nets.identity_loss import IdentityLoss
from netwright.nets.layers import averaged


class Direct(nn.Module):
    def __init__(self, *_: object) -> None:
        super().__init__()

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        return features[-1:]


class _Pooled(nn.Module):
    """[N, outputs] from a pyramid's mean. The layer is named by what it reads, for sharing between candidates."""

    def __init__(self, grid: int, stride: int, width: int, outputs: int, *, bias: bool) -> None:
        super().__init__()
        self._grid = grid
        self.layer = nn.ModuleDict({f"{stride}_{grid}": nn.Conv2d(width, outputs, grid, bias=bias)})

    def forward(self, maps: list[Tensor]) -> Tensor:
        x, (layer,) = averaged(maps), self.layer.values()
        rows, columns = int(x.shape[2]), int(x.shape[3])
        if self._grid == 1:
            x = x.mean((2, 3), keepdim=True)
        elif (rows, columns) != (self._grid, self._grid):
            x = _pooling(rows, self._grid).to(x) @ x @ _pooling(columns, self._grid).to(x).T
        return layer(x)


def _pooling(extent: int, parts: int) -> Tensor:
    """[parts, extent]. Adaptive pooling exports only where its parts divide the map; this product always does."""
    weights = np.zeros((parts, extent), np.float32)
    for i, row in enumerate(weights):
        part = row[i * extent // parts : math.ceil((i + 1) * extent / parts)]
        part[:] = 1 / len(part)
    return torch.from_numpy(weights)


class Classifier(nn.Module):
    """Logits, [N, classes]."""

    def __init__(self, spec: ClassHead, strides: Sequence[int], width: int, classes: int) -> None:
        super().__init__()
        self.logits = _Pooled(spec.grid, strides[0], width, classes, bias=True)
        self.lr_scale = 1 / spec.grid  # so many more inputs move the logits that much faster

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return [self.logits(maps).flatten(1)]


class Embedder(nn.Module):
    """Embeddings, [N, dimension], not yet of unit length. `identities` serves training alone."""

    def __init__(self, spec: EmbedHead, strides: Sequence[int], width: int, classes: int) -> None:
        super().__init__()
        self.project = _Pooled(spec.grid, strides[0], width, spec.dimension, bias=False)
        self.norm = nn.BatchNorm2d(spec.dimension)
        self.identities = IdentityLoss(
            spec.dimension, classes, spec.loss, margin=spec.margin, scale=spec.scale, exclusive=spec.exclusive
        )

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return [self.norm(self.project(maps)).flatten(1)]
