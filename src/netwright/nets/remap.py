"""Carrying weights over to a network of another depth or width."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


@torch.no_grad()
def overlay(target: Tensor, source: Tensor) -> None:
    """Copy the leading rows and columns that both have. Those rows ignore any further inputs, so that a wider layer
    starts out as the narrower one; further rows keep their values."""
    shared = tuple(slice(min(sizes)) for sizes in zip(target.shape, source.shape, strict=True))
    target[shared[:1]] = 0
    target[shared] = source[shared].to(target.device)


def remap(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Overlay each tensor that has a namesake in `weights` with the same kernel size."""
    for name, tensor in module.state_dict().items():
        if name in weights and weights[name].shape[2:] == tensor.shape[2:]:
            overlay(tensor, weights[name])
