"""A turned box from an upright one, refined by a second look along its own sides (as in arXiv 1812.00155).

An angle has a seam, since a box is the same after half a turn, and a square after a quarter. So the branch gives two
vectors that have none: one at twice the angle, as long as the box is elongated, and one at four times the angle.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from netwright.core.architecture import Architecture
from netwright.tasks.detect.branch import SPARE, Branch, Perceptron, Points, Regions, unit_lattice, with_spare
from netwright.tasks.oriented.overlap import iou

_CHANNELS, _SIDE, _MARGIN = 8, 9, 0.2  # of the second look
_SAME_BOX = 0.8  # upright boxes with a higher IoU would get the same turned box
_ROUNDS = 6  # of suppression. It equals greedy suppression unless a longer chain of boxes each beats the next.
_GUESS_WEIGHT = 0.4  # in the loss


class _Rectangles(NamedTuple):
    centres: Tensor  # [n, 2], like the rest
    sides: Tensor
    directions: Tensor  # of the first side

    def at(self, along: Tensor, across: Tensor) -> Points:
        """From [m] or [n, m] places within each rectangle, from -0.5 to 0.5."""
        (x, y), (length, width), (cos, sin) = (each.split(1, 1) for each in self)
        return x + length * cos * along - width * sin * across, y + length * sin * along + width * cos * across

    @property
    def corners(self) -> Tensor:
        upper = unit_lattice(2, 0.5, self.centres.device)[:2] - 0.5
        return torch.stack(self.at(*torch.cat([upper, -upper]).unbind(1)), 2)


class OrientedBranch(Branch):
    def __init__(self, architecture: Architecture, backbone: dict[int, int], classes: int) -> None:
        super().__init__(architecture, backbone, classes, channels=_CHANNELS, values=7)
        self.refiner = Perceptron(_SIDE**2 * _CHANNELS + 4, 5)

    def shapes(self, maps: Sequence[Tensor], regions: Regions) -> Tensor:
        """[n, 4, 2] corners."""
        return self._refined(maps, regions, _decoded(self.survey(maps, regions), regions.boxes)).corners

    def _refined(self, maps: Sequence[Tensor], regions: Regions, first: _Rectangles) -> _Rectangles:
        points = first.at(*(unit_lattice(_SIDE, _MARGIN, first.centres.device) - 0.5).unbind(1))
        seen = self.read(maps, 1, points, regions.images).permute(1, 0, 2).flatten(1)
        inputs = torch.cat([seen, first.sides.log() - 4, first.directions], 1)
        shift, growth, turn = (
            (0.2 * self.refiner(inputs, self.classes[regions.labels])).clamp(-1, 1).split([2, 2, 1], 1)
        )
        directions = _unit(first.directions + turn * _normal(first.directions))
        return _Rectangles(torch.cat(first.at(*shift.split(1, 1)), 1), first.sides * growth.exp(), directions)

    def losses(self, maps: Sequence[Tensor], regions: Regions, wanted: Tensor) -> dict[str, Tensor]:
        values = self.survey(maps, regions)
        first = _Rectangles(*(each.detach() for each in _decoded(values, regions.boxes)))
        corners, size = self._refined(maps, regions, first).corners, (wanted[:, 2] - wanted[:, 0]).norm(dim=1)
        distance = torch.stack([(corners - wanted.roll(i, 1)).norm(dim=2).mean(1) for i in range(4)]).amin(0) / size
        guess = functional.smooth_l1_loss(values, _encoded(wanted, regions.boxes), reduction="none", beta=0.1).sum(1)
        return {"angle": _GUESS_WEIGHT * guess, "corners": 1 - iou(corners, wanted, torch) + 2 * distance}

    def box_overlap(self, overlap: float) -> float:
        return _SAME_BOX

    def finish(self, maps: Sequence[Tensor], found: Sequence[Tensor], overlap: float) -> tuple[Tensor, ...]:
        """Objects that lie side by side on a slant share most of their upright boxes, so the turned ones decide."""
        boxes, scores, labels, images = found
        regions = with_spare(Regions(boxes, labels, images))
        corners = self.shapes(maps, regions)
        groups = functional.pad(images * self.classes.shape[0] + labels, (0, SPARE), value=-1)
        kept = survivors(corners, functional.pad(scores, (0, SPARE)), groups, overlap)[:-SPARE].nonzero()[:, 0]
        corners = corners[kept]
        return torch.cat([corners.amin(1), corners.amax(1)], 1), scores[kept], labels[kept], images[kept], corners


def survivors(corners: Tensor, scores: Tensor, groups: Tensor, overlap: float) -> Tensor:
    """Which of [n, 4, 2] boxes no surviving box of their group beats (Cluster-NMS, arXiv 2005.03572)."""
    (left, top), (right, bottom) = corners.amin(1).unbind(1), corners.amax(1).unbind(1)
    reaches = (left[:, None] <= right) & (top[:, None] <= bottom)
    first, second = (reaches & reaches.T & (groups[:, None] == groups)).nonzero().unbind(1)
    before = (scores[first] > scores[second]) | ((scores[first] == scores[second]) & (first < second))
    (pairs,) = before.nonzero().unbind(1)
    first, second = first[pairs], second[pairs]
    beats, kept = (iou(corners[first], corners[second], torch) > overlap).float(), torch.ones_like(scores)
    for _ in range(_ROUNDS):
        kept = (torch.zeros_like(scores).scatter_add(0, second, beats * kept[first]) == 0).float()
    return kept > 0


def _encoded(corners: Tensor, boxes: Tensor) -> Tensor:
    """[n, 7]: the centre's shift and the logarithm of the size, relative to an upright box; and the two vectors."""
    centres, extents = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]).clamp(min=1)
    edges = corners[:, 1:3] - corners[:, :2]
    along, across = edges.norm(dim=2).clamp(min=0.5).log().split(1, 1)
    twice, size = _squared(_unit(edges[:, 0])), (along + across) / 2 - extents.log().mean(1, keepdim=True)
    return torch.cat(
        [4 * (corners.mean(1) - centres) / extents, 2 * size, (along - across) * twice, _squared(twice)], 1
    )


def _decoded(values: Tensor, boxes: Tensor) -> _Rectangles:
    centres, extents = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]).clamp(min=1)
    shift, size, elongation, fourfold = values.clamp(-6, 6).split([2, 1, 2, 2], 1)
    twice = _halved(_unit(fourfold + 2 * _squared(elongation)))
    ratio, size = (elongation * twice).sum(1, keepdim=True) / 2, size / 2 + extents.log().mean(1, keepdim=True)
    return _Rectangles(centres + shift / 4 * extents, torch.cat([size + ratio, size - ratio], 1).exp(), _halved(twice))


def _unit(vectors: Tensor) -> Tensor:
    return vectors / ((vectors * vectors).sum(1, keepdim=True) + 1e-12).sqrt()


def _normal(vectors: Tensor) -> Tensor:
    x, y = vectors.split(1, 1)
    return torch.cat([-y, x], 1)


def _squared(vectors: Tensor) -> Tensor:
    """As complex numbers, which doubles their angle."""
    x, y = vectors.split(1, 1)
    return torch.cat([x * x - y * y, 2 * x * y], 1)


def _halved(directions: Tensor) -> Tensor:
    """Unit vectors at half the angle."""
    x, y = directions.split(1, 1)
    cos, sin = (((1 + each) / 2).clamp(min=0).sqrt() for each in (x, -x))
    return torch.cat([cos, torch.where(y < 0, -sin, sin)], 1)


BRANCH = OrientedBranch
