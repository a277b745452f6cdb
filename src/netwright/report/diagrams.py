"""Architectures as boxes and arrows. Depth runs across; in all but a cell's, each row is a stride."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from netwright.core import spine
from netwright.core.architecture import Architecture
from netwright.core.parts import LEVELS, STRIDES, Permuted, TrellisBackbone
from netwright.core.trellis import reachable

_WIDTH, _NARROW, _HEIGHT, _GAP, _ROW, _MARGIN = 64, 34, 24, 15, 44, 64
_PLAIN = "Backbone stages, then the neck with its width (w) and context blocks (c), then the head."


class Box(NamedTuple):
    x: float  # of its middle
    y: float
    label: str
    kind: str  # a class in the page's style sheet
    width: float


@dataclass
class Diagram:
    caption: str
    rows: dict[int, str]  # titles, by stride
    box_width: int = _WIDTH
    boxes: list[Box] = field(default_factory=list)
    arrows: list[str] = field(default_factory=list)  # SVG paths

    @property
    def size(self) -> tuple[float, float]:
        return max(box.x + box.width / 2 for box in self.boxes) + 4, len(self.rows) * _ROW

    def y(self, row: int) -> float:
        return (list(self.rows).index(row) + 0.5) * _ROW

    def add(self, column: int, row: int, label: str, kind: str, *parents: Box, width: int = 0) -> Box:
        width = width or self.box_width
        box = Box(_MARGIN + column * (self.box_width + _GAP) + width / 2, self.y(row), label, kind, width)
        self.boxes.append(box)
        for parent in parents:
            self.join(parent, box)
        return box

    def join(self, a: Box, b: Box) -> None:
        if a.x == b.x:
            edge = _HEIGHT / 2 * (1 if b.y > a.y else -1)
            self.arrows.append(f"M{a.x} {a.y + edge}V{b.y - edge}")
            return
        start, end = a.x + a.width / 2, b.x - b.width / 2
        # One that would run through the boxes of its row bends over them.
        hidden = a.y == b.y and any(a.x < each.x < b.x and each.y == a.y for each in self.boxes)
        lift, pull = 0.62 * _ROW * hidden, (end - start) * (0.2 if hidden else 0.5)
        self.arrows.append(f"M{start} {a.y}C{start + pull} {a.y - lift} {end - pull} {b.y - lift} {end} {b.y}")


def diagrams(architecture: Architecture) -> list[Diagram]:
    backbone, neck = architecture.backbone, architecture.neck
    if backbone.kind == "trellis":
        return [_trellis(backbone), _cell(backbone)]
    permuted = [each for each in (backbone, neck) if isinstance(each, Permuted)]
    stages = _stages(architecture)
    used = [*(stride for stride, _ in stages), *neck.levels, *(b.stride for each in permuted for b in each.blocks)]
    strides = [each for each in (1, 2, *LEVELS) if min(used) <= each <= max(used)]
    caption = "Blocks and their parents: b is a bottleneck and r a residual block." if permuted else _PLAIN
    diagram = Diagram(caption, {each: f"stride {each}" for each in strides}, _NARROW if permuted else _WIDTH)
    chain: list[Box] = []
    for column, (stride, label) in enumerate(stages):
        chain.append(diagram.add(column, stride, label.split()[0] if permuted else label, "backbone", *chain[-1:]))
    maps, column = {stride: box for (stride, _), box in zip(stages, chain, strict=True)}, len(chain)
    if backbone.kind == "foundation" and backbone.beside:
        maps[16] = diagram.add(column, 16, "+ViT", "backbone", maps[16])
        column += 1
    for part in permuted:
        maps, column = _blocks(diagram, chain, part.blocks, column), column + len(part.blocks)
        chain = list(maps.values())
    maps, column = _neck(diagram, architecture, maps, column)
    for level in neck.levels or [max(maps)]:
        diagram.add(column, level, architecture.head.kind, "head", maps[level], width=_WIDTH)
    return [diagram]


def _stages(architecture: Architecture) -> list[tuple[int, str]]:
    backbone = architecture.backbone
    if backbone.kind == "foundation":
        if not backbone.beside:
            return [(16, "ViT")]
        backbone = backbone.beside
    if backbone.kind == "timm":
        return [(stride, f"+{depth} res") for stride, depth in zip(STRIDES, backbone.depths, strict=False)]
    if backbone.kind == "coded":
        return [(stride, f"{len(code)} blocks") for stride, code in zip(STRIDES, backbone.parsed.stages, strict=False)]
    if backbone.kind == "plain":
        return [(1 << i, f"{len(widths)} of w{widths[-1]}") for i, widths in enumerate(backbone.stages)]
    return [(stride, "stem") for stride in spine.STEM]


def _blocks(diagram: Diagram, stem: list[Box], blocks: Sequence[spine.Block], column: int) -> dict[int, Box]:
    boxes, ends = list(stem), dict[int, Box]()
    for i, block in enumerate(blocks):
        parents = (boxes[parent] for parent in block.parents)
        boxes.append(
            diagram.add(column + i, block.stride, block.kind[0], "neck" if block.output else "backbone", *parents)
        )
        ends |= {block.stride: boxes[-1]} if block.output else {}
    return dict(sorted(ends.items()))


def _neck(
    diagram: Diagram, architecture: Architecture, maps: dict[int, Box], column: int
) -> tuple[dict[int, Box], int]:
    neck = architecture.neck
    if neck.kind in ("direct", "spine"):
        return maps, column
    fusion = getattr(neck, "fusion", "top-down" if neck.kind == "fpn" else "none")
    fused: dict[int, Box] = {}
    for stride in sorted((each for each in maps if each >= neck.levels[0]), reverse=True):
        context = 0 if fused else getattr(neck, "context", 0)
        coarser = list(fused.values())[-1:] * (fusion != "none")
        fused[stride] = diagram.add(
            column, stride, f"w{neck.width}" + f" c{context}" * bool(context), "neck", maps[stride], *coarser
        )
    for finer, level in itertools.pairwise(neck.levels):
        if level not in fused:
            fused[level] = diagram.add(column, level, f"w{neck.width}", "neck", fused[finer])
        elif fusion == "two-way":
            fused[level] = diagram.add(column + 1, level, f"w{neck.width}", "neck", fused[level], fused[finer])
    return fused, column + 1 + (fusion == "two-way" and len(neck.levels) > 1)


def _trellis(backbone: TrellisBackbone) -> Diagram:
    diagram = Diagram(
        "The path through the trellis. Each box on it is one cell.", {s: f"stride {s}" for s in STRIDES}, _NARROW
    )
    path = [diagram.add(0, STRIDES[0], "stem", "backbone")]
    for layer, stride in enumerate(backbone.path, 1):
        for other in (each for each in reachable(layer) if each != stride):
            diagram.add(layer, other, "", "unused")
        path.append(diagram.add(layer, stride, str(layer), "backbone", path[-1]))
    aspp = diagram.add(len(path), backbone.path[-1], "aspp", "neck", path[-1])
    diagram.add(
        len(path) + 1, backbone.path[backbone.early], "mask", "head", aspp, path[backbone.early + 1], width=_WIDTH
    )
    return diagram


def _cell(backbone: TrellisBackbone) -> Diagram:
    caption = "The cell. Each block adds its two branches, and the output joins all blocks."
    diagram = Diagram(caption, dict.fromkeys(range(2 * len(backbone.cell)), ""), 52)
    sources = [(diagram.add(0, row, label, "backbone"), 0) for row, label in enumerate(("cell -2", "cell -1"))]
    for i, block in enumerate(backbone.cell):
        column = max(sources[source][1] for source, _ in block) + 1
        branches = [
            diagram.add(column, 2 * i + j, name, "neck", sources[source][0]) for j, (source, name) in enumerate(block)
        ]
        sources.append((diagram.add(column + 1, 2 * i, "+", "backbone", *branches), column + 1))
    diagram.add(max(column for _, column in sources) + 1, 1, "output", "head", *(box for box, _ in sources[2:]))
    return diagram
