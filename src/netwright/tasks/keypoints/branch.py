"""Keypoints from a heat map for each, read within the box. A coarse prior tells neighbours' points apart."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from netwright.core.architecture import Architecture
from netwright.tasks.detect.branch import Branch, Regions, enlargement, lattice, unit_lattice

_SIDE, _MARGIN, _PARTS = 20, 0.125, 6  # the cells of a heat map, and of a prior, along each side of a widened box
_CELL = (1 + 2 * _MARGIN) / _SIDE  # as a share of the box
_REACH = 2.5 * _CELL  # from the hottest cell, within which the others count
_GAIN = 3  # logits have far to travel, so they take larger steps
_HEAT_WEIGHT, _PLACE_WEIGHT = 1.5, 10.0


class KeypointBranch(Branch):
    def __init__(self, architecture: Architecture, backbone: dict[int, int], classes: int) -> None:
        points = architecture.points
        super().__init__(architecture, backbone, classes, channels=points, values=points * (_PARTS**2 + 1))
        self._points = points

    def shapes(self, maps: Sequence[Tensor], regions: Regions) -> Tensor:
        """[n, points, 3]: x, y, and the chance that the point is visible."""
        (heat, visible), (low, high) = self._logits(maps, regions), regions.boxes[:, None].split(2, 2)
        cells = unit_lattice(_SIDE, _MARGIN, heat.device)
        places = _mean_near(heat, cells[heat.argmax(2)], cells)
        return torch.cat([low + places * (high - low), visible.sigmoid()], 2)

    def _logits(self, maps: Sequence[Tensor], regions: Regions) -> tuple[Tensor, Tensor]:
        """[n, points, cells] and [n, points, 1]."""
        heat = self.read(maps, 1, lattice(regions.boxes, _SIDE, _MARGIN), regions.images).transpose(0, 1)
        prior, visible = self.survey(maps, regions).unflatten(1, (self._points, _PARTS**2 + 1)).split([_PARTS**2, 1], 2)
        return _GAIN * heat + prior @ enlargement((_PARTS, _SIDE), heat.device), visible

    def losses(self, maps: Sequence[Tensor], regions: Regions, wanted: Tensor) -> dict[str, Tensor]:
        """A point is shared among its four nearest cells, so that their mean is its place."""
        (heat, visible), (low, high) = self._logits(maps, regions), regions.boxes[:, None].split(2, 2)
        cells, places = unit_lattice(_SIDE, _MARGIN, heat.device), (wanted[..., :2] - low) / (high - low).clamp(min=1)
        counted = ((places - 0.5).abs() <= 0.5 + _MARGIN).all(2).float()
        places, weights = places.nan_to_num().clamp(cells[0], cells[-1]), counted / counted.sum(1, True).clamp(min=1)
        across, down = (1 - (places[..., None] - cells[:_SIDE, 0]).abs() / _CELL).relu().unbind(2)
        entropy = -(heat.log_softmax(2) * (down[..., None] * across[..., None, :]).flatten(2)).sum(2)
        distance = (_mean_near(heat, places, cells) - places).abs().sum(2)
        return {
            "keypoints": ((_HEAT_WEIGHT * entropy + _PLACE_WEIGHT * distance) * weights).sum(1),
            "visible": functional.binary_cross_entropy_with_logits(visible, wanted[..., 2:], reduction="none").mean(
                (1, 2)
            ),
        }


def _mean_near(heat: Tensor, places: Tensor, cells: Tensor) -> Tensor:
    """[n, points, 2]: the mean of the cells near `places`, by their heat. Any other peak would pull it aside."""
    across, down = (((places[..., None] - cells[:_SIDE, 0]).abs() > _REACH).float() * -1e4).unbind(2)
    return (heat + (down[..., None] + across[..., None, :]).flatten(2)).softmax(2) @ cells


BRANCH = KeypointBranch
