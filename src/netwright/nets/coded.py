"""The residual backbones that SM-NAS strings spell."""

import re
from collections.abc import Mapping

from torch import Tensor, nn

from netwright.core.parts import STRIDES, CodedBackbone
from netwright.nets.backbones import Backbone
from netwright.nets.families import FAMILIES
from netwright.nets.layers import conv_norm, silent
from netwright.nets.remap import remap


class CodedNet(Backbone):
    """A block's name is its number of doublings and its place among the blocks of that width, whichever stage it lies
    in. So it keeps its name, its shape and its weights when a mutation moves a `-` or a `2` past it."""

    def __init__(self, spec: CodedBackbone) -> None:
        super().__init__()
        self._spec, code = spec, spec.parsed
        base = code.base
        if spec.stem == "7x7":
            self.stem = nn.Sequential(conv_norm(3, base, 7, stride=2), nn.MaxPool2d(3, 2, 1))
        else:
            self.stem = nn.Sequential(conv_norm(3, base // 2, 3, stride=2), conv_norm(base // 2, base, 3, stride=2))
        self.blocks = nn.ModuleDict()
        self._ends: dict[str, int] = {}  # each stage's last block, and its channels
        inputs, doublings, place = base, 0, -1
        for number, stage in enumerate(code.stages):
            for i, symbol in enumerate(stage):
                doublings, place = (doublings + 1, 0) if symbol == "2" else (doublings, place + 1)
                block = ResidualBlock(code.block, inputs, base << doublings, 2 if number and not i else 1, base // 2)
                self.blocks[f"{doublings}_{place}"], inputs = block, block.channels
            self._ends[f"{doublings}_{place}"] = inputs
        self.strides, self.channels = STRIDES[: len(code.stages)], tuple(self._ends.values())

    def forward(self, x: Tensor) -> list[Tensor]:
        x, maps = self.stem(x), []
        for name, block in self.blocks.items():
            x = block(x)
            if name in self._ends:
                maps.append(x)
        return maps

    def intact_start(self) -> list[nn.Module]:
        code, source = self._spec.parsed, self._spec.source and FAMILIES[self._spec.source].code
        if source and self._spec.stem == "7x7" and (code.base, code.stages[0]) == (source.base, source.stages[0]):
            return [self.stem, *list(self.blocks.values())[: len(code.stages[0])]]
        return []

    def inherit(self, resnet: Mapping[str, Tensor]) -> None:
        """Remap the weights of one of timm's ResNets. Blocks that it lacks start without effect."""
        remap(self, {_renamed(name): tensor for name, tensor in resnet.items()})


class ResidualBlock(nn.Module):
    """`kind` is one of a string's block names. Only an Xbottleneck has `groups`."""

    def __init__(self, kind: str, inputs: int, width: int, stride: int = 1, groups: int = 1) -> None:
        super().__init__()
        if kind == "basicblock":
            self.channels = width
            layers = [conv_norm(inputs, width, 3, stride=stride), conv_norm(width, width, 3, relu=False)]
        else:
            self.channels = 4 * width
            inner, groups = (2 * width, groups) if kind == "Xbottleneck" else (width, 1)
            layers = [
                conv_norm(inputs, inner, 1),
                conv_norm(inner, inner, 3, stride=stride, groups=groups),
                conv_norm(inner, self.channels, 1, relu=False),
            ]
        self.branch = silent(nn.Sequential(*layers))
        self.shortcut, self.activation = nn.Sequential(), nn.ReLU(inplace=True)
        if stride > 1 or inputs != self.channels:
            self.shortcut = conv_norm(inputs, self.channels, 1, stride=stride, relu=False)
            if inputs == self.channels:  # no pretrained block has such a shortcut, so it starts by passing its input on
                nn.init.dirac_(self.shortcut.get_parameter("0.weight"))

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.branch(x) + self.shortcut(x))


def _renamed(name: str) -> str:
    name = re.sub(r"^layer(\d)\.(\d+)", lambda found: f"blocks.{int(found[1]) - 1}_{found[2]}", name)
    name = re.sub(r"(conv|bn)(\d)", lambda found: f"branch.{int(found[2]) - 1}.{int(found[1] == 'bn')}", name)
    return re.sub(r"^branch", "stem", name).replace("downsample", "shortcut")
