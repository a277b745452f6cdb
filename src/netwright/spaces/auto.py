"""The `auto` space: a cut pretrained backbone, a small pyramid and a dense head, sized by the data and the budget.

As in SM-NAS, structure comes first (where the backbone is cut, levels, fusion, head, resolution) and modules second
(depths and widths).
"""

import math
from typing import Any, cast

from netwright.core.architecture import Architecture
from netwright.core.parts import STRIDES, DenseHead, MaskHead, PyramidNeck, TimmBackbone
from netwright.core.task_spec import TASKS
from netwright.data.statistics import Statistics
from netwright.nets.families import FAMILIES
from netwright.spaces.edits import Edit, Editing, beside, cut_backbone, other_depths
from netwright.spaces.sizing import GRAIN, UNBOUNDED, Bound, Sizer, frame

_FAMILIES = ("mobilenetv4", "mobilenetv2", "resnet18", "resnet50", "resnet101")
_LEAN_FAMILY = "mobilenetv3"  # its first stages are narrow, so it can afford many pixels
_ACCURATE_FAMILY, _STEPS_FOR_ACCURACY = "mobilenetv3-large", 16_000  # with fewer, it starves the fast end
_STEPS_FOR_A_BLOCK = 800  # a seed keeps a block at stride 16 for each so many steps that the budget pays for
WIDTHS = (16, 24, 32, 48, 64, 96, 128, 192, 256)
_CONTEXTS = _HEAD_DEPTHS = range(4)
_USEFUL_SIDE = 256  # the seed architecture is no smaller, unless the images are
_STEPS_FOR_A_FAMILY = 3500  # a family is tried only if the budget pays for this many of its steps


class Own(Architecture):
    """Tells the type checker which parts this space's architectures have."""

    backbone: TimmBackbone
    neck: PyramidNeck
    head: DenseHead | MaskHead


def budget_scale(step_budget: float) -> float:
    """1 for five minutes on two cores."""
    return min(max(step_budget / 4000, 0.25), 256) ** 0.25


def affordable_families(step_budget: float, families: tuple[str, ...] = _FAMILIES) -> list[str]:
    return [
        name for i, name in enumerate(families) if not i or step_budget >= _STEPS_FOR_A_FAMILY * FAMILIES[name].effort
    ]


class AutoSpace(Editing):
    """`step_budget` is the number of small training steps that the budget pays for."""

    stages: tuple[str, ...] = ("structure", "modules")
    _accurate_from: float = _STEPS_FOR_ACCURACY
    _family_share = 0.55  # of the step budget that counts towards more families, since detectors train on large crops
    _enlargement = 1.0  # of the images, at most, in the seed architecture

    def __init__(
        self,
        statistics: Statistics,
        step_budget: float,
        *,
        tiles: bool | None = None,
        bound: Bound = UNBOUNDED,
        **task: Any,
    ) -> None:
        """`task` has the fields of an architecture that say what it is for."""
        self._statistics, self._task = statistics, task
        self._scale = budget_scale(step_budget)
        self.sources = [*affordable_families(self._family_share * step_budget), _LEAN_FAMILY]
        if step_budget >= self._accurate_from:
            self.sources.append(_ACCURATE_FAMILY)
        self._blocks = round(step_budget / _STEPS_FOR_A_BLOCK)
        side = self._enlargement * statistics.image_side
        self._most_side: float = max(frame(min(max(1.5 * side, 96), 768 * self._scale, 2048), 1))
        object_side = TASKS[task.get("task", "detect")].object_side
        wanted = max(object_side / statistics.small, _USEFUL_SIDE) * self._scale**0.7
        self._side = bound.side(min(wanted, max(side, 64), self._most_side / 1.25), statistics.aspect)
        self._most_side = max(self._most_side, self._side)
        self.sizer = Sizer.of(statistics, self._side, tiles, bound)
        if self.sizer.tiled:
            self._side = max(self._side, self.sizer.clear_side)
            self._most_side = 1.25 * self._side
        self.max_side = self.sizer.most_side(self._most_side)

    def seeds(self) -> list[Architecture]:
        """A seed architecture for each family, and two for the fast end. There, pixels are worth more than layers.
        The accurate family leads where it takes part, and then the usual seed serves the fast end."""
        first = self._seed_architecture()
        guesses = [_with_family(first, family, self._blocks) for family in self.sources if family in _FAMILIES]
        neck = first.neck.replace(width=beside(first.neck.width, WIDTHS)[0], context=max(1, first.neck.context))
        slim = self._resized(_with_family(first, self.sources[0], min(1, self._blocks // 3)), 0.75)
        lean = self._resized(_with_family(first, _LEAN_FAMILY, 0), 0.9)
        if _ACCURATE_FAMILY not in self.sources:
            return [*guesses, slim.replace(neck=neck), lean.replace(neck=neck)]
        leader = _with_family(first, _ACCURATE_FAMILY, self._blocks)
        if leader.neck.levels[0] == 16:  # where a larger neck costs little
            wider = max(beside(leader.neck.width, WIDTHS))
            leader = leader.replace(neck=leader.neck.replace(width=wider, context=leader.neck.context + 1))
        others = [each for each in guesses if each.backbone.family != "mobilenetv2"]  # which is as slow as the leader
        return [leader, *others, slim.replace(neck=neck)]

    def _seed_architecture(self) -> Own:
        small, large, longest = (
            self._side * value for value in (self._statistics.small, self._statistics.large, self._statistics.longest)
        )
        finest = 4 if small < 14 else 8 if small < 28 else 16
        cut = max(2 * finest if finest < 16 else 16, 8 if large < 32 else 16 if large < 224 else 32)
        levels = tuple(stride for stride in STRIDES if finest <= stride <= cut)
        width = min(WIDTHS, key=lambda each: abs(each - {4: 32, 8: 48, 16: 64}[finest] * max(1, self._scale)))
        neck = PyramidNeck(levels=levels, width=width, context=0 if large < 3 * cut else 1 if large < 8 * cut else 2)
        head = DenseHead(bins=min(max(4 * math.ceil(longest / cut / 4 + 0.25), 8), 32))
        backbone = cut_backbone(_FAMILIES[0], cut)
        return cast(
            Own, Architecture(**self.sizer.fields(self._side) | self._task, backbone=backbone, neck=neck, head=head)
        )

    def openings(self, architecture: Architecture, stage: str) -> list[Architecture]:
        if stage == "modules":
            return []
        a = cast(Own, architecture)
        return [self._resized(a, 0.72), self._resized(a, 1.25), *self._cuts(a), *self._levels(a)]

    def shrink(self, architecture: Architecture, factor: float) -> Architecture | None:
        architecture = cast(Own, architecture)
        side, neck, backbone = self.sizer.side(architecture), architecture.neck, architecture.backbone
        smaller = min(side * math.sqrt(factor), side - GRAIN)
        options = [
            self._resized(architecture, min(side, max(smaller, 96)) / side),
            architecture.replace(
                backbone=backbone.replace(depths=tuple(depth // 2 for depth in backbone.depths)),
                neck=neck.replace(context=neck.context // 2, width=min(neck.width, max(32, neck.width // 2))),
                head=_with_depth(architecture.head, 0),
            ),
            self._resized(architecture, min(side, max(smaller, 64)) / side),
            with_cut(architecture, min(backbone.cut, 8)),
        ]
        return next((option for option in options if option != architecture), None)

    def precedes(self, a: Architecture, b: Architecture) -> bool:
        (shape, sizes), (other, larger) = _traits(cast(Own, a)), _traits(cast(Own, b))
        return a != b and shape == other and all(x <= y for x, y in zip(sizes, larger, strict=True))

    def edits(self, stage: str) -> tuple[Edit, ...]:
        if stage == "structure":
            return self._sizes, self._sizes, self._cuts, self._levels, self._fusions, self._heads
        return self._depths, self._depths, self._widths, self._widths, self._contexts, self._head_depths

    def _resized(self, a: Own, factor: float) -> Own:
        return a.replace(**self.sizer.fields(min(max(self.sizer.side(a) * factor, 64), self._most_side)))

    def _sizes(self, a: Own) -> list[Own]:
        return [self._resized(a, factor) for factor in (0.7, 0.84, 1.2)]

    def _cuts(self, a: Own) -> list[Own]:
        large = self._statistics.large * self.sizer.side(a)  # a shallower cut must still be able to see a whole object
        cuts = [2 * a.backbone.cut, *[a.backbone.cut // 2] * (large <= 4 * a.backbone.cut)]
        return [with_cut(a, cut) for cut in cuts if cut in STRIDES[1:]]

    def _levels(self, a: Own) -> list[Own]:
        first, last = a.neck.levels[0], a.neck.levels[-1]
        spans = ((2 * first, last), (first // 2, last), (first, last // 2), (first, 2 * last))
        return [with_levels(a, low, high) for low, high in spans if STRIDES[0] <= low <= high <= a.backbone.cut]

    def _fusions(self, a: Own) -> list[Own]:
        if len(a.neck.levels) == 1:
            return []
        kinds = ["top-down", "two-way", *["none"] * (a.neck.levels[-1] == a.backbone.cut)]
        return [a.replace(neck=a.neck.replace(fusion=kind)) for kind in kinds if kind != a.neck.fusion]

    def _heads(self, a: Own) -> list[Own]:
        depth = max(1, a.head.depth)
        heads = (
            a.head.replace(towers=towers, depth=d) for towers, d in (("joint", 0), ("joint", depth), ("split", depth))
        )
        return [a.replace(head=head) for head in (*heads, a.head.replace(soft_iou=not a.soft_iou)) if head != a.head]

    def _depths(self, a: Own) -> list[Own]:
        return [a.replace(backbone=backbone) for backbone in other_depths(a.backbone)]

    def _widths(self, a: Own) -> list[Own]:
        widths = beside(a.neck.width, WIDTHS)
        return [a.replace(neck=a.neck.replace(width=width)) for width in widths if width <= 96 * self._scale]

    def _contexts(self, a: Own) -> list[Own]:
        return [a.replace(neck=a.neck.replace(context=n)) for n in beside(a.neck.context, _CONTEXTS)]

    def _head_depths(self, a: Own) -> list[Own]:
        return [a.replace(head=_with_depth(a.head, n)) for n in beside(a.head.depth, _HEAD_DEPTHS)]


def _traits(a: Own) -> tuple[object, tuple[int, ...]]:
    """Its structure, and the sizes of its modules."""
    backbone, neck, head = a.backbone, a.neck, a.head
    structure = a.size, a.tiling, backbone.family, backbone.cut, neck.levels, neck.fusion, _with_depth(head, 0)
    return structure, (*backbone.depths, neck.width, neck.context, head.depth, getattr(head, "towers", "") == "split")


def _with_family(a: Own, family: str, blocks: int) -> Own:
    """With at most `blocks` removable blocks at each stride from 16."""
    depths = tuple(depth if i < 2 else min(depth, blocks) for i, depth in enumerate(FAMILIES[family].depths))
    return a.replace(backbone=cut_backbone(family, a.backbone.cut, depths))


def _with_depth(head: DenseHead | MaskHead, depth: int) -> DenseHead | MaskHead:
    """Without towers, there are none to split."""
    return head.replace(depth=0, towers="joint") if head.kind == "dense" and not depth else head.replace(depth=depth)


def with_cut(a: Own, cut: int) -> Own:
    backbone = cut_backbone(a.backbone.family, cut, a.backbone.depths)
    return with_levels(a, min(a.neck.levels[0], cut), min(a.neck.levels[-1], cut), backbone)


def with_levels(a: Own, first: int, last: int, backbone: TimmBackbone | None = None) -> Own:
    """Fusion falls back to top-down where the new levels make another kind impossible, or the same thing."""
    backbone = backbone or a.backbone
    fusion = "top-down" if first == last or (a.neck.fusion == "none" and last != backbone.cut) else a.neck.fusion
    levels = tuple(stride for stride in STRIDES if first <= stride <= last)
    return a.replace(backbone=backbone, neck=a.neck.replace(levels=levels, fusion=fusion))
