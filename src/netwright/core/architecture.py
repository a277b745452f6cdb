"""An architecture is a frozen, versioned JSON value."""

import hashlib
from collections.abc import Hashable, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from netwright.core import spine
from netwright.core.files import Value
from netwright.core.parts import (
    AsppNeck,
    CodedBackbone,
    DenseHead,
    EndpointNeck,
    FpnNeck,
    MaskHead,
    NoNeck,
    PyramidNeck,
    RegionHead,
    RetinaHead,
    SpineBackbone,
    SpineNeck,
    Tiling,
    TimmBackbone,
    TrellisBackbone,
    span,
)

MIN_SIDE, MAX_SIDE = 32, 4096
_Side = Annotated[int, Field(ge=MIN_SIDE, le=MAX_SIDE)]
UNFUSED = ("spine", "endpoints")  # necks whose finest level does not hold what the others have seen
_BY_KIND: Any = Field(discriminator="kind")


def _usually(kind: str) -> BeforeValidator:
    """A file may leave out the usual kind."""
    return BeforeValidator(lambda part: {"kind": kind} | part if isinstance(part, dict) else part)


def _leaves(place: str, value: Any) -> Iterator[tuple[str, Hashable]]:
    if isinstance(value, dict | tuple):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{place}/{key}", each)
    else:
        yield place, value


class Architecture(Value):
    format: Literal[1] = 1
    task: Literal["detect", "segment"] = "detect"
    size: tuple[_Side, _Side]  # width, height
    backbone: Annotated[TimmBackbone | CodedBackbone | TrellisBackbone | SpineBackbone, _BY_KIND, _usually("timm")]
    neck: Annotated[PyramidNeck | FpnNeck | NoNeck | AsppNeck | SpineNeck | EndpointNeck, _BY_KIND, _usually("pyramid")]
    head: Annotated[DenseHead | RetinaHead | RegionHead | MaskHead, _BY_KIND, _usually("dense")]
    tiling: Tiling | None = None  # none: images are resized whole

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        neck = self.neck
        fused = len(neck.levels) == 1 or neck.kind in UNFUSED
        if (self.task == "segment") != (self.head.kind == "mask") or (self.task == "segment" and not fused):
            raise ValueError('the task "segment" goes with a head of the kind "mask", on a neck with one level')
        self._neck_fits()
        if self.head.kind == "rcnn" and self.head.proposals.kind == "guided" and neck.width % 4:
            raise ValueError("guided anchoring needs a neck whose width is a multiple of 4")
        if self.tiling and 2 * self.tiling.overlap > min(self.size):
            raise ValueError("tiles can overlap by at most half of the input's shorter side")
        return self

    def _neck_fits(self) -> None:
        backbone, neck, levels = self.backbone, self.neck, self.neck.levels
        if backbone.kind == "trellis" or neck.kind == "aspp":
            if backbone.kind != "trellis" or neck.kind != "aspp" or levels[0] != backbone.path[backbone.early]:
                raise ValueError(
                    "a trellis goes with an aspp neck, whose level is the finest of its first three strides"
                )
            return
        strides = spine.outputs(backbone.blocks) if backbone.kind == "spine" else span(4, backbone.cut)
        if neck.kind == "spine":
            if min(block.stride for block in neck.blocks) < strides[0]:
                raise ValueError(f"the neck's blocks cannot be finer than the backbone's first stride, {strides[0]}")
            spine.check_parents(neck.blocks, len(strides))
        elif levels != span(levels[0], levels[-1]) or not set(levels[:1] if neck.kind == "fpn" else levels) <= set(
            strides
        ):
            raise ValueError(f"the neck's levels must be consecutive strides of the backbone, which has {strides}")
        elif (neck.kind in ("none", "endpoints") or getattr(neck, "fusion", "") == "none") and levels[-1] != strides[
            -1
        ]:
            raise ValueError("without fusion, the neck's last level must be the backbone's last stride")

    @property
    def soft_iou(self) -> bool:
        return getattr(self.head, "soft_iou", False)

    def side(self, image_side: int) -> float:
        """The longer side of a typical image, as the model sees it."""
        return self.tiling.zoom * image_side if self.tiling else max(self.size)

    @property
    def digest(self) -> str:
        """A hash of the content. Defaults are left out, so that a new optional field changes no hash."""
        content = self.model_dump_json(exclude_defaults=True)
        kinds = self.backbone.kind, self.neck.kind, self.head.kind  # a kind is its own class's default
        content += "".join(kind for kind in kinds if kind not in ("timm", "pyramid", "dense"))
        return hashlib.sha256(content.encode()).hexdigest()[:12]

    @property
    def traits(self) -> dict[str, Hashable]:
        """Every number and name in it, by its place."""
        return dict(_leaves("", self.model_dump()))

    @property
    def name(self) -> str:
        return f"{self.backbone.family}-{max(self.size)}-{self.digest[:4]}"

    @property
    def summary(self) -> str:
        size = f"{self.size[0]}x{self.size[1]}" + (f" tiles at zoom {self.tiling.zoom:.2g}" if self.tiling else "")
        parts = self.backbone.summary, size, self.neck.summary, self.head.summary
        return ", ".join(filter(None, parts))
