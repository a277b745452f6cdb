"""SpineNet (arXiv 1912.05027): the order of blocks, their connections, level shifts and types.

Wirings are compared on a proxy task, and the best are then scaled up. With the paper's stem the whole network is
permuted. With a pretrained one, which is all that small data can afford, a few permuted blocks follow the backbone
that `auto` would begin with.
"""

import math
import random

from netwright.core import spine
from netwright.core.architecture import Architecture
from netwright.core.decisions import Choose, Domain, at_random
from netwright.core.parts import LEVELS, EndpointNeck, Permuted, RetinaHead, SpineBackbone, SpineNeck, octaves, span
from netwright.core.spine import KINDS, WINDOW, Block
from netwright.spaces.auto import AutoSpace
from netwright.spaces.base import Stage, paper_scale
from netwright.spaces.edits import beside, cut_backbone
from netwright.spaces.sizing import GRAIN

_POOL = (16, 8, 16, 4, 32, 16, 8, 16, 8, 16)  # ResNet-50's intermediate blocks; a smaller budget takes the first few
_SHIFTS = (-1, 0, 1, 2)
_SCALES = (0.125, 0.1875, 0.25, 0.375, 0.5, 0.65, 1.0, 1.3)
_PAPER_TRIALS, _PAPER_SIDE, _PROXY_SIDE, _PROXY_SCALE = 14_000, 640, 512, 0.25


class SpineNetSpace(Domain[Architecture]):
    """`auto` gives the input size, the head and the pretrained stem. `paper_stem` follows the budget if None."""

    stages: tuple[str, ...] = ("wiring", "scale")

    def __init__(self, auto: AutoSpace, step_budget: float, *, paper_stem: bool | None = None) -> None:
        self._scale = scale = paper_scale(step_budget)
        self._whole, self._sizer = scale == 1 if paper_stem is None else paper_stem, auto.sizer
        self._guess = guess = auto.seeds()[0]
        self._published = self._whole and scale == 1
        self._side = _PAPER_SIDE if self._published and not guess.tiling else self._sizer.side(guess)
        self.max_side = self._sizer.most_side(self._side)
        assert guess.backbone.kind == "timm"
        finest, cut = guess.neck.levels[0], guess.backbone.cut
        self._stem = cut_backbone("resnet50" if scale > 0.6 else guess.backbone.family, cut)
        self.sources = [] if self._whole else [self._stem.family]
        self._outputs = span(8, 128) if self._published else span(finest, cut)
        self._strides = LEVELS if self._published else span(4 if self._whole else finest, 2 * cut)
        count = round(len(_POOL) * scale ** (0.7 if self._whole else 1.4))
        self._pool = [min(max(stride, self._strides[0]), self._strides[-1]) for stride in _POOL[: max(1, count)]]
        self._width = 1.0 if self._published else min(_SCALES, key=lambda each: abs(each - 0.6 * scale**1.1))
        trials = max(3, round(_PAPER_TRIALS * scale**6.5))
        self.protocol: tuple[Stage, ...] = (
            Stage("wiring", "latency", trials, epochs=5, share=0.4, inherits=False),
            Stage("scale", "latency", max(2, round(8 * scale)), epochs=9, share=0.1, inherits=not self._published),
        )

    @property
    def notice(self) -> str:
        scale = "at the paper's scale" if self._published else "scaled down to the budget"
        stem = "the paper's" if self._whole else f"a {self._stem.family}"
        return (
            f"SpineNet {scale}: {stem} stem, {len(self._pool)} intermediate and {len(self._outputs)} output blocks; "
            f"about {self.protocol[0].trials} wirings on the proxy task"
        )

    def seeds(self) -> list[Architecture]:
        """Blocks in order of stride, and then outputs from the coarsest down, as in a pyramid."""
        strides, blocks = list(self._stem_strides), []
        for stride, output in [*((s, False) for s in sorted(self._pool)), *((s, True) for s in self._outputs[::-1])]:
            last = len(strides) - 1
            other = min(self._reach(len(strides), output)[:-1], key=lambda i: (abs(math.log(strides[i] / stride)), -i))
            blocks.append(Block(stride, "bottleneck" if self._whole else "residual", (other, last), output))
            strides.append(stride)
        return [self._proxy(tuple(blocks))]

    def decide(self, relative: Architecture, stage: str, choose: Choose) -> Architecture:
        """The order first, and then for each block its level shift, type and two parents."""
        if stage == "scale":
            scale = choose("scale", [_permuted(relative).scale, *beside(_permuted(relative).scale, _SCALES)])
            return _changed(relative, scale=scale, alpha=choose("alpha", (0.5, 1.0)), repeats=choose("repeats", (1, 2)))
        order: list[tuple[int, bool]] = []
        for output, pool in ((False, list(self._pool)), (True, list(self._outputs))):
            while pool:
                order.append((choose(f"place {len(order)}", sorted(pool)), output))
                pool.remove(order[-1][0])
        blocks = []
        for number, (stride, output) in enumerate(order, len(self._stem_strides)):
            if not output:
                shifts = [shift for shift in _SHIFTS if stride * 2**shift in self._strides]
                stride = int(stride * 2 ** choose(f"block {number} shift", shifts))
            kind = choose(f"block {number} type", KINDS)
            blocks.append(Block(stride, kind, self._parents(number, output, choose), output))
        return self._proxy(tuple(blocks))

    def mutate(self, architecture: Architecture, stage: str, rng: random.Random) -> Architecture:
        """One block's parents, type or stride, or two blocks' places."""
        if stage == "scale":
            return self.decide(architecture, stage, at_random(rng))
        blocks = list(_permuted(architecture).blocks)
        i, edit = rng.randrange(len(blocks)), rng.choice(("parents", "parents", "kind", "stride"))
        block = blocks[i]
        if edit == "parents":
            blocks[i] = block._replace(parents=self._parents(i + len(self._stem_strides), block.output, at_random(rng)))
        elif edit == "kind":
            blocks[i] = block._replace(kind=KINDS[1 - KINDS.index(block.kind)])
        elif block.output or rng.random() < 0.5:
            j = rng.choice([j for j, other in enumerate(blocks) if other.output == block.output])
            blocks[i], blocks[j] = block._replace(stride=blocks[j].stride), blocks[j]._replace(stride=block.stride)
        else:
            blocks[i] = block._replace(stride=rng.choice(beside(block.stride, self._strides)))
        return _changed(architecture, blocks=tuple(blocks))

    def carry(self, architecture: Architecture) -> Architecture:
        """From the proxy task to the real one."""
        return self._build(_permuted(architecture).blocks, self._side, self._width, 0.5 if self._whole else 1.0)

    def shrink(self, architecture: Architecture, factor: float) -> Architecture | None:
        side, scale = self._sizer.side(architecture), _permuted(architecture).scale
        smaller = min(side * math.sqrt(factor), side - GRAIN)
        if side > 96:
            return self._sizer.resized(architecture, max(smaller, 96))
        if scale > _SCALES[0]:
            return _changed(architecture, scale=beside(scale, _SCALES)[0])
        return self._sizer.resized(architecture, max(smaller, 64)) if side > 64 else None

    @property
    def _stem_strides(self) -> tuple[int, ...]:
        return spine.STEM if self._whole else span(4, self._stem.cut)

    def _reach(self, number: int, output: bool) -> range:
        return range(0 if output else max(0, number - WINDOW), number)

    def _parents(self, number: int, output: bool, choose: Choose) -> tuple[int, int]:
        reach = self._reach(number, output)
        first = choose(f"block {number} first parent", reach)
        second = choose(f"block {number} second parent", [each for each in reach if each != first])
        return min(first, second), max(first, second)

    def _proxy(self, blocks: tuple[Block, ...]) -> Architecture:
        """A scaled-down proxy differs only in its input, so that its training carries over."""
        side = max(64, self._side * _PROXY_SIDE / _PAPER_SIDE)
        if self._published:
            return self._build(blocks, side, _PROXY_SCALE, _PROXY_SCALE)
        return self._build(blocks, side, self._width, 0.5 if self._whole else 1.0)

    def _build(self, blocks: tuple[Block, ...], side: float, scale: float, alpha: float) -> Architecture:
        guess, width = self._guess, round(256 * scale) if self._published else self._guess.neck.width
        parts: dict[str, object] = {
            "backbone": self._stem,
            "neck": SpineNeck(blocks=blocks, scale=scale, alpha=alpha, width=width),
        }
        if self._whole:
            backbone = SpineBackbone(blocks=blocks, scale=scale, alpha=alpha)
            parts = {"backbone": backbone, "neck": EndpointNeck(levels=self._outputs, width=width)}
        if self._published and guess.spec.labels == "boxes":
            parts["head"] = RetinaHead(width=width, scales=octaves(3, 3), norm=True)
        return guess.replace(**parts, **self._sizer.fields(side))


def _permuted(architecture: Architecture) -> Permuted:
    return next(part for part in (architecture.backbone, architecture.neck) if isinstance(part, Permuted))


def _changed(architecture: Architecture, **changes: object) -> Architecture:
    part = "backbone" if architecture.backbone.kind == "spine" else "neck"
    return architecture.replace(**{part: _permuted(architecture).replace(**changes)})
