"""Auto-DeepLab (arXiv 1901.02985): one cell, and a path through a trellis of resolutions.

Below `PAPER_STEP_BUDGET`, the layers, blocks, widths, input and crop shrink with the budget.
"""

import itertools
import math
import random
from typing import NamedTuple, cast

from netwright.core.architecture import Architecture
from netwright.core.decisions import Choose, Domain, at_random
from netwright.core.parts import AsppNeck, MaskHead, Tiling, TrellisBackbone
from netwright.core.trellis import OPERATORS, Branch, Cell, Shape, exits
from netwright.data.statistics import Statistics
from netwright.spaces.base import Stage, paper_scale
from netwright.spaces.sizing import GRAIN, Sizer

FOUND_CELL: Cell = (
    ((0, "atrous5"), (1, "sep3")),
    ((0, "sep3"), (1, "atrous3")),
    ((3, "sep3"), (0, "sep3")),
    ((4, "sep5"), (2, "sep5")),
    ((3, "sep5"), (5, "atrous5")),
)
FOUND_PATH = (4, 4, 4, 8, 16, 8, 16, 16, 32, 32, 16, 8)
_AIMS = ((0.0, 48), (0.05, 32), (0.25, 20))  # the price of latency, and the filters of the network decoded for it
_PAPER_SIDE, _PAPER_CROP = 2049, 321
_EXACT_CAPACITY = 1e7


class Relaxation(NamedTuple):
    """What a differentiable search needs to know."""

    shape: Shape
    view: Architecture  # its input size and zoom are those of the search's crops
    prices: tuple[float, ...]
    choice_rate: float
    batch_size: int


def deeplab(
    backbone: TrellisBackbone, *, width: int = 256, detail: int = 48, reach: int = 96, **size: object
) -> Architecture:
    neck = AsppNeck(levels=(backbone.path[backbone.early],), width=width, detail=detail, reach=reach)
    return Architecture.model_validate(
        {"task": "segment", "backbone": backbone, "neck": neck, "head": MaskHead(), **size}
    )


class AutoDeepLabSpace(Domain[Architecture]):
    """`step_budget` is the number of small training steps that the budget pays for."""

    stages: tuple[str, ...] = ("cells",)

    def __init__(
        self,
        statistics: Statistics,
        step_budget: float,
        *,
        tiles: bool | None = None,
        skips: bool = False,
        exact: bool | None = None,
    ) -> None:
        self._statistics, self.sources = statistics, list[str]()
        self._scale = scale = paper_scale(step_budget)
        self._side = min(max(statistics.image_side, 64), _PAPER_SIDE * scale**1.5)
        self._sizer = Sizer.of(statistics, self._side, tiles)
        if self._sizer.tiled:
            self._side = max(self._side, self._sizer.clear_side)
        self.max_side = self._sizer.most_side(self._side)
        self._shape = Shape(
            layers=round(12 * scale**0.65),
            blocks=round(5 * scale**0.5),
            stem=_eights(64 * scale**1.25),
            reach=_eights(96 * scale),
            skips=skips,
            exact=step_budget >= _EXACT_CAPACITY if exact is None else exact,
        )
        self.protocol: tuple[Stage, ...] = (Stage("cells", "latency", max(3, round(100 * scale**2.5)), 40, 0.4, False),)

    @property
    def notice(self) -> str:
        scale, shape = "at the paper's scale" if self._scale == 1 else "scaled down to the budget", self._shape
        filters = ", ".join(str(self._filters(aim)) for aim in range(len(_AIMS)))
        return (
            f"Auto-DeepLab {scale}: {shape.layers} layers, {shape.blocks} blocks, filters {filters}, "
            f"images {self._side:.0f} pixels long"
        )

    @property
    def relaxation(self) -> Relaxation:
        """The search sees large images at half their scale."""
        crop, side = round(_PAPER_CROP * self._scale**1.1), max(self._side / 2, min(self._side, 160))
        tiling = Tiling(zoom=side / self._statistics.image_side, overlap=0)
        view = self.seeds()[0].replace(size=(max(33, min(crop, round(side))),) * 2, tiling=tiling)
        # A short search takes few steps on its choices, so they must be larger.
        prices, rate = tuple(price for price, _ in _AIMS), 0.003 / self._scale**2
        return Relaxation(self._shape, view, prices, rate, batch_size=2 if self._shape.exact else 4)

    def build(self, cell: Cell, path: tuple[int, ...], aim: int = 0) -> Architecture:
        """`aim` is the place of a price in the relaxation's."""
        shape, scale = self._shape, self._scale
        backbone = TrellisBackbone(cell=cell, path=path, filters=self._filters(aim), stem=shape.stem, skips=shape.skips)
        widths = {"width": _eights(256 * scale**1.5), "detail": _eights(48 * scale), "reach": shape.reach}
        return deeplab(backbone, **widths, **self._sizer.fields(self._side))

    def seeds(self) -> list[Architecture]:
        """The published cell's first blocks, on a path that descends to stride 16 and stays."""
        path = (4, 8, *[16] * (self._shape.layers - 2))
        return [self.build(FOUND_CELL[: self._shape.blocks], FOUND_PATH if len(path) == len(FOUND_PATH) else path)]

    def carry(self, architecture: Architecture) -> Architecture:
        return architecture

    def mutate(self, architecture: Architecture, stage: str, rng: random.Random) -> Architecture:
        """Draw one block again, or the path from some layer on."""
        backbone = cast(TrellisBackbone, architecture.backbone)
        cell, path = list(backbone.cell), backbone.path
        if rng.random() < 0.5:
            block = rng.randrange(len(cell))
            cell[block] = _block(block, at_random(rng))
        else:
            path = _walk(path[: rng.randrange(len(path))], len(path), at_random(rng))
        return self.build(tuple(cell), path)

    def decide(self, relative: Architecture, stage: str, choose: Choose) -> Architecture:
        cell = tuple(_block(block, choose) for block in range(self._shape.blocks))
        return self.build(cell, _walk((), self._shape.layers, choose))

    def shrink(self, architecture: Architecture, factor: float) -> Architecture | None:
        side = self._sizer.side(architecture)
        backbone = cast(TrellisBackbone, architecture.backbone)
        neck = architecture.neck
        smaller = min(side * math.sqrt(factor), side - GRAIN)
        if side > 96:
            return self._sizer.resized(architecture, max(smaller, 96))
        if neck.width > 16 or backbone.filters > 4:
            narrow = backbone.replace(filters=max(4, backbone.filters // 2))
            return architecture.replace(backbone=narrow, neck=neck.replace(width=max(16, neck.width // 2)))
        return self._sizer.resized(architecture, max(smaller, 64)) if side > 64 else None

    def _filters(self, aim: int) -> int:
        return _AIMS[aim][1] if self._scale == 1 else _eights(_AIMS[aim][1] * self._scale**1.1)


def _eights(value: float) -> int:
    return 8 * max(1, round(value / 8))


def _block(block: int, choose: Choose) -> tuple[Branch, Branch]:
    a, b = choose(f"block {block} inputs", list(itertools.combinations(range(block + 2), 2)))
    return (a, choose(f"block {block} first", OPERATORS)), (b, choose(f"block {block} second", OPERATORS))


def _walk(start: tuple[int, ...], layers: int, choose: Choose) -> tuple[int, ...]:
    while len(start) < layers:
        start = (*start, choose(f"layer {len(start)}", exits(start[-1] if start else 4)))
    return start
