"""Muon's step (arXiv 2502.16982), which moves a layer's weights about equally far in all directions."""

import math

import torch
from torch import Tensor, nn

_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 4  # each takes a small singular value 3.4 times as near to one
_SIZE = 0.2  # the root mean square of a step, which is about AdamW's
_MOST_RANK = 256  # the cost grows with its cube


def suits(layer: nn.Module) -> bool:
    """Hidden convolutions that mix channels. They are those without a bias, since a norm follows them."""
    return (
        type(layer) is nn.Conv2d
        and layer.bias is None
        and layer.groups == 1
        and min(layer.in_channels, layer.out_channels) > 3
        and min(layer.weight.flatten(1).shape) <= _MOST_RANK
    )


def orthogonalised(direction: Tensor) -> Tensor:
    """[outputs, inputs, h, w] with the singular values of its matrix made about equal.

    The Newton-Schulz iteration runs on the Gram matrix of the shorter side, which halves its cost.
    """
    filters = direction.permute(0, 2, 3, 1)
    x = filters.flatten(1) / filters.abs().amax().clamp(min=1e-30)
    wide = x.shape[0] <= x.shape[1]
    gram, (a, b, c) = x @ x.T if wide else x.T @ x, _QUINTIC
    bound = gram.norm().clamp(min=1)
    gram, whitening = gram / bound, None
    for i in range(_ITERATIONS):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        whitening = factor if whitening is None else factor @ whitening
        gram = factor @ gram @ factor if i + 1 < _ITERATIONS else gram
    assert whitening is not None
    whitening *= _SIZE * math.sqrt(max(x.shape)) / bound.sqrt()
    return (whitening @ x if wide else x @ whitening).view(filters.shape).permute(0, 3, 1, 2)
