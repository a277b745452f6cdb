"""A one-stage, anchor-free detection head, and the meaning of its outputs."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from netwright.core.images import Size
from netwright.core.parts import DenseHead
from netwright.nets.layers import OVERLAP_PRIOR, tower

_CLASS_GAIN = 3  # class logits have far to travel from their prior, so they take larger steps


class Head(nn.Module):
    """For each level, [N, classes + 4 * bins, h, w]: class logits, and then, for the left, top, right and bottom
    side in turn, logits over its distance from the cell's centre in strides (as in arXiv 2006.04388).
    Soft-IoU adds one last channel: the logit of the box's IoU with its object."""

    def __init__(self, spec: DenseHead, strides: Sequence[int], width: int, classes: int) -> None:
        super().__init__()
        self.levels = nn.ModuleDict({str(stride): _Level(spec, width, classes) for stride in strides})

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return [level(x) for level, x in zip(self.levels.values(), maps, strict=True)]


class _Level(nn.Module):
    def __init__(self, spec: DenseHead, width: int, classes: int) -> None:
        super().__init__()
        self.tower = tower(width, spec.depth)
        self.class_tower = tower(width, spec.depth) if spec.towers == "split" and spec.depth else None
        # Objects start out rare, and boxes a few cells wide.
        self.any_class = _output(width, torch.tensor([-4.5 - math.log(classes)]) / _CLASS_GAIN)
        self.each_class = _output(width, torch.zeros(classes))
        self.sides = _output(width, -0.4 * torch.arange(spec.bins).repeat(4))
        self.overlap = _output(width, torch.tensor([OVERLAP_PRIOR])) if spec.soft_iou else None

    def forward(self, x: Tensor) -> Tensor:
        # A class's logit is its own term plus one for any object, so every example teaches every class where
        # objects are. The weights are summed rather than the outputs, and an export folds them into one layer.
        weight, bias = (_CLASS_GAIN * (self.each_class[key] + self.any_class[key]) for key in ("weight", "bias"))
        rest = [self.sides] if self.overlap is None else [self.sides, self.overlap]
        weights, biases = ([each[key] for each in rest] for key in ("weight", "bias"))
        if self.class_tower is None:
            return torch.conv2d(self.tower(x), torch.cat([weight, *weights]), torch.cat([bias, *biases]))
        logits = torch.conv2d(self.class_tower(x), weight, bias)
        return torch.cat([logits, torch.conv2d(self.tower(x), torch.cat(weights), torch.cat(biases))], 1)


def _output(width: int, bias: Tensor) -> nn.ParameterDict:
    """The parameters of a 1 x 1 convolution."""
    return nn.ParameterDict(
        {"weight": nn.Parameter(0.002 * torch.randn(len(bias), width, 1, 1)), "bias": nn.Parameter(bias)}
    )


def grid_shapes(size: Size, strides: Sequence[int]) -> list[Size]:
    """The columns and rows of each level."""
    return [(math.ceil(size[0] / stride), math.ceil(size[1] / stride)) for stride in strides]


@lru_cache(64)
def cell_table(size: Size, strides: tuple[int, ...], device: torch.device) -> Tensor:
    """[cells, 3]: each cell's centre x and y in pixels, and its stride. Levels follow one another, each row by row."""
    levels = []
    for stride, (columns, rows) in zip(strides, grid_shapes(size, strides), strict=True):
        centres = (torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1) + 0.5) * stride
        levels.append(nn.functional.pad(centres, (0, 1), value=stride))
    return torch.cat(levels).to(device)


def decode_boxes(side_logits: Tensor, cells: Tensor) -> Tensor:
    """[..., 4 * bins, n] logits and [n, 3] cells to [..., 4, n] boxes: each side lies at its expected distance.

    The expectation is spelt as one product over all cells, which is many times faster than a short softmax each.
    """
    bins = int(side_logits.shape[-2]) // 4
    total, moment = (_moments(bins, side_logits.device) @ side_logits.clamp(-60, 60).exp()).split(4, -2)
    return moment / total * cells[:, 2] + torch.cat([cells[:, :2]] * 2, 1).T


@lru_cache(8)
def _moments(bins: int, device: torch.device) -> Tensor:
    """[8, 4 * bins]: four rows that sum a side's weights, and four that sum them times their signed distance."""
    sums = np.eye(4).repeat(bins, 1)  # in NumPy, so that an export sees a constant
    distances = np.outer([-1, -1, 1, 1], np.arange(bins)).ravel()
    return torch.tensor(np.vstack([sums, sums * distances]), dtype=torch.float32, device=device)
