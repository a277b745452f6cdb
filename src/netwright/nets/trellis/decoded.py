"""The network that a cell and a path spell."""

import torch
from torch import Tensor, nn

from netwright.core.parts import TrellisBackbone
from netwright.nets.backbones import Backbone
from netwright.nets.layers import conv_norm, resized, size_at
from netwright.nets.trellis.operators import operator, projection


def stem(width: int) -> nn.ModuleList:
    """Two parts, whose outputs are at strides 2 and 4."""
    first = nn.Sequential(conv_norm(3, width, 3, stride=2), conv_norm(width, width, 3))
    return nn.ModuleList([first, conv_norm(width, 2 * width, 3, stride=2)])


class TrellisNet(Backbone):
    """Returns an early cell's output, for detail, and the last one's."""

    def __init__(self, spec: TrellisBackbone) -> None:
        super().__init__()
        self._spec, self.stem, self.cells = spec, stem(spec.stem), nn.ModuleList()
        self._luck = torch.Generator().manual_seed(int(torch.randint(2**62, (), device="cpu")))
        channels = [spec.stem, 2 * spec.stem]
        for before, stride in zip((4, *spec.path), spec.path, strict=False):
            width = spec.filters * stride // 4
            self.cells.append(_Cell(spec, channels[-2], channels[-1], width, 2 if stride > before else 1))
            channels.append(len(spec.cell) * width)
        self.strides, self.channels = (spec.path[spec.early], spec.path[-1]), (channels[2 + spec.early], channels[-1])

    def forward(self, x: Tensor) -> list[Tensor]:
        spec, older = self._spec, self.stem[0](x)
        previous, outputs = self.stem[1](older), []
        latest: dict[int, Tensor] = {}
        for layer, (cell, before, stride) in enumerate(zip(self.cells, (4, *spec.path), spec.path, strict=False), 1):
            size = size_at(x, min(before, stride))
            keep = 1 - layer / len(spec.path) * self.progress * (1 - spec.keep) if self.training else 1.0
            output = cell(resized(older, size), resized(previous, size), keep, self._luck)
            if spec.skips and stride < before and stride in latest:
                output = output + latest[stride]
            older, previous, latest[stride] = previous, output, output
            outputs.append(output)
        return [outputs[spec.early].relu(), previous.relu()]


class _Cell(nn.Module):
    def __init__(self, spec: TrellisBackbone, older: int, previous: int, width: int, stride: int) -> None:
        super().__init__()
        self._sources = [source for block in spec.cell for source, _ in block]
        self.older = projection(older, width) if older != width and 0 in self._sources else nn.Identity()
        self.previous = projection(previous, width) if 1 in self._sources else nn.Identity()
        self.branches = nn.ModuleList(
            operator(name, width, stride if source < 2 else 1) for block in spec.cell for source, name in block
        )

    def forward(self, older: Tensor, previous: Tensor, keep: float, luck: torch.Generator) -> Tensor:
        """Each image keeps each branch with the probability `keep`."""
        states, branches = [self.older(older), self.previous(previous)], []
        for source, branch in zip(self._sources, self.branches, strict=True):
            x = branch(states[source])
            if keep < 1:
                x = x * ((torch.rand(len(x), 1, 1, 1, generator=luck) < keep) / keep).to(x)
            branches.append(x)
            if len(branches) % 2 == 0:
                states.append(branches[-2] + branches[-1])
        return torch.cat(states[2:], 1)
