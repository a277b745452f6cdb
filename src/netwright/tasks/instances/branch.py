"""Masks as a blend of a few shared prototypes, weighted differently in each part of a box (BlendMask, arXiv
2001.00309)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from netwright.core.architecture import Architecture
from netwright.tasks.detect.branch import Branch, Regions, enlargement, lattice
from netwright.tasks.instances.shapes import MARGIN, SIDE

_PROTOTYPES, _PARTS = 8, 7  # the second along each side of a box
_WEIGHT = 3.0  # of the loss


class MaskBranch(Branch):
    def __init__(self, architecture: Architecture, backbone: dict[int, int], classes: int) -> None:
        super().__init__(architecture, backbone, classes, channels=_PROTOTYPES, values=(_PROTOTYPES + 1) * _PARTS**2)

    def shapes(self, maps: Sequence[Tensor], regions: Regions) -> Tensor:
        """[n, SIDE, SIDE] logits."""
        prototypes = self.read(maps, 1, lattice(regions.boxes, SIDE, MARGIN), regions.images)
        parts = self.survey(maps, regions).unflatten(1, (_PROTOTYPES + 1, _PARTS**2)).transpose(0, 1)
        weights, prior = (parts @ enlargement((_PARTS, SIDE), parts.device)).split([_PROTOTYPES, 1])
        return (((weights + 1) * prototypes).sum(0) + prior[0]).unflatten(1, (SIDE, SIDE))

    def losses(self, maps: Sequence[Tensor], regions: Regions, wanted: Tensor) -> dict[str, Tensor]:
        logits, wanted = self.shapes(maps, regions).flatten(1), wanted.flatten(1)
        entropy = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none").mean(1)
        shares = torch.sigmoid(logits)
        dice = 1 - (2 * (shares * wanted).sum(1) + 1) / ((shares + wanted).sum(1) + 1)
        return {"mask": _WEIGHT * (entropy + dice)}


BRANCH = MaskBranch
