"""Finds which boxes touch, in time that grows with their number rather than with its square."""

import torch
from torch import Tensor

from netwright.nets.merger.groups import at, expand, starts, sums

_CELL = 0.7  # of a typical box's side
_ROW, _GROUP = 7919, 15_485_863  # primes that spread cells over the buckets


def neighbours(centres: Tensor, sizes: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """All pairs (i, j) of one group in which box j holds the centre of box i. Boxes are [2, n] centres and sizes.

    Each box is filed under every cell of a grid that it covers, and each centre looks in its own cell's bucket. Cells
    that share a bucket only add pairs that the last test rejects, or repeat a pair.
    """
    cell = _CELL * (sizes * sizes).mean(1, keepdim=True).sqrt()  # so that a few huge boxes cannot cover many cells
    low, high, own = ((each / cell).floor().long() for each in (centres - sizes / 2, centres + sizes / 2, centres))
    columns, rows = (high - low + 1).unbind(0)
    filed, place = expand(columns * rows)
    buckets = 2 * filed.shape[0] + 1

    def code(cells: Tensor) -> Tensor:
        return cells[0] + cells[1] * _ROW + groups * _GROUP

    across = at(columns, filed)
    down = torch.div(place, across, rounding_mode="trunc")
    keys = (at(code(low), filed) + place + down * (_ROW - across)) % buckets
    counts, wanted = sums(torch.ones_like(keys), keys, buckets), code(own) % buckets
    i, place = expand(at(counts, wanted))
    j = at(at(filed, keys.sort().indices), at(at(starts(counts), wanted), i) + place)
    reach = (at(centres, i) - at(centres, j)).abs() <= at(sizes / 2, j)
    near = (reach[0] & reach[1] & (at(groups, i) == at(groups, j))).nonzero().flatten()
    return at(i, near), at(j, near)
