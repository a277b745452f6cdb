"""Auto-DeepLab's cells and paths as plain values, and decoding them from a search's weights."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

STRIDES = (4, 8, 16, 32)  # of a backbone's stages, and of the trellis's rows
Operator = Literal["sep3", "sep5", "atrous3", "atrous5", "avg", "max", "skip"]
OPERATORS: tuple[Operator, ...] = get_args(Operator)  # a search also has an eighth, the last: no connection
Branch = tuple[int, Operator]  # its input: 0 the cell before the previous one, 1 the previous one, 2 the first block
Cell = tuple[tuple[Branch, Branch], ...]


class Shape(NamedTuple):
    """Of a supernet. The defaults are the paper's."""

    layers: int = 12
    blocks: int = 5
    filters: int = 8
    stem: int = 64
    reach: int = 96  # of the head's dilated convolution, in pixels
    skips: bool = False
    exact: bool = True  # or else sample one operator for each edge, and mix a node's inputs before its cell


def edges(blocks: int) -> list[tuple[int, int]]:
    """Each block with each input that it could read, in the order of alpha's rows."""
    return [(block, source) for block in range(blocks) for source in range(block + 2)]


def exits(stride: int) -> list[int]:
    return [each for each in (stride // 2, stride, 2 * stride) if each in STRIDES]


def reachable(layer: int) -> tuple[int, ...]:
    """The strides of a layer. Layer 0 is the stem."""
    return STRIDES[: max(0, layer + 1)]


def paths(layers: int, stride: int = STRIDES[0]) -> Iterator[tuple[int, ...]]:
    if not layers:
        yield ()
    for step in exits(stride) if layers else ():
        yield from ((step, *rest) for rest in paths(layers - 1, step))


def is_path(path: Sequence[int]) -> bool:
    return all(after in exits(before) for before, after in itertools.pairwise((STRIDES[0], *path)))


def decode_cell(alpha: NDArray[np.floating]) -> Cell:
    """From [edges, 8] probabilities: each block's two strongest edges, with their best operators other than none."""
    cell: list[tuple[Branch, Branch]] = []
    first = 0
    while first < len(alpha):
        rows = alpha[first : first + len(cell) + 2, : len(OPERATORS)]
        a, b = sorted(np.argsort(-rows.max(1), kind="stable")[:2].tolist())
        cell.append(((a, OPERATORS[rows[a].argmax()]), (b, OPERATORS[rows[b].argmax()])))
        first += len(rows)
    return tuple(cell)


def decode_path(beta: NDArray[np.floating], *, unbiased: bool = False) -> tuple[int, ...]:
    """Viterbi's most probable path through [layers, from, to] transition probabilities.

    Strides 4 and 32 have two exits rather than three, which favours staying there. `unbiased` counts each probability
    relative to an even choice instead, so that only what was learned decides.
    """
    best: dict[int, tuple[float, tuple[int, ...]]] = {STRIDES[0]: (0.0, ())}
    for layer in beta:
        reached: dict[int, tuple[float, tuple[int, ...]]] = {}
        for stride, (total, path) in best.items():
            for step in exits(stride):
                chance = layer[STRIDES.index(stride), STRIDES.index(step)] * (len(exits(stride)) if unbiased else 1)
                option = total + math.log(max(chance, 1e-300)), (*path, step)
                reached[step] = max(reached.get(step, option), option)
        best = reached
    return max(best.values())[1]
