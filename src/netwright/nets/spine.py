"""SpineNet's scale-permuted blocks (arXiv 1912.05027), as a backbone and as a neck."""

from collections.abc import Sequence

from torch import Tensor, nn
from torchvision.ops import StochasticDepth

from netwright.core.parts import EndpointNeck, Permuted, SpineBackbone, SpineNeck
from netwright.core.spine import STEM, adoptions, block_width, outputs
from netwright.nets.backbones import Backbone
from netwright.nets.coded import ResidualBlock
from netwright.nets.layers import conv_norm, size_at, upsampled

_STEM_WIDTH = 64  # at every scale


class _Resample(nn.Module):
    """Brings a parent to a block's stride and channels. `factor` is the parent's stride over the block's.

    Widening commutes with nearest upsampling. The paper upsamples first, and its multiply-adds count that;
    `widen_first` gives the same result for a fraction of them.
    """

    def __init__(self, inputs: int, middle: int, channels: int, factor: float, *, widen_first: bool) -> None:
        super().__init__()
        self._factor, self._widen_first = int(factor), widen_first
        self.narrow, self.widen = conv_norm(inputs, middle, 1), conv_norm(middle, channels, 1, relu=False)
        self.down = nn.Sequential()
        if factor < 1:
            pools = (nn.MaxPool2d(3, 2, 1) for _ in range(round(1 / factor).bit_length() - 2))
            self.down = nn.Sequential(conv_norm(middle, middle, 3, stride=2), *pools)

    def forward(self, x: Tensor, size: Sequence[int]) -> Tensor:
        x = self.down(self.narrow(x))
        if self._factor <= 1:
            return self.widen(x)
        if self._widen_first:
            return upsampled(self.widen(x), size, self._factor)
        return self.widen(upsampled(x, size, self._factor))


class _Blocks(nn.Module):
    """From the stem's maps to those of the output blocks, finest first. A resampler is named by both its ends."""

    def __init__(self, spec: Permuted, strides: Sequence[int], channels: Sequence[int], *, widen_first: bool) -> None:
        super().__init__()
        stem = list(zip(strides, channels, strict=True))
        own = [block_width(b.stride, spec.scale) * (4 if b.kind == "bottleneck" else 1) for b in spec.blocks]
        self._strides, counts = [*strides, *(block.stride for block in spec.blocks)], [*channels, *own]
        adopted = adoptions(spec.blocks, stem, own)
        self._sources: dict[int, list[int]] = {}
        self.resample, self.blocks, self.activation = nn.ModuleDict(), nn.ModuleDict(), nn.ReLU(inplace=True)
        for number, block in enumerate(spec.blocks, len(stem)):
            self._sources[number] = [*block.parents, *(orphan for orphan, end in adopted.items() if end == number)]
            for source in self._sources[number]:
                stride = self._strides[source]
                if source in block.parents or (stride, counts[source]) != (block.stride, counts[number]):
                    middle = max(1, int(spec.alpha * block_width(stride, spec.scale)))
                    self.resample[f"{source}_{number}"] = _Resample(
                        counts[source], middle, counts[number], stride / block.stride, widen_first=widen_first
                    )
            kind = "basicblock" if block.kind == "residual" else block.kind
            width = block_width(block.stride, spec.scale)
            copies = [ResidualBlock(kind, counts[number], width) for _ in range(spec.repeats)]
            for each in copies if spec.drop else ():
                each.branch.append(StochasticDepth(spec.drop * (number - len(stem) + 1) / len(spec.blocks), "row"))
            self.blocks[str(number)] = nn.Sequential(*copies)
        ends = {block.stride: number for number, block in enumerate(spec.blocks, len(stem)) if block.output}
        self._ends = [ends[stride] for stride in sorted(ends)]
        self.channels = tuple(counts[number] for number in self._ends)

    def forward(self, stem: list[Tensor]) -> list[Tensor]:
        maps = list(stem)
        for number, sources in self._sources.items():
            size = size_at(maps[0], self._strides[number] // self._strides[0])
            first, *others = (
                self.resample[key](maps[source], size)
                if (key := f"{source}_{number}") in self.resample
                else maps[source]
                for source in sources
            )
            maps.append(self.blocks[str(number)](self.activation(sum(others, first))))
        return [maps[number] for number in self._ends]


class SpineNet(Backbone):
    def __init__(self, spec: SpineBackbone) -> None:
        super().__init__()
        width = block_width(STEM[0], spec.scale)
        self.entry = nn.Sequential(conv_norm(3, _STEM_WIDTH, 7, stride=2), nn.MaxPool2d(3, 2, 1))
        first, second = ([ResidualBlock("bottleneck", 4 * width, width) for _ in range(spec.repeats)] for _ in STEM)
        first[0] = ResidualBlock("bottleneck", _STEM_WIDTH, width)
        self.stem = nn.ModuleList([nn.Sequential(*first), nn.Sequential(*second)])
        self.permuted = _Blocks(spec, STEM, [4 * width] * len(STEM), widen_first=False)
        self.strides, self.channels = outputs(spec.blocks), self.permuted.channels
        for name, module in list(self.named_modules()) if spec.swish else ():
            if isinstance(module, nn.ReLU):
                self.set_submodule(name, nn.SiLU(inplace=True))

    def forward(self, x: Tensor) -> list[Tensor]:
        x = self.entry(x)
        return self.permuted([x := block(x) for block in self.stem])


class Endpoints(nn.Module):
    def __init__(self, spec: EndpointNeck | SpineNeck, strides: Sequence[int], channels: Sequence[int]) -> None:
        super().__init__()
        counts = dict(zip(strides, channels, strict=True))
        self.levels = nn.ModuleDict({str(level): conv_norm(counts[level], spec.width, 1) for level in spec.levels})

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        return [layer(x) for layer, x in zip(self.levels.values(), features[-len(self.levels) :], strict=True)]


class PermutedNeck(nn.Module):
    def __init__(self, spec: SpineNeck, strides: Sequence[int], channels: Sequence[int]) -> None:
        super().__init__()
        self.permuted = _Blocks(spec, strides, channels, widen_first=True)
        self.endpoints = Endpoints(spec, spec.levels, self.permuted.channels)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        return self.endpoints(self.permuted(features))
