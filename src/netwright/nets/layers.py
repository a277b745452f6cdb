"""Small blocks that necks and heads share."""

import math
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

RARE = math.log(0.01 / 0.99)  # the logit with which classifiers of anchors start
OVERLAP_PRIOR = 1.0  # the logit with which Soft-IoU starts
PLAIN_LR_SCALE = 0.25  # the share of the learning rate that layers without a norm can bear


def conv_norm(
    inputs: int, outputs: int, kernel: int, *, stride: int = 1, groups: int = 1, dilation: int = 1, relu: bool = True
) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2 * dilation, dilation, groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), *[nn.ReLU(inplace=True)] * relu)


def plain_conv(inputs: int, outputs: int, kernel: int, *, stride: int = 1, gain: float = 2) -> nn.Conv2d:
    """A convolution with no norm after it. `gain` scales the variance: 2 makes up for a ReLU."""
    return _conv(inputs, outputs, kernel, stride, math.sqrt(gain / inputs) / kernel, 0)


def output_conv(inputs: int, outputs: int, kernel: int, *, bias: float = 0) -> nn.Conv2d:
    """A head's last layer, which starts out near `bias`."""
    return _conv(inputs, outputs, kernel, 1, 0.05 / math.sqrt(inputs) / kernel, bias)


def _conv(inputs: int, outputs: int, kernel: int, stride: int, deviation: float, bias: float) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2)
    nn.init.normal_(layer.weight, std=deviation)
    nn.init.constant_(layer.get_parameter("bias"), bias)
    return layer


def upsampled(coarse: Tensor, size: Sequence[int], factor: int = 2) -> Tensor:
    """`coarse` at `factor` times its size, cut to the rows and columns of `size`."""
    grown, rows, columns = functional.interpolate(coarse, scale_factor=float(factor)), int(size[0]), int(size[1])
    return grown[:, :, :rows, :columns] if rows % factor or columns % factor else grown


def averaged(maps: Sequence[Tensor]) -> Tensor:
    """The mean of a pyramid's levels, at the size of the finest."""
    total = maps[-1]
    for finer in reversed(maps[:-1]):
        total = finer + upsampled(total, finer.shape[2:])
    return total / len(maps) if len(maps) > 1 else total


def size_at(image: Tensor, stride: int) -> list[int]:
    """The rows and columns of a map of `image`."""
    return [math.ceil(int(side) / stride) for side in image.shape[2:]]


def resized(x: Tensor, size: Sequence[int]) -> Tensor:
    size = [int(side) for side in size]
    return x if size == size_at(x, 1) else functional.interpolate(x, size, mode="bilinear")


def tower(width: int, depth: int) -> nn.Module:
    blocks = (Residual(conv_norm(width, width, 3), conv_norm(width, width, 1, relu=False)) for _ in range(depth))
    return nn.Sequential(*blocks)


def silent(branch: nn.Sequential) -> nn.Sequential:
    """Make a branch start with an output of zero, so that adding it to a trained network disturbs nothing."""
    nn.init.zeros_([module for module in branch.modules() if isinstance(module, nn.BatchNorm2d)][-1].weight)
    return branch


class Residual(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.branch = silent(nn.Sequential(*layers))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)
