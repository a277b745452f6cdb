"""RoIAlign (arXiv 1703.06870) over a feature pyramid."""

import itertools
import math
from collections.abc import Sequence

import torch
import torchvision
from torch import Tensor
from torch.nn import functional

from netwright.nets.anchors import centre_and_size

BINS = 7
_SAMPLES = 2  # along each side of a bin
_FINEST_CELLS = 14  # a region goes to the coarsest level on which it spans this many cells


def pool_regions(maps: Sequence[Tensor], strides: Sequence[int], boxes: Tensor, images: Tensor) -> Tensor:
    """[n, channels, 7, 7] for [n, 4] boxes that lie within the batch's `images`, each from the level that suits it."""
    width, height = centre_and_size(boxes)[1].unbind(1)
    levels = ((width * height).log2() / 2 - math.log2(_FINEST_CELLS * strides[0])).floor().clamp(0, len(maps) - 1)
    if maps[0].requires_grad and not maps[0].is_cuda:
        return _as_weighted_sums(maps, strides, boxes, images, levels.long())
    regions = torch.cat([images[:, None].float(), boxes], 1)
    members = [(levels == i).nonzero()[:, 0] for i in range(len(maps))]
    pooled = [
        torchvision.ops.roi_align(x.float(), regions[rows], BINS, 1 / stride, _SAMPLES, aligned=True)
        for x, stride, rows in zip(maps, strides, members, strict=True)
    ]
    return pooled[0] if len(maps) == 1 else torch.cat(pooled).index_select(0, torch.cat(members).argsort())


def _as_weighted_sums(
    maps: Sequence[Tensor], strides: Sequence[int], boxes: Tensor, images: Tensor, levels: Tensor
) -> Tensor:
    """The same values, each a weighted sum of 16 cells. On a CPU, its backward pass is several times faster than
    that of torchvision's operator."""
    tables = [x.float().permute(0, 2, 3, 1).flatten(0, 2) for x in maps]
    firsts = torch.tensor(list(itertools.accumulate(map(len, tables), initial=0)))[levels]
    extents = torch.tensor([(x.shape[3], x.shape[2]) for x in maps])[levels]
    low, high = (boxes / torch.tensor(strides)[levels, None] - 0.5)[..., None].split(2, 1)
    last = extents[..., None] - 1
    points = low + (high - low) * (torch.arange(BINS * _SAMPLES) + 0.5) / (BINS * _SAMPLES)  # [n, 2, samples]
    points = points.nan_to_num().relu().minimum(last)
    before, share = points.long(), points.frac()
    across, down = torch.stack([before, (before + 1).minimum(last)], 3).unflatten(2, (BINS, -1)).flatten(3).unbind(1)
    x_share, y_share = (torch.stack([1 - share, share], 3) / _SAMPLES).unflatten(2, (BINS, -1)).flatten(3).unbind(1)
    rows = (firsts + images * extents.prod(1))[:, None, None] + down * extents[:, :1, None]
    cells = (rows[:, :, None, :, None] + across[:, None, :, None, :]).flatten(3).flatten(0, 2)
    weights = (y_share[:, :, None, :, None] * x_share[:, None, :, None, :]).view_as(cells)
    sums = functional.embedding_bag(cells, torch.cat(tables), per_sample_weights=weights, mode="sum")
    return sums.unflatten(0, (-1, BINS, BINS)).permute(0, 3, 1, 2)
