"""The `auto` space for classification and embedding.

Photographs get a pretrained backbone. For thumbnails, that backbone on an enlarged image competes with a plain
network on the pixels as they are. An embedder's loss is chosen in the same first round.

Of a pretrained backbone, only the input size is searched. Its last features are what transfers, and relatives that
lack blocks would spoil them in the shared weights. Blocks go only where a latency limit calls for it.
"""

import math
from collections.abc import Sequence

from netwright.core.architecture import MIN_IMAGE_LEVEL_SIDE, Architecture
from netwright.core.image_level import ClassHead, DirectNeck, EmbedHead, Loss, PlainBackbone
from netwright.core.images import Size
from netwright.core.operator import Operator
from netwright.data.statistics import Statistics
from netwright.spaces.auto import affordable_families, budget_scale
from netwright.spaces.edits import Edit, Editing, beside, cut_backbone
from netwright.spaces.sizing import GRAIN, UNBOUNDED, Bound, frame

Objective = tuple[Loss, float]  # with the weight of the exclusive regulariser
_THUMBNAIL = 64  # the longest side for which a plain network takes part
_WIDTHS = (8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512)
_SIDE, _LEAST_SIDE = 192, 64  # for a pretrained backbone: the seed architecture for five minutes on two cores
_ENLARGED = 128  # smaller images are enlarged to this side, and no further
_MANY_IDENTITIES = 5000
_FAMILIES, _LEAST_FOR_LARGE = ("mobilenetv3-large", "mobilenetv3", "resnet50"), 2000


class AutoImageLevelSpace(Editing):
    """`step_budget` is the number of small training steps that the budget pays for. Embedders get `objectives`, the
    likeliest first; without any, the head is one linear layer."""

    stages: tuple[str, ...] = ("structure", "modules")

    def __init__(
        self,
        task: str,
        statistics: Statistics,
        step_budget: float,
        objectives: Sequence[Objective] = (),
        bound: Bound = UNBOUNDED,
    ) -> None:
        self._task, self._bound = task, bound
        self._statistics, self._scale = statistics, budget_scale(step_budget)
        steps = step_budget / 4  # at four times the batch
        self.sources = affordable_families(steps, _FAMILIES[step_budget < _LEAST_FOR_LARGE :])
        self._objectives = objectives[: max(1, round(2 * self._scale))]
        self._side = min(_SIDE * self._scale**0.6, max(statistics.image_side, _ENLARGED), 384)
        self.max_side = math.ceil(1.5 * bound.side(self._side, statistics.aspect))

    def seeds(self) -> list[Architecture]:
        size = self._frame(self._side)
        guesses = [(cut_backbone(family, 32).replace(top=True), size, 1) for family in self.sources]
        seeds = [self._build(*guess) for guess in guesses]
        if self._statistics.image_side <= _THUMBNAIL:
            size = self._exact(self._statistics.image_side)
            first, second, third = (min(_WIDTHS, key=lambda w: abs(w - n * self._scale**0.7)) for n in (32, 56, 112))
            stages = ((first,), (second,) * 2, (third,) * 2, *[(third,) * 2] * (max(size) > 40))
            seeds.insert(0, self._build(PlainBackbone(stages=stages, residual=True), size, 3))
        others = (seeds[0].head.replace(loss=loss, exclusive=weight) for loss, weight in self._objectives[1:])
        return seeds + [seeds[0].replace(head=head) for head in others]

    def openings(self, architecture: Architecture, stage: str) -> list[Architecture]:
        if stage == "modules":
            return []
        return [each for factor in (0.5, 0.25) if (each := self.shrink(architecture, factor))] + self._sizes(
            architecture
        )[-1:]

    def shrink(self, architecture: Architecture, factor: float) -> Architecture | None:
        a, side = architecture, max(architecture.size)
        if a.backbone.kind == "plain":
            widths = [
                max((w for w in _WIDTHS if w <= s[0] * factor**0.5), default=_WIDTHS[0]) for s in a.backbone.stages
            ]
            options = [_with_stages(a, [(width,) * len(s) for width, s in zip(widths, a.backbone.stages, strict=True)])]
            options += [_with_stages(a, [s[:1] for s in a.backbone.stages]), a.replace(operator=None)]
        else:
            assert a.backbone.kind == "timm"
            smaller = max(min(side * math.sqrt(factor), side - GRAIN), _LEAST_SIDE)
            options = [a.replace(size=self._frame(smaller))] * (side > _LEAST_SIDE)
            options.append(a.replace(backbone=a.backbone.replace(depths=tuple(d // 2 for d in a.backbone.depths))))
        return next((option for option in options if option != a), None)

    def precedes(self, a: Architecture, b: Architecture) -> bool:
        def amounts(x: Architecture) -> Sequence[int]:
            if x.backbone.kind == "plain":
                return [n for stage in x.backbone.stages for n in (len(stage), stage[0])]
            return getattr(x.backbone, "depths", ())

        alike = (
            a != b
            and a.sharing_group == b.sharing_group
            and len(amounts(a)) == len(amounts(b))
            and a.replace(backbone=b.backbone) == b
        )
        return alike and all(x <= y for x, y in zip(amounts(a), amounts(b), strict=True))

    def _build(self, backbone: object, size: Size, grid: int) -> Architecture:
        head: ClassHead | EmbedHead = ClassHead(grid=grid)
        if self._objectives:
            many = sum(map(bool, self._statistics.areas)) >= _MANY_IDENTITIES
            loss, exclusive = self._objectives[0]
            head = EmbedHead(grid=max(grid, 2), dimension=512 if many else 128, loss=loss, exclusive=exclusive)
        return Architecture.model_validate(
            {"task": self._task, "size": size, "backbone": backbone, "neck": DirectNeck(), "head": head}
        )

    def _exact(self, side: int) -> Size:
        aspect = self._statistics.aspect
        width, height = (max(MIN_IMAGE_LEVEL_SIDE, round(side * min(each, 1))) for each in (aspect, 1 / aspect))
        return self._bound.fit((width, height))

    def _frame(self, side: float) -> Size:
        return self._bound.fit(frame(side, self._statistics.aspect))

    def edits(self, stage: str) -> tuple[Edit, ...]:
        if stage == "structure":
            return self._sizes, self._widths
        return self._depths, self._depths, self._depths, self._widths, self._widths, self._operators

    def _sizes(self, a: Architecture) -> list[Architecture]:
        if a.backbone.kind == "plain":
            return []
        sides = (min(max(max(a.size) * factor, _LEAST_SIDE), self.max_side) for factor in (0.7, 0.84, 1.25))
        return [a.replace(size=self._frame(side)) for side in sides]

    def _widths(self, a: Architecture) -> list[Architecture]:
        stages = a.backbone.stages if a.backbone.kind == "plain" else ()
        return [
            _with_stages(a, [*stages[:i], (width,) * len(stage), *stages[i + 1 :]])
            for i, stage in enumerate(stages)
            for width in beside(stage[0], _WIDTHS)
        ]

    def _depths(self, a: Architecture) -> list[Architecture]:
        stages = a.backbone.stages if a.backbone.kind == "plain" else ()
        return [
            _with_stages(a, [*stages[:i], stage[:1] * depth, *stages[i + 1 :]])
            for i, stage in enumerate(stages)
            for depth in beside(len(stage), range(1, 6))
        ]

    def _operators(self, a: Architecture) -> list[Architecture]:
        """No remedy, since projection would rescale the kernels that other candidates share."""
        return [a.replace(operator=None if a.operator else Operator())] if a.backbone.kind == "plain" else []


def _with_stages(a: Architecture, stages: Sequence[tuple[int, ...]]) -> Architecture:
    return a.replace(backbone=a.backbone.replace(stages=tuple(stages)))
