"""Named architectures."""

from pydantic import ValidationError

from netwright.core.architecture import UNFUSED, Architecture
from netwright.core.errors import InputError, first_problem
from netwright.core.foundation import DINOV2, FoundationBackbone
from netwright.core.image_level import ClassHead, DirectNeck, PlainBackbone
from netwright.core.images import Size
from netwright.core.operator import Operator
from netwright.core.parts import (
    CodedBackbone,
    DenseHead,
    EndpointNeck,
    FpnNeck,
    MaskHead,
    Proposals,
    PyramidNeck,
    RegionHead,
    RetinaHead,
    SpineBackbone,
    TimmBackbone,
    TrellisBackbone,
    octaves,
    span,
)
from netwright.core.spine import SPINENET_49
from netwright.core.task_spec import TASKS
from netwright.core.units import parse_size
from netwright.nets.families import FAMILIES
from netwright.spaces.auto_deeplab import FOUND_CELL, FOUND_PATH, deeplab

_CASCADE = RegionHead(stages=3)
_GUIDED_CASCADE = RegionHead(proposals=Proposals(kind="guided", scales=octaves(8, 3), count=300), stages=3)
_NINE_LAYERS = ((64,) * 3, (128,) * 3, (256,) * 3)
_RESNET_50 = CodedBackbone(code=str(FAMILIES["resnet50"].code), stem="7x7", source="resnet50")


def _whole(family: str) -> Architecture:
    return Architecture(
        size=(320, 320),
        backbone=TimmBackbone(family=family, depths=FAMILIES[family].depths),
        neck=PyramidNeck(levels=(8, 16, 32), width=64),
        head=DenseHead(bins=16),
    )


def _found(size: Size, code: str, source: str, finest: int, width: int, head: RegionHead) -> Architecture:
    neck = FpnNeck(levels=span(finest, 64), width=width)
    return Architecture(size=size, backbone=CodedBackbone(code=code, source=source), neck=neck, head=head)


def _trellis(path: tuple[int, ...], filters: int = 20) -> Architecture:
    return deeplab(TrellisBackbone(cell=FOUND_CELL, path=path, filters=filters), size=(2049, 1025))


def _spinenet(side: int, width: int, anchor: int, depth: int = 4, **scaling: float) -> Architecture:
    return Architecture(
        size=(side, side),
        backbone=SpineBackbone.model_validate({"blocks": SPINENET_49, **scaling}),
        neck=EndpointNeck(levels=span(8, 128), width=width),
        head=RetinaHead(width=width, depth=depth, scales=octaves(anchor, 3), norm=True),
    )


def _small(stages: tuple[tuple[int, ...], ...], operator: Operator | None = None) -> Architecture:
    backbone = PlainBackbone(stages=stages)
    return Architecture(
        task="classify", size=(32, 32), backbone=backbone, neck=DirectNeck(), head=ClassHead(), operator=operator
    )


def for_task(architecture: Architecture, task: str, points: int = 0) -> Architecture:
    """With the usual head of `task`, unless it has one of that task's. A detector or a segmenter that becomes a
    classifier or an embedder takes ImageNet's input size. Keypoints that `points` does not count are as many as it
    has, or as COCO's."""
    backbone, neck, spec = architecture.backbone, architecture.neck, TASKS[task]
    fields = {"task": task, "points": spec.has_points * (points or architecture.points or 17)}
    if architecture.task == task or architecture.spec.labels == spec.labels == "boxes":
        return architecture.replace(**fields)
    if neck.kind == "aspp":
        raise InputError(f"Auto-DeepLab's networks are segmenters, and cannot serve the task {task}.")
    if spec.labels == "image":
        head = {"kind": spec.heads[0], "grid": getattr(architecture.head, "grid", 1)}
        if architecture.image_level:
            return architecture.replace(**fields, head=head)
        if backbone.kind == "foundation":
            backbone = FoundationBackbone(model=backbone.model)
        elif backbone.kind == "timm" and not FAMILIES[backbone.family].block:
            backbone = backbone.replace(top=True)
        return architecture.replace(
            **fields,
            size=(224, 224),
            tiling=None,
            backbone=backbone,
            neck=neck if neck.kind in UNFUSED else DirectNeck(),
            head=head,
        )
    if neck.kind == "direct":
        raise InputError(f"An architecture for the task {architecture.task} has no neck, so it cannot serve {task}.")
    if spec.labels == "boxes":
        return architecture.replace(**fields, head=DenseHead(bins=32))
    if neck.kind in UNFUSED:
        return architecture.replace(**fields, head=MaskHead())
    fusion = {"fusion": "top-down"} if neck.kind == "pyramid" else {}
    return architecture.replace(**fields, neck=neck.replace(levels=neck.levels[:1], **fusion), head=MaskHead())


def adapted(architecture: Architecture, task: str, size: str | tuple[int, int] | None) -> Architecture:
    architecture = for_task(architecture, task)
    try:
        return architecture if size is None else architecture.replace(size=parse_size(size))
    except ValidationError as error:
        raise InputError(f"--size {size}: {first_problem(error)}.") from None


PRESETS = {family: _whole(family) for family in FAMILIES} | {
    DINOV2: Architecture(
        size=(448, 448),
        backbone=FoundationBackbone(beside=TimmBackbone(family="mobilenetv4", depths=(0, 0, 5))),
        neck=PyramidNeck(levels=(8, 16), width=64, context=1),
        head=DenseHead(bins=24),
    ),
    "retinanet": Architecture(
        size=(1333, 800),
        backbone=_RESNET_50,
        neck=FpnNeck(levels=span(8, 128), width=256, extra="conv"),
        head=RetinaHead(),
    ),
    "faster-rcnn": Architecture(
        size=(1333, 800), backbone=_RESNET_50, neck=FpnNeck(levels=span(4, 64), width=256), head=RegionHead()
    ),
    "sm-nas-e0": _found((512, 512), "basicblock_64_1-21-21-12", "resnet18", 8, 128, RegionHead()),
    "sm-nas-e2": _found((800, 600), "basicblock_56_12-11111-211-1112", "resnet34", 4, 128, _CASCADE),
    "sm-nas-e3": _found((800, 600), "bottleneck_56_211-111111111-2111111-11112111", "resnet50", 4, 128, _CASCADE),
    "sm-nas-e4": _found(
        (800, 600), "Xbottleneck_56_21-21-111111111111111-2111111", "resnext50", 4, 256, _GUIDED_CASCADE
    ),
    "sm-nas-e5": _found(
        (1333, 800), "Xbottleneck_56_21-21-11111111111111-21111111", "resnext50", 4, 256, _GUIDED_CASCADE
    ),
    "spinenet-49s": _spinenet(640, 128, 3, scale=0.65),
    "spinenet-49": _spinenet(640, 256, 3),
    "spinenet-96": _spinenet(1024, 256, 3, repeats=2),
    "spinenet-143": _spinenet(1280, 256, 4, repeats=3, alpha=1, drop=0.2),
    "spinenet-190": _spinenet(1280, 512, 4, 7, repeats=4, alpha=1, scale=1.3, drop=0.2),
    "simplenet": _small(((16,), (32,), (64,), (128,))).replace(size=(64, 64), head=ClassHead(grid=4)),
    "cnn-9": _small(_NINE_LAYERS),
    "dcnet-9": _small(_NINE_LAYERS, Operator(remedy="projection")),
    "auto-deeplab-s": _trellis(FOUND_PATH),
    "auto-deeplab-m": _trellis(FOUND_PATH, 32),
    "auto-deeplab-l": _trellis(FOUND_PATH, 48),
    "deeplabv3-path": _trellis((4, 8, *[16] * 10)),
    "conv-deconv-path": _trellis((4, 4, 8, 8, 16, 16, 32, 32, 16, 8, 4, 4)),
    "hourglass-path": _trellis((8, 16, 32, 16, 8, 4) * 2),
}
UNKNOWN = {"sm-nas-e1": "the backbone of SM-NAS's E1 is not known. sm-nas-e0 and sm-nas-e2 lie on either side of it"}
