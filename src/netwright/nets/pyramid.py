"""The feature pyramid of the `auto` space."""

from collections.abc import Sequence

from torch import Tensor, nn

from netwright.core.parts import PyramidNeck
from netwright.nets.layers import Residual, conv_norm, silent, upsampled


class Pyramid(nn.Module):
    """Maps of one width at the strides `spec.levels`. Layers are named by stride, for sharing between necks.

    Top-down fusion is FPN's (arXiv 1612.03144), with each smoothed map passed down. Two-way fusion adds PANet's
    way back up (arXiv 1803.01534).
    """

    def __init__(self, spec: PyramidNeck, strides: Sequence[int], channels: Sequence[int]) -> None:
        super().__init__()
        self._count, self._top_down = len(spec.levels), spec.fusion != "none"
        width, top = spec.width, str(strides[-1])
        inputs = {
            str(stride): count for stride, count in zip(strides, channels, strict=True) if stride >= spec.levels[0]
        }
        self.lateral = nn.ModuleDict({key: conv_norm(count, width, 1, relu=False) for key, count in inputs.items()})
        self.smooth = nn.ModuleDict({key: conv_norm(width, width, 3) for key in inputs})
        self.context = nn.ModuleDict({top: nn.Sequential(*(_context_block(width) for _ in range(spec.context)))})
        rising = spec.levels[1:] if spec.fusion == "two-way" else ()
        self.rise = nn.ModuleDict(
            {str(level): silent(conv_norm(width, width, 3, stride=2, relu=False)) for level in rising}
        )

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        maps: list[Tensor] = []
        for key, feature in zip(reversed(list(self.lateral)), reversed(features), strict=False):
            x = self.lateral[key](feature)
            if not maps:
                x = self.context[key](x)
            elif self._top_down:
                x = x + upsampled(maps[0], x.shape[2:])
            maps.insert(0, self.smooth[key](x))
        for i, layer in enumerate(self.rise.values(), 1):
            maps[i] = maps[i] + layer(maps[i - 1])
        return maps[: self._count]


def _context_block(width: int) -> nn.Module:
    return Residual(
        conv_norm(width, width, 5, groups=width, relu=False),
        conv_norm(width, 2 * width, 1),
        conv_norm(2 * width, width, 1, relu=False),
    )
