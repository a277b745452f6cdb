"""SM-NAS (arXiv 1911.09929): whole detectors first, and then the backbone's string and the widths of the best.

The choices are the paper's. Below `PAPER_STEP_BUDGET`, input sizes, widths, regions and trials shrink with the budget,
and the backbones that it cannot pay for are left out.
"""

import math
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

from netwright.core.architecture import Architecture
from netwright.core.decisions import Choose, Domain, at_random
from netwright.core.images import Size
from netwright.core.parts import (
    LEVELS,
    CodedBackbone,
    FpnNeck,
    NoNeck,
    Proposals,
    RegionHead,
    RetinaHead,
    TimmBackbone,
    octaves,
    span,
)
from netwright.data.statistics import Statistics
from netwright.nets.families import FAMILIES
from netwright.spaces.base import Stage, paper_scale
from netwright.spaces.edits import beside, cut_backbone, other_depths
from netwright.spaces.sizing import GRAIN, SMALL_OBJECT, Sizer, frame
from netwright.spaces.strings import mutate_string

_FAMILIES = ("resnet18", "mobilenetv2", "resnet34", "resnet50", "resnext50", "resnet101", "resnext101")
_SIZES = ((512, 512), (800, 600), (1080, 720), (1333, 800))
_WIDTHS = (128, 256, 512)
_STEPS_FOR_A_FAMILY = 1800
_FC_FACTOR = 4  # a region head's layers are this much wider than a convolution of the same choice


class Structure(NamedTuple):
    """One point of the structural stage."""

    family: str
    size: Size
    cut: int  # the neck reads the backbone from stride `levels[0]` to this one
    levels: tuple[int, ...]  # none: no neck
    proposals: str | None  # none: RetinaNet
    stages: int  # of a region head

    @classmethod
    def of(cls, a: Architecture) -> Structure:
        proposals, stages = (a.head.proposals.kind, a.head.stages) if a.head.kind == "rcnn" else (None, 0)
        assert a.backbone.kind != "trellis"
        levels = () if a.neck.kind == "none" else a.neck.levels
        return cls(a.backbone.family, a.size, a.backbone.cut, levels, proposals, stages)


class SmNasSpace(Domain[Architecture]):
    """`step_budget` is the number of small training steps that the budget pays for. With `scratch`, the modular stage
    trains from random weights with GroupNorm; otherwise it remaps the weights of the structural front."""

    stages: tuple[str, ...] = ("structure", "modules")

    def __init__(
        self,
        statistics: Statistics,
        step_budget: float,
        *,
        scratch: bool = False,
        tiles: bool | None = None,
        **task: Any,
    ) -> None:
        self._statistics, self._scratch, self._task = statistics, scratch, task
        self._scale = scale = paper_scale(step_budget)
        effort = step_budget / _STEPS_FOR_A_FAMILY
        self.sources = [name for i, name in enumerate(_FAMILIES) if i < 2 or effort >= FAMILIES[name].effort]
        if scale == 1:
            self._sizes = [size if statistics.aspect >= 1 else size[::-1] for size in _SIZES]
        else:
            factor = min(scale, max(1.5 * statistics.image_side, 160) / _SIZES[-1][0])
            self._sizes = list(dict.fromkeys(frame(max(64, factor * side), statistics.aspect) for side, _ in _SIZES))
        self._widths = [width >> min(3, round(-math.log2(scale))) for width in _WIDTHS]
        self._sizer = Sizer.of(statistics, max(self._sizes[-1]), tiles)
        self.max_side = self._sizer.most_side(self._side(self._sizes[-1]))
        trials = min(500, max(3, round(500 * scale**3.8)))
        self.protocol: tuple[Stage, ...] = (
            Stage("structure", "latency", trials, epochs=5, share=0.3, inherits=False),
            Stage("modules", "macs", min(300, max(3, trials)), epochs=9, share=0.3, inherits=not scratch),
        )

    @property
    def notice(self) -> str:
        scale = "at the paper's scale" if self._scale == 1 else "scaled down to the budget"
        return (
            f"SM-NAS {scale}: inputs {', '.join(f'{w}x{h}' for w, h in self._sizes)}; "
            f"widths {', '.join(map(str, self._widths))}; backbones {', '.join(self.sources)}; "
            f"about {self.protocol[0].trials} structural and {self.protocol[1].trials} modular trainings"
        )

    def seeds(self) -> list[Architecture]:
        small, large = self._statistics.small, self._statistics.large
        size = next((size for size in self._sizes if small * self._side(size) >= SMALL_OBJECT), self._sizes[-1])
        side = self._side(size)
        finest = 4 if small * side < 12 else 8 if small * side < 48 else 16
        cut = 16 if large * side < 160 else 32
        guess = Structure(_FAMILIES[0], size, cut, span(finest, cut), "rpn", 1)
        return [self.build(guess), self.build(guess._replace(family=_FAMILIES[1], proposals=None, stages=0))]

    def choices(self) -> list[list[dict[str, Any]]]:
        """The structural stage's independent choices: backbone, input, neck, and proposals with head."""
        necks = [
            {"cut": cut, "levels": levels}
            for cut in (16, 32)
            for levels in [(), *(span(first, last) for first in span(4, cut // 2) for last in span(first, 4 * cut))]
        ]
        heads = [{"proposals": kind, "stages": stages} for kind in ("rpn", "guided") for stages in (1, 2, 3, 4)]
        return [
            [{"family": family} for family in self.sources],
            [{"size": size} for size in self._sizes],
            necks,
            [{"proposals": None, "stages": 0}, *heads],
        ]

    def build(self, structure: Structure) -> Architecture:
        family, size, cut, levels, proposals, stages = structure
        width, strides = self._widths[1], levels or (cut,)
        backbone: TimmBackbone | CodedBackbone = cut_backbone(family, cut)
        if code := FAMILIES[family].code:
            code = code._replace(layout="-".join(code.stages[: LEVELS.index(cut) + 1]))
            backbone = CodedBackbone(code=str(code), stem="7x7", source=family)
        neck = FpnNeck(levels=levels, width=width) if levels else NoNeck(levels=(cut,), width=width)
        scales = self._anchor_scales(self._side(size), strides, fine=proposals != "rpn")
        tiling = self._sizer.tiling(self._side(size), size) if self._sizer.tiled else None
        if proposals is None:
            retina = RetinaHead(width=width, scales=scales)
            return Architecture(size=size, backbone=backbone, neck=neck, head=retina, tiling=tiling, **self._task)
        crowd = min(round(2 * self._statistics.crowd * min(1, 2 * (max(size) / self._side(size)) ** 2)), 20_000)
        count, samples = (1000, 512) if proposals == "rpn" else (300, 256)
        head = RegionHead(
            proposals=Proposals.model_validate(
                {"kind": proposals, "scales": scales} | {"count": max(round(count * self._scale**2.5), crowd, 32)}
            ),
            stages=stages,
            width=_FC_FACTOR * width,
            samples=max(round(samples * self._scale**2), 48),
        )
        return Architecture(size=size, backbone=backbone, neck=neck, head=head, tiling=tiling, **self._task)

    def carry(self, architecture: Architecture) -> Architecture:
        if not self._scratch:
            return architecture
        backbone = architecture.backbone
        changes = {"stem": "3x3", "source": None} if backbone.kind == "coded" else {}
        return architecture.replace(backbone=backbone.replace(norm="group", **changes))

    def mutate(self, architecture: Architecture, stage: str, rng: random.Random) -> Architecture:
        if stage == "structure":
            return self.build(Structure.of(architecture)._replace(**rng.choice(rng.choice(self.choices()))))
        return self._edited(architecture, at_random(rng))

    def decide(self, relative: Architecture, stage: str, choose: Choose) -> Architecture:
        if stage == "structure":
            drawn = [choose(" ".join(each[0]), [tuple(option.items()) for option in each]) for each in self.choices()]
            return self.build(Structure(**{name: value for fields in drawn for name, value in fields}))
        for _ in range(8):
            relative = self._edited(relative, choose)
        return relative

    def _edited(self, architecture: Architecture, choose: Choose) -> Architecture:
        backbone, neck, head = architecture.backbone, architecture.neck, architecture.head
        part = choose("part", ("backbone", "backbone", "neck", "head"))
        if part == "neck":
            return architecture.replace(neck=neck.replace(width=choose("neck width", beside(neck.width, self._widths))))
        if part == "head" and isinstance(head, RetinaHead | RegionHead):
            widths = [width * (_FC_FACTOR if head.kind == "rcnn" else 1) for width in self._widths]
            return architecture.replace(head=head.replace(width=choose("head width", beside(head.width, widths))))
        if backbone.kind == "timm":
            return architecture.replace(backbone=choose("depths", other_depths(backbone)))
        assert backbone.kind == "coded"
        return architecture.replace(backbone=backbone.replace(code=str(mutate_string(backbone.parsed, choose))))

    def shrink(self, architecture: Architecture, factor: float) -> Architecture | None:
        side, neck, head = self._sizer.side(architecture), architecture.neck, architecture.head
        smaller = min(side * math.sqrt(factor), side - GRAIN)

        def resized(least: int) -> Architecture:
            return self._sizer.resized(architecture, max(smaller, least)) if side > least else architecture

        narrow = architecture.replace(neck=neck.replace(width=min(neck.width, max(16, neck.width // 2))))
        if isinstance(head, RetinaHead | RegionHead):
            narrow = narrow.replace(head=head.replace(width=min(head.width, max(16, head.width // 2))))
        return next((option for option in (resized(96), narrow, resized(64)) if option != architecture), None)

    def precedes(self, a: Architecture, b: Architecture) -> bool:
        def widths(x: Architecture) -> tuple[int, int]:
            return x.neck.width, getattr(x.head, "width", 0)

        if a.backbone.kind == "coded" and b.backbone.kind == "coded":
            within = a.backbone.parsed.within(b.backbone.parsed)
        elif a.backbone.kind == "timm" and b.backbone.kind == "timm":
            within = _all_at_most(a.backbone.depths, b.backbone.depths)
        else:
            return False
        alike = Structure.of(a)[1:] == Structure.of(b)[1:] and a.backbone.norm == b.backbone.norm
        return a != b and alike and within and _all_at_most(widths(a), widths(b))

    def _side(self, size: Size) -> float:
        """With tiles, a larger input stands for a larger zoom."""
        if not self._sizer.tiled:
            return max(size)
        return max(1, self._sizer.clear_side / max(self._sizes[-1])) * max(size)

    def _anchor_scales(self, side: float, strides: tuple[int, ...], *, fine: bool) -> tuple[float, ...]:
        """Anchors from the small objects' size on the finest level to the large ones' on the coarsest. `fine` ones
        also fill the octave between two levels."""
        first = min(max(self._statistics.small * side / strides[0], 1), 8)
        extent = min(math.log2(max(self._statistics.large * side / strides[-1] / first, 1)), 5)
        count = max(3 if fine else 1, round(extent / (0.6 if fine else 1)) + 1)
        return octaves(first, count, max(extent / max(count - 1, 1), 1 / 3))


def _all_at_most(a: Sequence[int], b: Sequence[int]) -> bool:
    return all(x <= y for x, y in zip(a, b, strict=False))
