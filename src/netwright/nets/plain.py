"""A stack of 3 x 3 convolutions, for images too small for a pretrained network's stem."""

from torch import Tensor, nn

from netwright.core.image_level import PlainBackbone
from netwright.nets.backbones import Backbone
from netwright.nets.layers import PLAIN_LR_SCALE, conv_norm, plain_conv


class PlainNet(Backbone):
    def __init__(self, spec: PlainBackbone) -> None:
        super().__init__()
        self.lr_scale = 1.0 if spec.batch_norm else PLAIN_LR_SCALE
        self.stages, inputs = nn.ModuleList(), 3
        for number, widths in enumerate(spec.stages):
            stage = nn.Sequential(nn.MaxPool2d(2, ceil_mode=True) if number else nn.Identity())
            for place, width in enumerate(widths):
                stage.append(_Layer(spec, inputs, width, adds=spec.residual and place > 0 and width == inputs))
                inputs = width
            self.stages.append(stage)
        self.strides = tuple(1 << number for number in range(len(spec.stages)))
        self.channels = tuple(widths[-1] for widths in spec.stages)

    def forward(self, x: Tensor) -> list[Tensor]:
        return [x := stage(x) for stage in self.stages]


class _Layer(nn.Module):
    def __init__(self, spec: PlainBackbone, inputs: int, width: int, *, adds: bool) -> None:
        super().__init__()
        self._adds, self._relu = adds, spec.relu
        self.branch = conv_norm(inputs, width, 3, relu=False) if spec.batch_norm else plain_conv(inputs, width, 3)
        if adds and spec.batch_norm:
            nn.init.constant_(self.branch.get_parameter("1.weight"), 0.2)

    def forward(self, x: Tensor) -> Tensor:
        x = self.branch(x) + x if self._adds else self.branch(x)
        return x.relu_() if self._relu else x
