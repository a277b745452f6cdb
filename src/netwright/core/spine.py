"""SpineNet's block tables (arXiv 1912.05027). Blocks are numbered after the stem's maps, which may be parents too."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

STEM = (4, 4)  # the strides of the paper's two stem blocks
WINDOW = 5  # in a search, an intermediate block's parents are among this many of the latest
Kind = Literal["bottleneck", "residual"]
KINDS: tuple[Kind, ...] = ("bottleneck", "residual")


class Block(NamedTuple):
    stride: int
    kind: Kind
    parents: tuple[int, int]
    output: bool = False


SPINENET_49 = (
    Block(4, "bottleneck", (0, 1)),
    Block(16, "residual", (0, 1)),
    Block(8, "bottleneck", (2, 3)),
    Block(16, "bottleneck", (2, 4)),
    Block(64, "residual", (3, 5)),
    Block(16, "bottleneck", (3, 5)),
    Block(32, "residual", (6, 7)),
    Block(128, "residual", (6, 8)),
    Block(32, "bottleneck", (8, 9)),
    Block(32, "bottleneck", (8, 10)),
    Block(16, "bottleneck", (5, 10), output=True),
    Block(8, "bottleneck", (4, 10), output=True),
    Block(32, "bottleneck", (7, 12), output=True),
    Block(128, "bottleneck", (5, 14), output=True),
    Block(64, "bottleneck", (12, 14), output=True),
)


def block_width(stride: int, scale: float) -> int:
    """Of a block's 3 x 3 convolutions."""
    return int(scale * 16 * min(stride, 16))


def outputs(blocks: Sequence[Block]) -> tuple[int, ...]:
    return tuple(sorted(block.stride for block in blocks if block.output))


def check_parents(blocks: Sequence[Block], stem: int) -> None:
    for number, block in enumerate(blocks, stem):
        if len(set(block.parents)) < 2 or not all(0 <= parent < number for parent in block.parents):
            raise ValueError(f"block {number} needs two different parents from 0 to {number - 1}, not {block.parents}")


def adoptions(blocks: Sequence[Block], stem: Sequence[tuple[int, int]], channels: Sequence[int]) -> dict[int, int]:
    """The output block that each orphan joins. `stem` has its maps' strides and channels.

    An output takes every earlier block of its own shape that nothing has read yet. Whatever would still be left
    unread, and so never be trained, goes to the later output of the nearest stride.
    """
    shapes = [*stem, *((block.stride, count) for block, count in zip(blocks, channels, strict=True))]
    unread, ends, adopted = {len(stem) - 1}, [], dict[int, int]()
    for number, block in enumerate(blocks, len(stem)):
        unread -= set(block.parents)
        if block.output:
            ends.append(number)
            adopted |= {orphan: number for orphan in sorted(unread) if shapes[orphan] == shapes[number]}
            unread -= adopted.keys()
        else:
            unread.add(number)
    for orphan in sorted(unread):
        level = shapes[orphan][0].bit_length()
        adopted[orphan] = min(
            (end for end in ends if end > orphan), key=lambda e: abs(shapes[e][0].bit_length() - level)
        )
    return adopted
