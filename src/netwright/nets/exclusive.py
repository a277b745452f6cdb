"""RegularFace's exclusive regularisation (Zhao, Xu and Cheng, CVPR 2019)."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_BLOCK = 1024  # rows of the cosine matrix that exist at one time, and columns


def exclusive_regularization(weight: Tensor, classes: Tensor | None = None) -> Tensor:
    """The mean over the rows of `weight`, [classes, dimension], of each one's cosine with its nearest other row.

    With `classes`, the mean is over those rows alone, which takes time in proportion to their number.
    """
    with torch.autocast(weight.device.type, enabled=False):
        if classes is None:
            return _Exclusive.apply(weight)
        nearest = _nearest(weight.detach(), classes).indices
        own, other = functional.normalize(weight[torch.cat([classes, nearest])]).chunk(2)
        return (own * other).sum(1).mean()


@torch.no_grad()
def separability(weight: Tensor, classes: Tensor | None = None) -> tuple[float, float]:
    """The mean and standard deviation of those cosines. Lower is better."""
    if classes is None:
        cosines = _neighbours(weight / _lengths(weight))[0]
    else:
        cosines = torch.cat([_nearest(weight, some).values for some in classes.split(256)])
    return float(cosines.mean()), float(cosines.std(correction=0))


def _lengths(weight: Tensor) -> Tensor:
    if weight.ndim != 2 or len(weight) < 2:
        raise ValueError(f"Expected [classes, dimension] with at least two classes, not {list(weight.shape)}.")
    return weight.norm(dim=1, keepdim=True).clamp(min=1e-12)


def _nearest(weight: Tensor, classes: Tensor) -> torch.return_types.max:
    cosines = (functional.normalize(weight[classes]) @ weight.T).div_(_lengths(weight).T)
    return cosines.scatter_(1, classes[:, None], -math.inf).max(1)


def _neighbours(units: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's largest cosine with another, and which that is. The matrix is symmetric, so half of it is enough."""
    best, nearest = units.new_full((len(units),), -math.inf), units.new_zeros(len(units), dtype=torch.long)
    for top in range(0, len(units), _BLOCK):
        for left in range(top, len(units), _BLOCK):
            block = units[top : top + _BLOCK] @ units[left : left + _BLOCK].T
            if left == top:
                block.fill_diagonal_(-math.inf)
            for cosines, first, offset in [(block, top, left), (block.T, left, top)][: 1 + (left > top)]:
                if cosines.is_cpu:  # where finding a maximum's place is far slower than its value, and few rows improve
                    rows = (cosines.amax(1) > best[first : first + len(cosines)]).nonzero()[:, 0]
                else:
                    rows = torch.arange(len(cosines), device=cosines.device)
                values, places = cosines[rows].max(1)
                better, rows = values > best[first + rows], first + rows
                best[rows], nearest[rows] = (
                    values.where(better, best[rows]),
                    (offset + places).where(better, nearest[rows]),
                )
    return best, nearest


class _Exclusive(torch.autograd.Function):
    """The gradient by hand needs two copies of the weights, where autograd would keep six."""

    @staticmethod
    def forward(context: Any, weight: Tensor) -> Tensor:
        cosines, nearest = _neighbours(weight / _lengths(weight))
        context.save_for_backward(weight, cosines, nearest)
        return cosines.mean()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, outer: Tensor) -> Tensor:
        weight, cosines, nearest = context.saved_tensors
        lengths = _lengths(weight)
        units = weight / lengths
        pulls = units[nearest].index_add_(0, nearest, units)  # from a row's neighbour, and those whose neighbour it is
        along = cosines.index_add(0, nearest, cosines)[:, None]
        return pulls.addcmul_(units, along, value=-1).mul_(outer / (len(weight) * lengths))
