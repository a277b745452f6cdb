"""Operations on ragged groups of a tensor's last axis. All of them export to ONNX with sizes that vary."""

from typing import Any

import torch
from torch import Tensor


def sums(values: Tensor, groups: Tensor, count: Any) -> Tensor:
    """[..., count] for [..., n] values and their [n] groups."""
    return _reduce(values, groups, count, "add", 0)


def least(values: Tensor, groups: Tensor, count: Any) -> Tensor:
    return _reduce(values, groups, count, "min", 2**62)


def most(values: Tensor, groups: Tensor, count: Any) -> Tensor:
    """An empty group's is -1."""
    return _reduce(values, groups, count, "max", -1)


def at(values: Tensor, indices: Tensor) -> Tensor:
    """`values[..., indices]` for one or two axes, as the operator that ONNX Runtime runs several times faster."""
    return values.gather(-1, torch.stack([indices] * int(values.shape[0])) if values.ndim > 1 else indices)


def places(values: Tensor) -> Tensor:
    return torch.arange(values.shape[-1], device=values.device)


def starts(counts: Tensor) -> Tensor:
    return counts.cumsum(0) - counts


def expand(counts: Tensor) -> tuple[Tensor, Tensor]:
    """Counts of (2, 0, 3) give the groups (0, 0, 2, 2, 2), and the places (0, 1, 0, 1, 2) within them."""
    ends = counts.cumsum(0)
    groups = sums(torch.ones_like(ends), ends, ends[-1] + 1).cumsum(0)[:-1]
    return groups, places(groups) - at(ends - counts, groups)


def numbered(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Numbers from 0 that are equal where `keys` are, and how many there are."""
    ordered, order = keys.sort()
    numbers = (ordered != torch.cat([ordered[:1], ordered[:-1]])).long().cumsum(0)
    return numbers.scatter(0, order, numbers), numbers[-1] + 1


def _reduce(values: Tensor, groups: Tensor, count: Any, how: str, empty: int) -> Tensor:
    start = torch.full((*map(int, values.shape[:-1]), count), empty, dtype=values.dtype, device=values.device)
    return _Scatter.apply(start, groups.expand_as(values) if values.ndim > 1 else groups, values, how)


class _Scatter(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, start: Tensor, groups: Tensor, values: Tensor, how: str) -> Tensor:
        return start.scatter_reduce(-1, groups, values, {"add": "sum", "min": "amin", "max": "amax"}[how])

    @staticmethod
    def symbolic(graph: Any, start: Any, groups: Any, values: Any, how: str) -> Any:
        result = graph.op("ScatterElements", start, groups, values, axis_i=-1, reduction_s=how)
        return result.setType(start.type().with_sizes([None] * start.type().dim()))
