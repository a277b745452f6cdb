"""Small blocks that necks and heads share."""

from torch import Tensor, nn


def conv_norm(
    inputs: int, outputs: int, kernel: int, *, stride: int = 1, groups: int = 1, relu: bool = True
) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), *[nn.ReLU(inplace=True)] * relu)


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
