"""Decoupled convolution (arXiv 1804.08071): a magnitude of the patch's norm, times an activation of its angle."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from netwright.core.operator import Angular, Magnitude, Operator, Remedy, Weighting

_SLOPE = 0.5  # of seg beyond its radius
_CURVATURE, _FIRST_CURVATURE, _LEAST_CURVATURE = 0.3, 0.7, 0.05
_PROJECTION_STEPS = 100
ORTHONORMALITY = 1e-5  # the paper's weight for that term


class DecoupledConv2d(nn.Conv2d):
    """Takes `nn.Conv2d`'s arguments, but has no bias unless asked. Both remedies act within `forward`, so any
    optimiser will do. Leave `weight` out of weight decay, and add `orthonormality` to the loss in its place."""

    mean_norm: Tensor
    batches: Tensor

    def __init__(
        self,
        *args: Any,
        magnitude: Magnitude = "tanh",
        angular: Angular = "cosine",
        weighting: Weighting = "none",
        remedy: Remedy = "none",
        learn_curvature: bool = False,
        momentum: float = 0.01,
        eps: float = 1e-4,
        **kwargs: Any,
    ) -> None:
        if len(args) < 8:  # the place of `bias`
            kwargs.setdefault("bias", False)
        super().__init__(*args, **kwargs)
        self.operator = Operator(
            magnitude=magnitude, angular=angular, weighting=weighting, remedy=remedy, learn_curvature=learn_curvature
        )
        self.momentum, self.eps, self._steps = momentum, eps, 0
        ones = self.weight.new_ones(self.out_channels)
        nn.init.kaiming_normal_(self.weight)
        self.radius = nn.Parameter(ones.clone()) if magnitude in ("ball", "tanh", "seg") else None
        self.curvature = nn.Parameter(_FIRST_CURVATURE * ones) if learn_curvature else None
        self.register_buffer("mean_norm", self.weight.new_ones(()))  # of patches; the radius is relative to it
        self.register_buffer("batches", self.weight.new_zeros(()))

    def reset_running_stats(self) -> None:
        self.batches.zero_()

    def forward(self, x: Tensor) -> Tensor:
        operator = self.operator
        kernel, length = self._kernel()
        if operator.magnitude == "linear" and operator.angular == "cosine":
            return self._conv_forward(
                x, kernel * length[:, None] if operator.weighting == "linear" else kernel, self.bias
            )
        dots = self._conv_forward(x, kernel, None)
        norms = self._patch_norms(x)
        magnitude = self._magnitude(norms, length)
        if operator.weighting == "linear":
            magnitude = magnitude * length
        if operator.angular == "cosine":
            result = dots * (magnitude / norms).to(dots.dtype)
        else:
            result = (magnitude * self._angular(dots / norms)).to(dots.dtype)
        return result if self.bias is None else result + self.bias[:, None, None].to(result.dtype)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, {self.operator.summary}"

    def _kernel(self) -> tuple[Tensor, Tensor]:
        """Of unit length, and the lengths as [channels, 1, 1]."""
        weight: Tensor = self.weight
        if self.training and torch.is_grad_enabled():
            self._steps += 1
            if self.operator.remedy == "projection" and self._steps % _PROJECTION_STEPS == 1:
                weight.data.div_(self._lengths(weight.data))
            elif self.operator.remedy == "weighted-gradients":  # the same values, with a gradient `length` times theirs
                weight = weight.detach() + (weight - weight.detach()) * self._lengths(weight.detach())
        length = self._lengths(weight)
        return weight / length, length[:, 0]

    def _lengths(self, weight: Tensor) -> Tensor:
        return ((weight * weight).sum((1, 2, 3), keepdim=True) + self.eps).sqrt()

    def _patch_norms(self, x: Tensor) -> Tensor:
        """Squares are summed over channels first, which leaves one map for each group to sum over the window."""
        with torch.autocast(x.device.type, enabled=False):
            x = x.to(torch.promote_types(x.dtype, torch.float32))
            if self.groups > 1:
                squares = (x * x).unflatten(-3, (self.groups, self.in_channels // self.groups)).sum(-3)
            elif torch.onnx.is_in_onnx_export():  # one pass in ONNX Runtime, but slow in torch
                squares = torch.linalg.vector_norm(x, dim=-3, keepdim=True).square()
            else:
                squares = (x * x).sum(-3, keepdim=True)
            window = torch.ones(self.groups, 1, *self.kernel_size, dtype=x.dtype, device=x.device)
            norms = (self._conv_forward(squares, window, None).clamp(min=0) + self.eps).sqrt()
        copies = self.out_channels // self.groups
        return norms.repeat_interleave(copies, x.ndim - 3) if self.groups > 1 and copies > 1 else norms

    def _magnitude(self, norms: Tensor, length: Tensor) -> Tensor:
        kind, weighting = self.operator.magnitude, self.operator.weighting
        if self.radius is None:
            if kind in ("sphere", "linear"):
                return norms if kind == "linear" else torch.ones_like(norms)
            return norms.log1p() + norms if kind == "mix" else norms.log1p()
        radius = (self.radius[:, None, None] ** 2 + self.eps) * self._usual(norms)
        if kind == "seg":
            return _SLOPE * norms + (1 - _SLOPE) * torch.minimum(norms, radius)
        reach = norms * ((length if weighting == "joint" else 1) / radius)
        if kind == "ball":
            return reach.clamp(max=1)
        return reach.tanh_() * (length / radius).tanh() if weighting == "separate" else reach.tanh_()

    def _usual(self, norms: Tensor) -> Tensor:
        """The moving average starts as a plain one, so that a short run does not lag."""
        if not self.training:
            return self.mean_norm
        mean = norms.mean()
        with torch.no_grad():
            self.mean_norm.lerp_(mean.to(self.mean_norm.dtype), (1 / self.batches.add_(1)).clamp(min=self.momentum))
        return mean

    def _angular(self, cosines: Tensor) -> Tensor:
        if self.operator.angular == "square-cosine":
            return cosines * cosines.abs()
        angles = cosines.clamp(-1 + 1e-6, 1 - 1e-6).asin()  # from the perpendicular
        if self.operator.angular == "linear":
            return angles * (2 / math.pi)
        learned = self.curvature
        k = angles.new_tensor(_CURVATURE) if learned is None else learned[:, None, None].abs() + _LEAST_CURVATURE
        return (angles / (2 * k)).tanh() / (math.pi / (4 * k)).tanh()


def decouple(module: nn.Module, **operator: Any) -> nn.Module:
    """Replace each convolution over 1 x 1 within `module` by a decoupled one with the same weights."""
    for name, old in list(module.named_modules()):
        if name and type(old) is nn.Conv2d and old.kernel_size != (1, 1):
            shape = old.in_channels, old.out_channels, old.kernel_size, old.stride, old.padding, old.dilation
            new = DecoupledConv2d(*shape, old.groups, padding_mode=old.padding_mode, **operator).to(old.weight)
            new.weight, new.bias = old.weight, old.bias
            module.set_submodule(name, new.train(old.training))
    return module


def orthonormality(module: nn.Module) -> Tensor | float:
    """Half the squared distance from the identity of the products of each decoupled layer's unit kernels, summed."""
    total: Tensor | float = 0.0
    for layer in module.modules():
        if isinstance(layer, DecoupledConv2d):
            kernels = nn.functional.normalize(layer.weight.flatten(1)).unflatten(0, (layer.groups, -1))
            products = kernels @ kernels.mT
            total = total + (products - torch.eye(products.shape[1], device=products.device)).square().sum() / 2
    return total
