"""Mixtures of axis-aligned Gaussians in the plane, and the two steps that reduce them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from netwright.nets.merger.groups import at, least, sums

_TINY = 1e-12
_LEAST_SIDE = 1e-3
_RESOLUTION = 2**20  # steps into which a unit of divergence is cut, to pack it with a cluster's number


class Mixture(NamedTuple):
    weights: Tensor  # [n]; only their ratios matter
    means: Tensor  # [2, n]: x and y
    variances: Tensor  # [2, n]

    @classmethod
    def of(cls, boxes: Tensor, weights: Tensor) -> Mixture:
        """[n, 4] boxes, each two deviations from its centre to its sides."""
        low, high = boxes.float().transpose(0, 1).split(2)
        deviations = (high - low).clamp(min=_LEAST_SIDE) / 4
        return cls(weights.float().clamp(min=1e-6), (low + high) / 2, deviations * deviations)

    @property
    def sizes(self) -> Tensor:
        return 4 * self.variances.sqrt()

    def take(self, indices: Tensor) -> Mixture:
        return Mixture(*(at(each, indices) for each in self))

    def merged(self, clusters: Tensor, count: Any) -> Mixture:
        """The M step: for each cluster, the Gaussian with its members' weight, mean and variance."""
        weights = sums(self.weights, clusters, count)
        shares = self.weights / at(weights, clusters)
        means = sums(shares * self.means, clusters, count)
        offsets = self.means - at(means, clusters)  # subtracting squares instead would cancel badly
        return Mixture(weights, means, sums(shares * (self.variances + offsets * offsets), clusters, count) + _TINY)


def divergence(f: Mixture, g: Mixture) -> Tensor:
    """KL(f || g) of each pair."""
    offsets, ratios = f.means - g.means, f.variances / g.variances
    return ((ratios + offsets * offsets / g.variances - ratios.log()).sum(0) - 2) / 2


def nearest(divergences: Tensor, owners: Tensor, clusters: Tensor, count: Any) -> Tensor:
    """The E step, from a list of pairs: for each of `count` owners, the cluster with the least divergence from it.
    Clusters are numbered below `count` too."""
    packed = (divergences.clamp(0.0, 1e6) * _RESOLUTION).long() * count + clusters
    return least(packed, owners, count) % count


def boxes_of(centres: Tensor, sizes: Tensor) -> Tensor:
    """[4, n]."""
    halves = sizes / 2
    return torch.cat([centres - halves, centres + halves])
