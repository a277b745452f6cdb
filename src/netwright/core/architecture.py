"""An architecture is a frozen, versioned JSON value. Each part has a `kind`, which picks its builder in `nets`."""

import hashlib
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from netwright.core.files import Value

STRIDES = (4, 8, 16, 32)
MIN_SIDE, MAX_SIDE = 32, 4096
_Side = Annotated[int, Field(ge=MIN_SIDE, le=MAX_SIDE)]


class TimmBackbone(Value):
    """The first stages of a classification network. `depths` has one entry for each stage kept, from stride 4 up:
    how many of its residual blocks remain. Blocks that change the shape always remain."""

    kind: Literal["timm"] = "timm"
    family: str
    depths: tuple[Annotated[int, Field(ge=0)], ...] = Field(min_length=1, max_length=len(STRIDES))

    @property
    def cut(self) -> int:
        """The stride of the last stage."""
        return STRIDES[len(self.depths) - 1]


class PyramidNeck(Value):
    kind: Literal["pyramid"] = "pyramid"
    levels: tuple[int, ...] = Field(min_length=1)  # the strides at which the head predicts
    fusion: Literal["none", "top-down", "two-way"] = "top-down"
    width: int = Field(ge=8, le=1024)
    context: int = Field(default=0, ge=0, le=8)  # large-kernel blocks on the coarsest map


class DenseHead(Value):
    kind: Literal["dense"] = "dense"
    towers: Literal["joint", "split"] = "joint"  # whether classes and boxes share their convolutions
    depth: int = Field(default=0, ge=0, le=8)
    bins: int = Field(default=12, ge=2, le=128)  # a box's side is up to `bins - 1` strides from its cell


class Architecture(Value):
    format: Literal[1] = 1
    task: Literal["detect"] = "detect"
    size: tuple[_Side, _Side]  # width, height
    backbone: TimmBackbone
    neck: PyramidNeck
    head: DenseHead

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        levels, strides = self.neck.levels, STRIDES[: len(self.backbone.depths)]
        if not any(levels == strides[i : i + len(levels)] for i in range(len(strides))):
            raise ValueError(f"the neck's levels must be consecutive strides of the backbone, which has {strides}")
        if self.neck.fusion == "none" and levels[-1] != self.backbone.cut:
            raise ValueError("without fusion, the neck's last level must be the backbone's last stride")
        return self

    @property
    def digest(self) -> str:
        """A hash of the content. Defaults are left out, so that a new optional field changes no hash."""
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:12]

    @property
    def name(self) -> str:
        return f"{self.backbone.family}-{max(self.size)}-{self.digest[:4]}"

    @property
    def summary(self) -> str:
        backbone, neck, head = self.backbone, self.neck, self.head
        return (
            f"{backbone.family} {'-'.join(map(str, backbone.depths))}, {self.size[0]}x{self.size[1]}, "
            f"{'plain' if neck.fusion == 'none' else neck.fusion} {'/'.join(map(str, neck.levels))} w{neck.width}"
            + (f" c{neck.context}" if neck.context else "")
            + (f", {head.towers} head d{head.depth}" if head.depth else "")
        )
