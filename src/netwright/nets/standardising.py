"""Weight Standardization (arXiv 1903.10520) with GroupNorm. Neither depends on the batch's size."""

import math

import torch
from torch import Tensor, nn

_EPSILON = 1e-10  # under the root, where it keeps the gradient of a constant filter finite


class StandardisedConv2d(nn.Conv2d):
    """Each filter is brought to zero mean and unit deviation at every call, and gradients flow through that."""

    def standardised(self) -> Tensor:
        variance, mean = torch.var_mean(self.weight, (1, 2, 3), keepdim=True)
        return (self.weight - mean) * (variance + _EPSILON).rsqrt()

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.standardised(), self.bias)


def use_group_norm(module: nn.Module) -> None:
    """Convert a backbone in which every convolution feeds a BatchNorm."""
    for name, child in module.named_children():
        if isinstance(child, nn.Conv2d):
            child.__class__ = StandardisedConv2d
        elif isinstance(child, nn.BatchNorm2d):
            norm = nn.GroupNorm(math.gcd(32, child.num_features), child.num_features)
            norm.weight, norm.bias = child.weight, child.bias
            activation = getattr(child, "act", None)  # timm keeps it inside the norm
            setattr(module, name, nn.Sequential(norm, activation) if activation else norm)
        else:
            use_group_norm(child)


@torch.no_grad()
def fold_standardisation(module: nn.Module) -> None:
    """Turn standardised convolutions into plain ones with the same output, for export."""
    for layer in module.modules():
        if isinstance(layer, StandardisedConv2d):
            layer.weight = nn.Parameter(layer.standardised())
            layer.__class__ = nn.Conv2d  # type: ignore[assignment]
