"""Two-stage heads: proposals, then the two-layer R-CNN head or a cascade of them (arXiv 1712.00726)."""

import torch
from torch import Tensor, nn

from netwright.core.parts import STRIDES, RegionHead
from netwright.nets.anchors import Spread, clipped, decode
from netwright.nets.layers import PLAIN_LR_SCALE
from netwright.nets.pooling import BINS, pool_regions
from netwright.nets.proposals import GuidedRpn, Rpn

_CASCADE = ((0.5, (0.1, 0.2)), (0.6, (0.05, 0.1)), (0.7, (0.033, 0.067)), (0.75, (0.025, 0.05)))  # IoU and spread


class Regions(nn.Module):
    """Boxes [N, proposals, classes or 1, 4] and class probabilities [N, proposals, classes]."""

    lr_scale = PLAIN_LR_SCALE

    def __init__(self, spec: RegionHead, strides: tuple[int, ...], width: int, classes: int) -> None:
        super().__init__()
        self.spec, self.strides = spec, strides
        guided, single = spec.proposals.kind == "guided", spec.stages == 1
        self.rpn = (GuidedRpn if guided else Rpn)(spec.proposals, strides, width)
        first = int(guided and single)  # guided proposals are good enough for a stricter head
        self.stages = [
            Stage(width, spec.width, classes, classes if single else 1, *row)
            for row in _CASCADE[first : first + spec.stages]
        ]
        self.cascade = nn.ModuleList(self.stages)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        boxes = self.rpn.propose(self.rpn(maps), maps)
        count = int(boxes.shape[1])
        images = torch.arange(boxes.shape[0] * count, device=boxes.device) // count
        boxes, probabilities = boxes.reshape(-1, 1, 4), []
        for stage in self.stages:
            logits, offsets = stage(self.pool(maps, boxes[:, 0], images))
            boxes = clipped(decode(offsets, boxes, stage.spread), maps[0], self.strides[0])
            probabilities.append(logits.softmax(1)[:, 1:])
        scores = torch.stack(probabilities).mean(0)
        return [boxes.reshape(-1, count, int(boxes.shape[1]), 4), scores.reshape(-1, count, int(scores.shape[1]))]

    def pool(self, maps: list[Tensor], boxes: Tensor, images: Tensor) -> Tensor:
        """Levels beyond a backbone's strides serve the proposals only."""
        count = sum(stride <= STRIDES[-1] for stride in self.strides)
        return pool_regions(maps[:count], self.strides[:count], boxes, images)


class Stage(nn.Module):
    """Logits [n, 1 + classes], the background's first, and offsets [n, boxes, 4]."""

    def __init__(self, inputs: int, width: int, classes: int, boxes: int, overlap: float, spread: Spread) -> None:
        super().__init__()
        self.overlap, self.spread, self._boxes = overlap, spread, boxes  # from `overlap` up, a region is an object
        self.first, self.second = nn.Linear(inputs * BINS**2, width), nn.Linear(width, width)
        self.logits, self.offsets = nn.Linear(width, 1 + classes), nn.Linear(width, 4 * boxes)
        for layer, deviation in ((self.first, 0), (self.second, 0), (self.logits, 0.01), (self.offsets, 0.001)):
            nn.init.normal_(layer.weight, std=deviation or layer.in_features**-0.5)
            nn.init.zeros_(layer.bias)

    def forward(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        x = self.second(self.first(pooled.flatten(1)).relu_()).relu_()
        return self.logits(x).float(), self.offsets(x).float().reshape(-1, self._boxes, 4)
