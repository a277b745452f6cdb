"""The part of a detector that gives each box a shape. It reads its own feature maps within the box, so it fits any
neck and head."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from netwright.core.architecture import Architecture
from netwright.core.images import Size
from netwright.nets.layers import averaged, conv_norm, output_conv, upsampled

COARSE_WIDTH, HIDDEN = 32, 128
_FINEST, _FINE_WIDTHS = 4, {4: 16}  # by stride; coarser maps have COARSE_WIDTH channels
_SURVEY = 5  # points along each side of a box, at which the coarse map is read
SPARE = 2  # boxes that are added to those found, since not every runtime can compute with none

type Points = tuple[Tensor, Tensor]  # x and y, each [n, m]. As pairs in one tensor they take much longer to compute.


class Regions(NamedTuple):
    boxes: Tensor  # [n, 4]
    labels: Tensor  # [n]
    images: Tensor  # [n]: positions in the batch


class Branch(nn.Module, ABC):
    """Its maps are a coarse one, at the neck's finest level, and a fine one, at stride 4 if the backbone has that."""

    def __init__(
        self,
        architecture: Architecture,
        backbone: dict[int, int],
        classes: int,
        *,
        channels: int,
        values: int,
    ) -> None:
        """`backbone` has the channels at each stride. The fine map has `channels`, and a survey gives `values`."""
        super().__init__()
        finest, width = architecture.neck.levels[0], architecture.neck.width
        finer = [stride for stride in reversed(backbone) if _FINEST <= stride < finest]
        self._places, self.strides = [list(backbone).index(each) for each in finer], (finest, (finest, *finer)[-1])
        self.coarse = nn.ModuleDict({str(finest): conv_norm(width, COARSE_WIDTH, 1)})
        self.steps, width = nn.ModuleDict(), COARSE_WIDTH
        for stride in finer:
            self.steps[str(stride)] = _Step(width, backbone[stride], width := _FINE_WIDTHS.get(stride, COARSE_WIDTH))
        self.fine = output_conv(width, channels, 1 if finer else 3)
        self.classes = nn.Parameter(0.1 * torch.randn(classes, HIDDEN))
        self.surveyor = Perceptron(_SURVEY**2 * COARSE_WIDTH + 2, values)

    def forward(self, features: list[Tensor], levels: list[Tensor]) -> list[Tensor]:
        (layer,) = self.coarse.values()
        x = coarse = layer(averaged(levels))
        for place, step in zip(self._places, self.steps.values(), strict=True):
            x = step(x, features[place])
        return [coarse, self.fine(x)]

    @abstractmethod
    def shapes(self, maps: Sequence[Tensor], regions: Regions) -> Tensor:
        """The graph's last output, with a row for each region."""

    @abstractmethod
    def losses(self, maps: Sequence[Tensor], regions: Regions, wanted: Tensor) -> dict[str, Tensor]:
        """For each region."""

    def box_overlap(self, overlap: float) -> float:
        """At which boxes are suppressed, if objects are to be at `overlap`."""
        return overlap

    def finish(self, maps: Sequence[Tensor], found: Sequence[Tensor], overlap: float) -> tuple[Tensor, ...]:
        """From a plain detector's outputs to those with shapes."""
        boxes, _, labels, images = found
        return *found, self.shapes(maps, with_spare(Regions(boxes, labels, images)))[:-SPARE]

    def survey(self, maps: Sequence[Tensor], regions: Regions) -> Tensor:
        """[n, values], from the coarse map within each box, and from its sides and its class."""
        boxes = regions.boxes
        seen = self.read(maps, 0, lattice(boxes, _SURVEY), regions.images).permute(1, 0, 2).flatten(1)
        sides = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1).log() - 4
        return self.surveyor(torch.cat([seen, sides], 1), self.classes[regions.labels])

    def read(self, maps: Sequence[Tensor], which: int, points: Points, images: Tensor) -> Tensor:
        """[channels, n, m]: one of the maps at some points. A batch's maps are stacked, and read as one."""
        x = maps[which].float()
        channels, rows, columns = (int(each) for each in x.shape[1:])
        stacked = x.transpose(0, 1).reshape(1, channels, -1, columns)
        stride = self.strides[which]
        across, down = (
            each.clamp(stride / 2, stride * (side - 0.5)) for each, side in zip(points, (columns, rows), strict=True)
        )
        down = (down + (images * (rows * stride))[:, None].float()) * (2 / stride) / stacked.shape[2]
        grid = torch.stack([across * (2 / (columns * stride)), down], 2) - 1
        return functional.grid_sample(stacked, grid[None], align_corners=False)[0]  # other paddings are slower


class Perceptron(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.norm = nn.Linear(inputs, HIDDEN, bias=False), nn.LayerNorm(HIDDEN)
        self.second, self.last = nn.Linear(HIDDEN, HIDDEN), nn.Linear(HIDDEN, outputs)
        nn.init.normal_(self.last.weight, std=0.01)
        nn.init.zeros_(self.last.bias)

    def forward(self, x: Tensor, added: Tensor) -> Tensor:
        x = (self.norm(self.first(x)) + added).relu()
        return self.last(x + self.second(x).relu())


class _Step(nn.Module):
    """To the next finer stride."""

    def __init__(self, coarse: int, lateral: int, width: int) -> None:
        super().__init__()
        self.narrow = conv_norm(coarse, width, 1, relu=False) if coarse != width else nn.Identity()
        self.lateral, self.smooth = conv_norm(lateral, width, 1, relu=False), conv_norm(width, width, 3)

    def forward(self, coarse: Tensor, feature: Tensor) -> Tensor:
        return self.smooth(self.lateral(feature) + upsampled(self.narrow(coarse), feature.shape[2:]))


def with_spare(regions: Regions) -> Regions:
    boxes, labels, images = regions
    return Regions(functional.pad(boxes, (0, 0, 0, SPARE)), *(functional.pad(x, (0, SPARE)) for x in (labels, images)))


def lattice(boxes: Tensor, side: int, margin: float = 0) -> Points:
    """The middles of the cells, row by row, of boxes that are widened by `margin` on each side."""
    (left, top, right, bottom), cells = boxes.split(1, 1), unit_lattice(side, margin, boxes.device)
    return left + (right - left) * cells[:, 0], top + (bottom - top) * cells[:, 1]


@lru_cache(32)
def unit_lattice(side: int, margin: float, device: torch.device) -> Tensor:
    steps = (np.arange(side) + 0.5) / side * (1 + 2 * margin) - margin
    return torch.tensor(np.stack(np.meshgrid(steps, steps), 2).reshape(-1, 2), dtype=torch.float32, device=device)


@lru_cache(32)
def enlargement(sides: Size, device: torch.device) -> Tensor:
    """The matrix that takes a square of the first side, row by row, to one of the second, bilinearly."""
    small, large = sides
    weights = (1 - np.abs(np.linspace(0, small - 1, large) - np.arange(small)[:, None])).clip(0)
    return torch.tensor(np.kron(weights, weights), dtype=torch.float32, device=device)
