"""The paper's reduction: merge the nearest means until K remain, then run EM over all pairs to convergence.

Its loops depend on the data, so it runs in torch only, and its time grows with the square of the number of boxes.
"""

import math

import torch
from torch import Tensor

from netwright.nets.merger.groups import places
from netwright.nets.merger.mixture import Mixture, boxes_of, divergence

_MOST_ITERATIONS = 20
_MOST_PAIRS = 1 << 20  # held at once


def reduce_groups(f: Mixture, groups: Tensor) -> Tensor:
    """Each Gaussian's cluster, named after a Gaussian of its group. K mean boxes fill the box around a group."""
    clusters = places(groups)
    for group in groups.unique():
        (rows,) = (groups == group).nonzero(as_tuple=True)
        part = f.take(rows)
        low, high = boxes_of(part.means, part.sizes).split(2)
        count = math.ceil(((high.amax(1) - low.amin(1)) / part.sizes.mean(1)).prod() - 1e-3)
        clusters[rows] = rows[converge(part, agglomerate(part, max(1, count)))]
    return clusters


def agglomerate(f: Mixture, count: int) -> Tensor:
    """Each Gaussian's cluster. Every cluster remembers its nearest one, so a merge costs one row of distances."""
    means, weights, clusters = f.means.T.double(), f.weights.double(), places(f.weights)
    gone, partners = torch.zeros_like(weights), clusters.clone()  # `gone` is infinite once a cluster is absorbed
    gaps = torch.zeros_like(weights)

    def look_around(rows: Tensor) -> None:
        for some in rows.split(max(1, _MOST_PAIRS // len(means))):
            distances = torch.cdist(means[some], means, compute_mode="donot_use_mm_for_euclid_dist") + gone
            gaps[some], partners[some] = distances.scatter_(1, some[:, None], math.inf).min(1)

    look_around(clusters)
    for _ in range(len(means) - count):
        a = int(gaps.argmin())
        b = int(partners[a])
        means[a] = means[a].lerp(means[b], weights[b] / (weights[a] + weights[b]))
        weights[a] += weights[b]
        gone[b] = gaps[b] = math.inf
        clusters[clusters == b] = a
        # A cluster to which `a` has now come nearest need not look again: that pair is found from `a`.
        look_around((((partners == a) | (partners == b)) & (gone == 0)).nonzero()[:, 0])
    return clusters


def converge(f: Mixture, clusters: Tensor, iterations: int = _MOST_ITERATIONS) -> Tensor:
    """E and M steps until the assignments repeat. Empty clusters drop out."""
    for _ in range(iterations):
        names = clusters.unique()
        g = f.merged(clusters, len(clusters)).take(names)
        g = Mixture(g.weights, g.means[:, None], g.variances[:, None])
        parts = (f.take(rows) for rows in places(clusters).split(max(1, _MOST_PAIRS // len(names))))
        best = [divergence(Mixture(w, m[..., None], v[..., None]), g).argmin(1) for w, m, v in parts]
        before, clusters = clusters, names[torch.cat(best)]
        if torch.equal(before, clusters):
            break
    return clusters
