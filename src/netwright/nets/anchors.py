"""Anchor boxes, and the offsets from them that heads predict."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

RATIOS = (0.5, 1.0, 2.0)
Spread = tuple[float, float]  # the usual size of an offset's position and size terms, which it is divided by
_MOST_GROWTH = math.log(1000 / 16)


def anchors_of(
    maps: Sequence[Tensor], strides: Sequence[int], scales: tuple[float, ...], ratios: tuple[float, ...] = RATIOS
) -> Tensor:
    """[anchors, 4] in the order of `by_anchor`: by level, row, column, scale and ratio."""
    shapes = tuple((int(x.shape[2]), int(x.shape[3]), stride) for x, stride in zip(maps, strides, strict=True))
    return _anchors(shapes, scales, ratios, maps[0].device)


@lru_cache(64)
def _anchors(
    shapes: tuple[tuple[int, int, int], ...], scales: tuple[float, ...], ratios: tuple[float, ...], device: torch.device
) -> Tensor:
    halves = np.array([(scale / ratio**0.5 / 2, scale * ratio**0.5 / 2) for scale in scales for ratio in ratios])
    levels = []  # in NumPy, so that an export sees a constant
    for rows, columns, stride in shapes:
        centres = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), 2).reshape(-1, 1, 2) + 0.5
        levels.append(stride * np.concatenate([centres - halves, centres + halves], 2).reshape(-1, 4))
    return torch.tensor(np.concatenate(levels), dtype=torch.float32, device=device)


def by_anchor(maps: Sequence[Tensor], values: int) -> Tensor:
    """Each level's [N, anchors of a cell * values, h, w] to one [N, anchors, values], in float32."""
    rows = [x.permute(0, 2, 3, 1).reshape(-1, math.prod(map(int, x.shape[1:])) // values, values) for x in maps]
    return torch.cat(rows, 1).float()


def encode(boxes: Tensor, anchors: Tensor, spread: Spread = (1, 1)) -> Tensor:
    """[..., 4] offsets that take `anchors` to `boxes`."""
    (centre, size), (origin, unit) = centre_and_size(boxes), centre_and_size(anchors)
    return torch.cat([(centre - origin) / unit / spread[0], (size / unit).log() / spread[1]], -1)


def decode(offsets: Tensor, anchors: Tensor, spread: Spread = (1, 1)) -> Tensor:
    (origin, unit), (shift, growth) = centre_and_size(anchors), offsets.split(2, -1)
    centre, half = origin + shift * (unit * spread[0]), (growth * spread[1]).clamp(max=_MOST_GROWTH).exp() * (unit / 2)
    return torch.cat([centre - half, centre + half], -1)


def centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    low, high = boxes.split(2, -1)
    return (low + high) / 2, (high - low).clamp(min=0.01)


def clipped(boxes: Tensor, finest: Tensor, stride: int) -> Tensor:
    """Boxes cut to the area that the map `finest` covers."""
    limits = torch.tensor([int(finest.shape[3]) * stride, int(finest.shape[2]) * stride] * 2, device=boxes.device)
    return torch.minimum(boxes.relu(), limits.float())
