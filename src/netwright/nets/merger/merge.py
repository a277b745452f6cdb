"""From a detector's many boxes to one for each object."""

from typing import Any, Literal

import torch
from torch import Tensor

from netwright.nets.boxes import iou
from netwright.nets.merger.agglomerative import reduce_groups
from netwright.nets.merger.groups import at, least, most, numbered, places, starts, sums
from netwright.nets.merger.mixture import Mixture, boxes_of, divergence, nearest
from netwright.nets.merger.neighbours import neighbours

_ITERATIONS = 2  # of EM after the fast start, which begins close to the result
_SIZE_STEPS, _POSITION_STEP = 1.5, 0.3  # a lattice cell: steps in an octave of size, and a share of the side
_SAME_PEAK = 0.6  # the least IoU at which the fast start joins two boxes
_SCORE_STEPS = 2**24


def em_merge(
    boxes: Tensor,
    scores: Tensor,
    weights: Tensor | None = None,
    groups: Tensor | None = None,
    *,
    overlap: float = 0.5,
    cap: int | None = None,
    start: Literal["fast", "agglomerative"] = "fast",
) -> tuple[Tensor, Tensor, Tensor]:
    """Merge [n, 4] boxes (x1, y1, x2, y2) with [n] scores from 0 to 1, and return boxes, scores and groups.

    `weights` are those of the Gaussians, such as Soft-IoU's; by default the scores. Boxes of different `groups`, such
    as classes, never merge. Of two results with an IoU above `overlap` the weaker goes, and a group keeps its best
    `cap`. The results are ordered by group, and then by falling score.
    """
    # One more box, in a group of its own, spares every step the empty case.
    groups = _led_by(0, (torch.zeros_like(scores, dtype=torch.long) if groups is None else groups) + 1)
    f = Mixture.of(
        torch.cat([boxes.new_tensor([[0, 0, 1, 1]]), boxes]), _led_by(1, scores if weights is None else weights)
    )
    scores = _led_by(0, scores.float())
    if start == "fast":
        cells, count = _lattice(f, groups)
        parts, scores, groups = f.merged(cells, count), most(scores, cells, count), most(groups, cells, count)
        i, j = neighbours(parts.means, parts.sizes, groups)
        clusters = _refine(parts, _peaks(parts, scores, i, j, max(overlap, _SAME_PEAK)), i, j)
    else:
        cells, count, parts = places(groups), torch.tensor(len(groups), device=groups.device), f
        i, j = neighbours(f.means, f.sizes, groups)
        clusters = reduce_groups(f, groups)
    merged = _recover(f, parts.merged(clusters, count), at(clusters, cells), count)
    scores = most(scores, clusters, count)  # -1 for an empty cluster
    beaten = _beaten(merged, scores, at(clusters, i), at(clusters, j), overlap)
    kept = ((scores >= 0) & (groups > 0) & ~beaten).nonzero().flatten()  # a cluster has its namesake's group
    kept = kept[(2 * groups[kept].double() - scores[kept].double()).sort().indices]
    if cap is not None:
        place, owners = places(kept), groups[kept]
        kept = kept[(place - least(place, owners, groups.max() + 1)[owners] < cap).nonzero().flatten()]
    return merged.transpose(0, 1)[kept], scores[kept], groups[kept] - 1


def _led_by(value: int, values: Tensor) -> Tensor:
    return torch.cat([values.new_tensor([value]), values])


def _lattice(f: Mixture, groups: Tensor) -> tuple[Tensor, Tensor]:
    """Numbers for the cells of a fine lattice over position and size. The boxes of a cell move as one from here on.

    The lattice is anchored at each group's first box, so that it shifts and scales with the boxes.
    """
    first = at(least(places(groups), groups, groups.max() + 1), groups)
    sizes = f.sizes
    unit = at(sizes, first)
    octave = ((sizes / unit).log2() * _SIZE_STEPS).round().clamp(-31, 31)
    step = unit * _POSITION_STEP * (octave * (0.6931472 / _SIZE_STEPS)).exp()
    position = ((f.means - at(f.means, first)) / step).round().clamp(-32767, 32767)
    across, down = (octave * 65536 + position).long().unbind(0)
    return numbered((groups * 2**22 + across) * 2**22 + down)


def _ranks(scores: Tensor) -> Tensor:
    """Whole numbers in the order of the scores. None is equal to another, and each holds its place as a remainder."""
    return (scores * _SCORE_STEPS).long() * scores.shape[0] + places(scores)


def _peaks(f: Mixture, scores: Tensor, i: Tensor, j: Tensor, overlap: float) -> Tensor:
    """The fast start: each Gaussian climbs to its best close neighbour, and on to that one's. This also settles K."""
    boxes, count = boxes_of(f.means, f.sizes), scores.shape[0]
    close = (iou(at(boxes, i), at(boxes, j), dim=0) > overlap) | (i == j)
    uphill = most(at(_ranks(scores), j) * close.long(), i, count) % count
    return at(uphill, uphill)


def _refine(f: Mixture, clusters: Tensor, i: Tensor, j: Tensor) -> Tensor:
    """EM in which a Gaussian chooses among the clusters of its neighbours, its own included."""
    choosers, count = f.take(i), clusters.shape[0]
    for _ in range(_ITERATIONS):
        options = at(clusters, j)
        clusters = nearest(divergence(choosers, f.merged(clusters, count).take(options)), i, options, count)
    return clusters


def _recover(f: Mixture, g: Mixture, clusters: Tensor, count: Any) -> Tensor:
    """[4, count]: each cluster's mean, with the median sides of its boxes that are centred in its 2-sigma ellipse."""
    own = g.take(clusters)
    offsets = f.means - own.means
    members = ((offsets * offsets / own.variances).sum(0) <= 4).nonzero().flatten()
    clusters, sizes = at(clusters, members), at(f.sizes, members)
    ordered = sizes.gather(1, (clusters.double() + 1 - 1 / (1 + sizes.double())).sort(1).indices)
    counts = sums(torch.ones_like(clusters), clusters, count)
    twice_middle = (2 * starts(counts) + counts - 1) * counts.clamp(max=1)
    lower, upper = (torch.div(twice_middle + odd, 2, rounding_mode="trunc") * counts.clamp(max=1) for odd in (0, 1))
    return boxes_of(g.means, (at(ordered, lower) + at(ordered, upper)) / 2)


def _beaten(boxes: Tensor, scores: Tensor, a: Tensor, b: Tensor, overlap: float) -> Tensor:
    """Which clusters overlap a better one among the pairs `a` and `b`."""
    apart = (a != b).nonzero().flatten()
    a, b, ranks = a[apart], b[apart], _ranks(scores)
    clash = iou(at(boxes, a), at(boxes, b), dim=0) > overlap
    return sums(clash.long(), torch.where(ranks[a] < ranks[b], a, b), scores.shape[0]) > 0
