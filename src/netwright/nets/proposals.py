"""Region proposal networks: the plain one (arXiv 1506.01497) and Guided Anchoring (arXiv 1901.03278)."""

import itertools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from netwright.core.parts import Proposals
from netwright.nets.anchors import RATIOS, Spread, anchors_of, by_anchor, clipped, decode
from netwright.nets.deformable import DeformableConv2d
from netwright.nets.layers import RARE, output_conv, plain_conv
from netwright.nets.suppression import suppress

_OVERLAP = 0.7
_LEAST_CANDIDATES = 300  # of each level, before suppression
_SHAPE_SPREAD = 0.14
_OFFSET_GROUPS = 4


class Guesses(NamedTuple):
    logits: Tensor  # [N, anchors]: objectness
    offsets: Tensor  # [N, anchors, 4]
    anchors: Tensor  # [N, anchors, 4]; guided ones carry the gradient of their shapes
    locations: Tensor | None = None  # [N, anchors]: whether a guided anchor's cell holds an object's centre, as a logit


class Rpn(nn.Module):
    """All levels share the weights."""

    spread: Spread = (1, 1)

    def __init__(self, spec: Proposals, strides: tuple[int, ...], width: int, anchors: int | None = None) -> None:
        super().__init__()
        self.spec, self.strides = spec, strides
        self._anchors = anchors or len(spec.scales) * len(RATIOS)  # in a cell
        self.conv = nn.Sequential(plain_conv(width, width, 3), nn.ReLU(inplace=True))
        self.logits = output_conv(width, self._anchors, 1)
        self.offsets = output_conv(width, 4 * self._anchors, 1)

    def forward(self, maps: list[Tensor]) -> Guesses:
        logits, offsets = self._outputs([self.conv(x) for x in maps])
        return Guesses(logits, offsets, anchors_of(maps, self.strides, self.spec.scales).expand_as(offsets))

    @torch.no_grad()
    def propose(self, guesses: Guesses, maps: list[Tensor]) -> Tensor:
        """[N, count, 4], best first. Suppressed boxes fill any spare places, so the head's work never varies."""
        scores = guesses.logits.sigmoid()
        if guesses.locations is not None and not self.training:
            scores = scores * (guesses.locations >= RARE)
        sizes = [self._anchors * int(x.shape[2]) * int(x.shape[3]) for x in maps]
        taken = [min(size, max(self.spec.count, _LEAST_CANDIDATES)) for size in sizes]
        levels = zip(scores.split(sizes, 1), taken, itertools.accumulate(sizes, initial=0), strict=False)
        best = torch.cat([level.topk(count).indices + first for level, count, first in levels], 1)
        boxes = decode(_rows(guesses.offsets, best), _rows(guesses.anchors, best), self.spread)
        boxes, scores = clipped(boxes, maps[0], self.strides[0]), scores.gather(1, best)

        # Levels stand in for classes, so that each is suppressed by itself.
        own_level = torch.tensor(np.eye(len(sizes), dtype=np.float32).repeat(taken, 1), device=scores.device)
        kept = suppress(boxes, scores[:, None] * own_level, cap=self.spec.count, overlap=_OVERLAP, floor=0.0)
        places = kept[:, 0] * sum(taken) + kept[:, 2]
        flat = scores.reshape(-1)
        ranking = (flat - 1).scatter(0, places, flat[places]).reshape(-1, sum(taken))
        return _rows(boxes, ranking.topk(min(self.spec.count, sum(taken))).indices)

    def _outputs(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        return by_anchor([self.logits(x) for x in maps], 1)[..., 0], by_anchor([self.offsets(x) for x in maps], 4)


class GuidedRpn(Rpn):
    """Each cell predicts the shape of its one anchor, and its features are then gathered to suit that shape."""

    spread: Spread = (0.07, 0.11)

    def __init__(self, spec: Proposals, strides: tuple[int, ...], width: int) -> None:
        super().__init__(spec, strides, width, anchors=1)
        self.location = output_conv(width, 1, 1, bias=RARE)
        self.shape = output_conv(width, 2, 1)
        self.steps = nn.Conv2d(2, _OFFSET_GROUPS * 18, 1, bias=False)
        self.adapt = DeformableConv2d(width, width)
        nn.init.normal_(self.steps.weight, std=0.1)
        nn.init.kaiming_normal_(self.adapt.weight)

    def forward(self, maps: list[Tensor]) -> Guesses:
        maps = [self.conv(x) for x in maps]
        shapes = [self.shape(x) for x in maps]
        adapted = [self.adapt(x, self.steps(shape.detach())).relu() for x, shape in zip(maps, shapes, strict=True)]
        growth = by_anchor(shapes, 2)
        squares = anchors_of(maps, self.strides, self.spec.scales[:1], ratios=(1.0,))
        anchors = decode(torch.cat([torch.zeros_like(growth), growth], 2), squares, (1, _SHAPE_SPREAD))
        return Guesses(*self._outputs(adapted), anchors, by_anchor([self.location(x) for x in maps], 1)[..., 0])


def _rows(boxes: Tensor, indices: Tensor) -> Tensor:
    return boxes.gather(1, torch.stack([indices] * 4, 2))
