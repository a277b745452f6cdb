"""How an image is cut into a model's inputs: resized whole into one, or at a fixed zoom into overlapping tiles."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from PIL import Image

from netwright.core.architecture import Architecture
from netwright.core.images import Pixels, Size, padded
from netwright.core.parts import Tiling, working_size


class Tile(NamedTuple):
    window: tuple[int, int, int, int]  # x1, y1, x2, y2 in the working image
    own: tuple[int, int, int, int]  # the part of it that lies nearer to its middle than to any other tile's

    @property
    def size(self) -> Size:
        return self.window[2] - self.window[0], self.window[3] - self.window[1]


@dataclass(frozen=True)
class Layout:
    original: Size
    working: Size  # the image's size at the model's scale
    frame: Size  # the model's input
    tiles: list[Tile]  # row by row
    columns: int

    @classmethod
    def of(cls, original: Size, frame: Size, tiling: Tiling | None) -> Self:
        working = working_size(original, frame, tiling)
        across, down = (_spans(*sides, tiling.overlap if tiling else 0) for sides in zip(working, frame, strict=True))
        tiles = [Tile((x[0], y[0], x[1], y[1]), (x[2], y[2], x[3], y[3])) for y in down for x in across]
        return cls(original, working, frame, tiles, len(across))

    def pixels(self, image: Image.Image, tile: Tile) -> Pixels:
        """[H, W, 3]. `image` is the original, or a smaller copy. Only the tile's part of it is resized."""
        x1, y1, x2, y2 = (end * image.size[i % 2] / self.working[i % 2] for i, end in enumerate(tile.window))
        return padded(image.resize(tile.size, Image.Resampling.BILINEAR, (x1, y1, x2, y2)), self.frame)


def _spans(extent: int, side: int, overlap: int) -> list[tuple[int, int, int, int]]:
    """Along one axis, evenly spread: each tile's start and end, and those of its own part."""
    count = max(1, math.ceil((extent - overlap) / (side - overlap)))
    starts = [round(i * (extent - side) / max(1, count - 1)) for i in range(count)]
    borders = [0, *((first + side + second) // 2 for first, second in itertools.pairwise(starts)), extent]
    return [(start, min(start + side, extent), *borders[i : i + 2]) for i, start in enumerate(starts)]  # type: ignore[misc]


def graph_inputs(architecture: Architecture, image: Image.Image, original: Size) -> tuple[Layout, Iterator[Pixels]]:
    """Batches of one that cover an image of the size `original`, of which `image` may be a smaller copy."""
    layout = Layout.of(original, architecture.size, architecture.tiling)
    frames = (
        architecture.fitted(image) if architecture.image_level else layout.pixels(image, tile) for tile in layout.tiles
    )
    return layout, (frame[None] for frame in frames)
