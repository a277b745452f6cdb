"""The parts of an architecture. Each has a `kind`, which picks its builder in `nets`."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from netwright.core import spine
from netwright.core.codes import PATTERN, Code
from netwright.core.files import Value
from netwright.core.images import Size, fitted_size
from netwright.core.trellis import STRIDES as STRIDES
from netwright.core.trellis import Cell, is_path

LEVELS = (*STRIDES, 64, 128)
Norm = Literal["batch", "group"]  # group: GroupNorm with Weight Standardization, which starts from random weights
_Width = Annotated[int, Field(ge=8, le=1024)]
_Scales = Annotated[tuple[Annotated[float, Field(ge=0.25, le=256)], ...], Field(min_length=1, max_length=16)]
_MOST_BACKBONE_WIDTH = 2048  # before a bottleneck's expansion


def octaves(first: float, count: int, step: float = 1 / 3) -> tuple[float, ...]:
    """Anchor scales that lie `step` octaves apart."""
    return tuple(round(first * 2 ** (i * step), 3) for i in range(count))


def span(first: int, last: int) -> tuple[int, ...]:
    return tuple(level for level in LEVELS if first <= level <= last)


def _joined(values: tuple[int, ...], mark: str = "/") -> str:
    return mark.join(map(str, values))


class Tiling(Value):
    """Images are scaled by `zoom`, whatever their size, and cut into inputs that share at least `overlap` pixels."""

    zoom: float = Field(ge=0.001, le=64)
    overlap: int = Field(ge=0)


def working_size(image: Size, frame: Size, tiling: Tiling | None) -> Size:
    """An image's size as a model with the input size `frame` sees it."""
    if tiling is None:
        return fitted_size(image, frame)
    return max(1, round(image[0] * tiling.zoom)), max(1, round(image[1] * tiling.zoom))


class TimmBackbone(Value):
    """The first stages of a classification network. `depths` has one entry for each stage kept, from stride 4 up:
    how many of its residual blocks remain. Blocks that change the shape always remain."""

    kind: Literal["timm"] = "timm"
    family: str
    depths: tuple[Annotated[int, Field(ge=0)], ...] = Field(min_length=1, max_length=len(STRIDES))
    norm: Norm = "batch"
    top: bool = False  # whether a whole MobileNet keeps the layers that widen its last map for the classifier

    @property
    def cut(self) -> int:
        """The stride of the last stage."""
        return STRIDES[len(self.depths) - 1]

    @property
    def source(self) -> str | None:
        """The family whose pretrained weights it starts from."""
        return self.family if self.norm == "batch" else None

    @property
    def summary(self) -> str:
        return f"{self.family} {_joined(self.depths, '-')}" + " top" * self.top + " gn" * (self.norm == "group")


class CodedBackbone(Value):
    """A residual network spelt by an SM-NAS string. The stem is two 3 x 3 convolutions, or ResNet's own."""

    kind: Literal["coded"] = "coded"
    code: str = Field(pattern=PATTERN)
    stem: Literal["3x3", "7x7"] = "3x3"
    norm: Norm = "batch"
    source: str | None = None  # the family whose pretrained weights are remapped onto it

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        code = self.parsed
        if code.base % 8 or code.base << code.layout.count("2") > _MOST_BACKBONE_WIDTH:
            raise ValueError(f"the base must be a multiple of 8, and at most {_MOST_BACKBONE_WIDTH} after doubling")
        if self.source and self.norm == "group":
            raise ValueError("pretrained weights need BatchNorm, so a backbone with GroupNorm has no source")
        return self

    @property
    def parsed(self) -> Code:
        return Code.parse(self.code)

    @property
    def cut(self) -> int:
        return STRIDES[len(self.parsed.stages) - 1]

    @property
    def family(self) -> str:
        return self.source or self.parsed.block

    @property
    def summary(self) -> str:
        return self.code + " gn" * (self.norm == "group")


class TrellisBackbone(Value):
    """Auto-DeepLab's: one cell, repeated at the strides of `path`. A block at stride s has filters * s / 4 channels."""

    kind: Literal["trellis"] = "trellis"
    family: ClassVar[str] = "auto-deeplab"
    source: ClassVar[None] = None
    cell: Cell = Field(min_length=1, max_length=8)
    path: tuple[int, ...] = Field(min_length=1, max_length=48)
    filters: int = Field(ge=1, le=128)
    stem: _Width = 64
    skips: bool = False  # whether a cell on the way up is joined by the last one at its stride, as in a U-Net
    keep: float = Field(default=0.9, gt=0, le=1)  # drop path: the last cell's share of branches as training ends

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        if not is_path(self.path):
            raise ValueError("from stride 4, each layer of the path must halve, keep or double it, within 4 to 32")
        if any(not 0 <= source < place + 2 for place, block in enumerate(self.cell) for source, _ in block):
            raise ValueError("a block can read the cell's two inputs, 0 and 1, and the blocks before it, from 2")
        return self

    @property
    def early(self) -> int:
        """The layer that gives the decoder detail: the last of the finest among the first three."""
        return min(range(min(3, len(self.path))), key=lambda layer: (self.path[layer], -layer))

    @property
    def summary(self) -> str:
        cell = " ".join(f"{a}+{b}" for (_, a), (_, b) in self.cell)
        return f"[{cell}] {_joined(self.path, '-')} f{self.filters}" + " skips" * self.skips


class Permuted(Value):
    """SpineNet's blocks. Each fuses two earlier ones, and may lie at any stride."""

    blocks: tuple[spine.Block, ...] = Field(min_length=1, max_length=64)
    scale: float = Field(default=1.0, ge=0.0625, le=4)  # of the blocks' widths
    alpha: float = Field(default=0.5, ge=0.125, le=4)  # a parent is resampled at this share of its width
    repeats: int = Field(default=1, ge=1, le=8)  # copies of each block
    drop: float = Field(default=0.0, ge=0, lt=1)  # stochastic depth: the last block's chance of being skipped

    @model_validator(mode="after")
    def _has_outputs(self) -> Self:
        strides = spine.outputs(self.blocks)
        if any(block.stride not in LEVELS for block in self.blocks):
            raise ValueError(f"a block's stride must be one of {LEVELS}")
        if not self.blocks[-1].output or strides != span(strides[0], strides[-1]):
            raise ValueError(
                "the last block must be an output, and the outputs must have consecutive strides, one each"
            )
        return self

    @property
    def table(self) -> str:
        """Each block's stride, kind and parents. A star marks an output."""
        blocks = (f"{b.stride}{b.kind[0]}{'*' * b.output}({b.parents[0]},{b.parents[1]})" for b in self.blocks)
        return f"spine [{' '.join(blocks)}] x{self.scale:g}" + f" r{self.repeats}" * (self.repeats > 1)


class SpineBackbone(Permuted):
    """The paper's stem of two bottlenecks at stride 4, and then the permuted blocks."""

    kind: Literal["spine"] = "spine"
    family: ClassVar[str] = "spinenet"
    source: ClassVar[None] = None
    swish: bool = False  # in place of ReLU

    @model_validator(mode="after")
    def _has_parents(self) -> Self:
        spine.check_parents(self.blocks, len(spine.STEM))
        return self

    @property
    def cut(self) -> int:
        return spine.outputs(self.blocks)[-1]

    @property
    def summary(self) -> str:
        return self.table


class SpineNeck(Permuted):
    """Permuted blocks after an ordinary backbone, whose maps are numbered from 0 at stride 4, and their endpoints."""

    kind: Literal["spine"] = "spine"
    width: _Width

    @property
    def levels(self) -> tuple[int, ...]:
        return spine.outputs(self.blocks)

    @property
    def summary(self) -> str:
        return f"{self.table} w{self.width}"


class EndpointNeck(Value):
    """The backbone's last maps, each brought to `width` channels and not fused."""

    kind: Literal["endpoints"] = "endpoints"
    levels: tuple[int, ...] = Field(min_length=1)
    width: _Width

    @property
    def summary(self) -> str:
        return f"endpoints w{self.width}"


class PyramidNeck(Value):
    kind: Literal["pyramid"] = "pyramid"
    levels: tuple[int, ...] = Field(min_length=1)  # the strides at which the head predicts
    fusion: Literal["none", "top-down", "two-way"] = "top-down"
    width: _Width
    context: int = Field(default=0, ge=0, le=8)  # large-kernel blocks on the coarsest map

    @property
    def summary(self) -> str:
        fusion = "plain" if self.fusion == "none" else self.fusion
        return f"{fusion} {_joined(self.levels)} w{self.width}" + (f" c{self.context}" if self.context else "")


class FpnNeck(Value):
    """Reads the backbone from its last stage down to the first of `levels`."""

    kind: Literal["fpn"] = "fpn"
    levels: tuple[int, ...] = Field(min_length=1)
    width: _Width
    extra: Literal["pool", "conv"] = "pool"  # how levels beyond the backbone's last stride are made

    @property
    def summary(self) -> str:
        return f"fpn {_joined(self.levels)} w{self.width}"


class NoNeck(Value):
    """The backbone's last map alone, brought to `width` channels."""

    kind: Literal["none"] = "none"
    levels: tuple[int]
    width: _Width

    @property
    def summary(self) -> str:
        return f"no neck {self.levels[0]} w{self.width}"


class AsppNeck(Value):
    """ASPP on a trellis's last cell, and a decoder at the stride of its early one."""

    kind: Literal["aspp"] = "aspp"
    levels: tuple[int]
    width: _Width = 256
    detail: _Width = 48  # channels taken from the early cell
    reach: int = Field(default=96, ge=1, le=1024)  # the dilations are 1, 2 and 3 times this many pixels

    @property
    def summary(self) -> str:
        return f"aspp w{self.width}"


class MaskHead(Value):
    kind: Literal["mask"] = "mask"
    depth: int = Field(default=0, ge=0, le=8)
    grain: Literal[1, 2] = 1  # a class is chosen for each square of this many pixels

    @property
    def summary(self) -> str:
        return ", ".join([f"head d{self.depth}"] * bool(self.depth) + [f"grain {self.grain}"] * (self.grain > 1))


class DenseHead(Value):
    kind: Literal["dense"] = "dense"
    towers: Literal["joint", "split"] = "joint"  # whether classes and boxes share their convolutions
    depth: int = Field(default=0, ge=0, le=8)
    bins: int = Field(default=12, ge=2, le=128)  # a box's side is up to `bins - 1` strides from its cell
    soft_iou: bool = False

    @property
    def summary(self) -> str:
        return ", ".join([f"{self.towers} head d{self.depth}"] * bool(self.depth) + ["soft-iou"] * self.soft_iou)


class RetinaHead(Value):
    kind: Literal["retina"] = "retina"
    width: _Width = 256
    depth: int = Field(default=4, ge=1, le=8)
    scales: _Scales = octaves(4, 3)  # of the anchors, in strides; each comes in three aspect ratios
    norm: bool = False  # whether the towers have a BatchNorm for each level
    soft_iou: bool = False

    @property
    def summary(self) -> str:
        return f"retina w{self.width}" + ", soft-iou" * self.soft_iou


class Proposals(Value):
    kind: Literal["rpn", "guided"] = "rpn"
    scales: _Scales = (8,)  # guided: of the trial anchors; the first is also that of an anchor at rest
    count: int = Field(default=1000, ge=1, le=20_000)  # for each image


class RegionHead(Value):
    """The two-layer R-CNN head, or with several stages a cascade of them."""

    kind: Literal["rcnn"] = "rcnn"
    proposals: Proposals = Proposals()
    stages: int = Field(default=1, ge=1, le=4)
    width: int = Field(default=1024, ge=8, le=4096)
    samples: int = Field(default=512, ge=4, le=4096)  # regions that each stage trains on, for each image

    @property
    def summary(self) -> str:
        return f"{self.proposals.kind}, {f'cascade{self.stages}' if self.stages > 1 else '2fc'} w{self.width}"
