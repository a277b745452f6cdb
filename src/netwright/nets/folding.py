"""Folds BatchNorm into the convolution before it, which spares a pass over each map."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn
from torch.nn.utils import fuse_conv_bn_eval


@contextmanager
def folded(network: nn.Module) -> Iterator[None]:
    """For a while, in which `network` neither learns nor is saved. Only in timm's blocks and in sequences is a norm
    known to read the layer that is listed before it."""
    swaps: list[tuple[nn.Module, str, nn.Module, nn.Module]] = []
    for parent in network.modules():
        if isinstance(parent, nn.Sequential) or type(parent).__module__.startswith("timm."):
            for (first, layer), (second, norm) in itertools.pairwise(parent.named_children()):
                if type(layer) is nn.Conv2d and isinstance(norm, nn.BatchNorm2d):
                    swaps.append((parent, first, layer, fuse_conv_bn_eval(layer, norm)))
                    swaps.append((parent, second, norm, getattr(norm, "act", nn.Identity())))
    for parent, name, _, new in swaps:
        setattr(parent, name, new)
    try:
        yield
    finally:
        for parent, name, old, _ in swaps:
            setattr(parent, name, old)
