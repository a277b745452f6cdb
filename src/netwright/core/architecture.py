"""An architecture is a frozen, versioned JSON value."""

import hashlib
from collections.abc import Hashable, Iterator
from typing import Annotated, Any, Literal, Self

from PIL import Image
from pydantic import BeforeValidator, Field, model_validator

from netwright.core import spine
from netwright.core.files import Value
from netwright.core.foundation import FoundationBackbone
from netwright.core.image_level import ClassHead, DirectNeck, EmbedHead, PlainBackbone
from netwright.core.images import Pixels, Size, cropped, stretched
from netwright.core.operator import Operator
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
from netwright.core.skeleton import MOST_POINTS
from netwright.core.speckle import Transform
from netwright.core.task_spec import TASKS, TaskSpec

MIN_SIDE, MAX_SIDE = 32, 4096
MIN_IMAGE_LEVEL_SIDE = 8  # for classifiers and embedders
_Side = Annotated[int, Field(ge=MIN_IMAGE_LEVEL_SIDE, le=MAX_SIDE)]
UNFUSED = ("spine", "endpoints")  # necks whose finest level does not hold what the others have seen
LevelledNeck = PyramidNeck | FpnNeck | NoNeck | AsppNeck | SpineNeck | EndpointNeck
AnyBackbone = TimmBackbone | CodedBackbone | TrellisBackbone | SpineBackbone | PlainBackbone | FoundationBackbone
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
    task: str = "detect"
    size: tuple[_Side, _Side]  # width, height
    backbone: Annotated[AnyBackbone, _BY_KIND, _usually("timm")]
    neck: Annotated[LevelledNeck | DirectNeck, _BY_KIND, _usually("pyramid")]
    head: Annotated[DenseHead | RetinaHead | RegionHead | MaskHead | ClassHead | EmbedHead, _BY_KIND, _usually("dense")]
    tiling: Tiling | None = None  # none: images are resized whole
    operator: Operator | None = None  # for the backbone's convolutions over 1 x 1; none: ordinary ones
    transform: Transform | None = None  # of raw speckle frames, of which the input is then the middle
    points: int = Field(default=0, ge=0, le=MOST_POINTS)  # keypoints of each object

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        neck = self.neck
        if self.task not in TASKS or self.head.kind not in self.spec.heads:
            task = next(spec.name for spec in TASKS.values() if self.head.kind in spec.heads)
            raise ValueError(f'a head of the kind "{self.head.kind}" goes with the task "{task}"')
        if bool(self.points) != self.spec.has_points:
            raise ValueError(f'the task "{self.task}" {"needs" if self.spec.has_points else "has no"} points')
        if self.image_level and self.tiling:
            raise ValueError("classifiers and embedders see images whole, not in tiles")
        if self.transform and not (self.image_level and min(self.inner_size) >= MIN_IMAGE_LEVEL_SIDE):
            raise ValueError(f"a transform is for classifiers and embedders, and needs {MIN_IMAGE_LEVEL_SIDE} pixels")
        if not self.image_level and (neck.kind == "direct" or min(self.size) < MIN_SIDE):
            raise ValueError(f"detectors and segmenters need a neck with levels, and sides of at least {MIN_SIDE}")
        if self.foundation:
            self._foundation_fits(self.foundation)
        if neck.kind == "direct":
            return self
        if self.spec.labels == "masks" and len(neck.levels) > 1 and neck.kind not in UNFUSED:
            raise ValueError(f'the task "{self.task}" needs a neck with one level')
        self._neck_fits(neck)
        if self.head.kind == "rcnn" and self.head.proposals.kind == "guided" and neck.width % 4:
            raise ValueError("guided anchoring needs a neck whose width is a multiple of 4")
        if self.tiling and 2 * self.tiling.overlap > min(self.size):
            raise ValueError("tiles can overlap by at most half of the input's shorter side")
        return self

    def _foundation_fits(self, backbone: FoundationBackbone) -> None:
        if self.operator or self.transform:
            raise ValueError("a foundation model takes neither an operator nor a transform")
        if bool(backbone.beside) == (self.neck.kind == "direct") or backbone.cut < 16:
            raise ValueError("a foundation model needs a direct neck, or a backbone beside it that reaches stride 16")

    def _neck_fits(self, neck: LevelledNeck) -> None:
        backbone, levels = self.backbone, neck.levels
        if backbone.kind == "plain":
            raise ValueError("a plain backbone goes with a direct neck")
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
    def spec(self) -> TaskSpec:
        return TASKS[self.task]

    @property
    def image_level(self) -> bool:
        """Whether it gives one answer for an image."""
        return self.spec.labels == "image"

    @property
    def foundation(self) -> FoundationBackbone | None:
        return self.backbone if self.backbone.kind == "foundation" else None

    @property
    def sources(self) -> list[str]:
        """The pretrained networks that it starts from."""
        beside = self.foundation and self.foundation.beside
        return [each.source for each in (self.backbone, beside) if each and each.source]

    @property
    def inner_size(self) -> Size:
        """Of what the backbone reads."""
        return self.transform.output_size(self.size) if self.transform else self.size

    def fitted(self, image: Image.Image) -> Pixels:
        """A classifier's or an embedder's input."""
        return (cropped if self.transform else stretched)(image, self.size)

    @property
    def sharing_group(self) -> str:
        """Candidates of one group can share weights. A loss shows only in weights that it alone has trained, and
        a pretrained classifier's last features do not survive training with blocks missing."""
        objective = self.head.objective if isinstance(self.head, EmbedHead) else ""
        main = (self.foundation and self.foundation.beside) or self.backbone
        backbone = main.summary if self.image_level and main.source else main.family
        return " ".join(filter(None, (backbone, objective, self.transform.kind if self.transform else "")))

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
        size += f" {self.transform.summary}" if self.transform else ""
        operator = self.operator.summary if self.operator else ""
        return ", ".join(filter(None, (self.backbone.summary, operator, size, self.neck.summary, self.head.summary)))
