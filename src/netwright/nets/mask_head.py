"""The segmentation head, and DeepLabv3+'s ASPP and decoder (arXiv 1802.02611)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from netwright.core.parts import AsppNeck, MaskHead
from netwright.nets.layers import averaged, conv_norm, output_conv, resized, tower


class PixelClassifier(nn.Module):
    """Class logits, [N, classes, h, w], at the finest level."""

    def __init__(self, spec: MaskHead, strides: Sequence[int], width: int, classes: int) -> None:
        super().__init__()
        self.levels = nn.ModuleDict({str(strides[0]): tower(width, spec.depth)})
        self.logits = output_conv(width, classes, 1)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        (layers,) = self.levels.values()
        return [self.logits(layers(averaged(maps)))]


class Aspp(nn.Module):
    """A 1 x 1 convolution, a dilated one for each rate, and the mean of the whole map, side by side and then fused."""

    def __init__(self, inputs: int, width: int, rates: Sequence[int]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            [conv_norm(inputs, width, 1), *(conv_norm(inputs, width, 3, dilation=rate) for rate in rates)]
        )
        self.pooled, self.fuse = conv_norm(inputs, width, 1), conv_norm((len(rates) + 2) * width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        maps = [branch(x) for branch in self.branches]
        return self.fuse(torch.cat([*maps, self.pooled(x.mean((2, 3), keepdim=True)).expand_as(maps[0])], 1))


class AsppDecoder(nn.Module):
    """ASPP on the backbone's last map, joined with a few channels of an early and finer one."""

    def __init__(self, spec: AsppNeck, strides: Sequence[int], channels: Sequence[int]) -> None:
        super().__init__()
        self._early, width = strides.index(spec.levels[0]), spec.width
        self.aspp = Aspp(channels[-1], width, [max(i, i * spec.reach // strides[-1]) for i in (1, 2, 3)])
        self.detail = conv_norm(channels[self._early], spec.detail, 1)
        self.decode = nn.Sequential(conv_norm(width + spec.detail, width, 3), conv_norm(width, width, 3))

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        detail = self.detail(features[self._early])
        return [self.decode(torch.cat([resized(self.aspp(features[-1]), detail.shape[2:]), detail], 1))]
