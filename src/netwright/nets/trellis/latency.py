"""A differentiable estimate of the latency of the network that alpha and beta would decode to."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from netwright.core.architecture import Architecture
from netwright.core.parts import AsppNeck, TrellisBackbone
from netwright.core.trellis import OPERATORS, STRIDES
from netwright.nets.layers import size_at
from netwright.nets.mask_head import Aspp
from netwright.nets.trellis.operators import operator, projection
from netwright.nets.trellis.supernet import Choices

_REPEATS = 4  # of an operator in a row, so that a call's overhead counts for little


@dataclass(frozen=True)
class Times:
    """Milliseconds at each stride."""

    operators: Tensor  # [strides, 7]
    cells: Tensor  # [strides]: a cell's two projections
    endings: Tensor  # [strides]: ASPP, if the path ends there
    blocks: int

    @classmethod
    def measure(cls, like: Architecture, time: Callable[[nn.Module, Tensor], float]) -> Self:
        """At the widths and the input size of `like`."""
        backbone, neck, rows = like.backbone, like.neck, []
        assert isinstance(backbone, TrellisBackbone) and isinstance(neck, AsppNeck)
        blocks, image = len(backbone.cell), torch.empty(0, 0, *like.size[::-1])
        for stride in STRIDES:
            width = backbone.filters * stride // 4
            x, wide = (torch.ones(1, count, *size_at(image, stride)) for count in (width, blocks * width))
            chains = (nn.Sequential(*map(copy.deepcopy, [operator(name, width)] * _REPEATS)) for name in OPERATORS)
            row = [time(chain, x) / _REPEATS if any(map(len, chain)) else 0.0 for chain in chains]  # type: ignore[arg-type]
            ending = Aspp(blocks * width, neck.width, (1, 2, 3))
            rows.append([*row, 2 * time(projection(blocks * width, width), wide), time(ending, wide)])
        table = torch.tensor(rows)
        return cls(table[:, :-2], table[:, -2], table[:, -1], blocks)

    def expected(self, choices: Choices) -> Tensor:
        """Of the cells and ASPP. A decoded cell keeps two branches a block, and none of them is empty."""
        alpha, visits = choices.alpha[:, :-1].cpu(), choices.visits.cpu()
        branch = (self.operators * alpha.sum(0)).sum(1) / alpha.sum()
        return (visits[1:] * (self.cells + 2 * self.blocks * branch)).sum() + (visits[-1] * self.endings).sum()
