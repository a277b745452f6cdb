"""The plain feature pyramid (arXiv 1612.03144), and the lack of one. Neither has a norm or an activation."""

from collections.abc import Sequence

from torch import Tensor, nn

from netwright.core.parts import FpnNeck, NoNeck
from netwright.nets.layers import PLAIN_LR_SCALE, plain_conv, upsampled


class Fpn(nn.Module):
    lr_scale = PLAIN_LR_SCALE

    def __init__(self, spec: FpnNeck, strides: Sequence[int], channels: Sequence[int]) -> None:
        super().__init__()
        width = spec.width
        inputs = {str(s): count for s, count in zip(strides, channels, strict=True) if s >= spec.levels[0]}
        self.lateral = nn.ModuleDict({key: plain_conv(count, width, 1, gain=1) for key, count in inputs.items()})
        self.smooth = nn.ModuleDict(
            {key: plain_conv(width, width, 3, gain=1) for key in inputs if int(key) in spec.levels}
        )
        self.extra = nn.ModuleList(
            nn.MaxPool2d(1, 2)
            if spec.extra == "pool"
            else nn.Sequential(nn.ReLU() if i else nn.Identity(), plain_conv(width, width, 3, stride=2, gain=1))
            for i, _ in enumerate(level for level in spec.levels if level > strides[-1])
        )

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        sums: list[Tensor] = []
        for lateral, feature in zip(reversed(list(self.lateral.values())), reversed(features), strict=False):
            x = lateral(feature)
            sums.insert(0, x + upsampled(sums[0], x.shape[2:]) if sums else x)
        maps = [smooth(x) for smooth, x in zip(self.smooth.values(), sums, strict=False)]
        for layer in self.extra:
            maps.append(layer(maps[-1]))
        return maps


class LastMap(nn.Module):
    lr_scale = PLAIN_LR_SCALE

    def __init__(self, spec: NoNeck, strides: Sequence[int], channels: Sequence[int]) -> None:
        super().__init__()
        self.project = plain_conv(channels[-1], spec.width, 1, gain=1)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        return [self.project(features[-1])]
