"""The operators of a cell's branches."""

from torch import Tensor, nn

from netwright.core.trellis import Operator
from netwright.nets.layers import resized


def projection(inputs: int, outputs: int, *, stride: int = 1, affine: bool = True) -> nn.Module:
    # With a stride of its own and few channels, oneDNN's 1 x 1 convolution overruns a buffer in its backward pass.
    first = nn.Sequential(nn.AvgPool2d(1, stride), nn.ReLU()) if stride > 1 else nn.ReLU()
    return nn.Sequential(first, nn.Conv2d(inputs, outputs, 1, bias=False), _norm(outputs, affine))


def operator(name: Operator, width: int, stride: int = 1, *, searching: bool = False) -> nn.Sequential:
    """In a search no norm has a scale or a shift, and pools get one too, so that only alpha sets an output's size.
    Those with weights begin with a ReLU."""
    affine, halve = not searching, [_Halve()] * (stride > 1)
    if name == "skip":
        return nn.Sequential(*halve)
    if name in ("avg", "max"):
        pool = nn.AvgPool2d(3, stride, 1, count_include_pad=False) if name == "avg" else nn.MaxPool2d(3, stride, 1)
        return nn.Sequential(pool, *[_norm(width, affine)] * searching)
    kernel = int(name[-1])
    if name.startswith("atrous"):  # a halved input already doubles the reach
        rate = 2 // stride
        dense = nn.Conv2d(width, width, kernel, 1, kernel // 2 * rate, rate, bias=False)
        return nn.Sequential(nn.ReLU(), *halve, dense, _norm(width, affine))
    layers: list[nn.Module] = []
    for step in (stride, 1):
        depthwise = nn.Conv2d(width, width, kernel, step, kernel // 2, groups=width, bias=False)
        layers += [nn.ReLU(), depthwise, nn.Conv2d(width, width, 1, bias=False), _norm(width, affine)]
    return nn.Sequential(*layers)


def _norm(width: int, affine: bool) -> nn.Module:
    return nn.BatchNorm2d(width, affine=affine)


class _Halve(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return resized(x, [(int(side) + 1) // 2 for side in x.shape[2:]])
