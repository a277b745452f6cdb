"""Shows labelled images to a model as it would see them in use: resized or tiled, and in batches."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from PIL import Image

from netwright.core.architecture import Architecture
from netwright.core.images import Pixels
from netwright.data.augment import Flips
from netwright.data.cache import ImageCache
from netwright.data.dataset import Sample
from netwright.runtime.tiles import Layout


def view[Result](
    samples: Sequence[Sample],
    cache: ImageCache,
    architecture: Architecture,
    infer: Callable[[Pixels], Result],
    batch: int,
    flips: Flips,
) -> Iterator[tuple[Layout, list[tuple[Result, int]]]]:
    """For each image, mirrored by `flips`: its layout, and for each tile its batch's result and its place in it."""
    layouts = [Layout.of(sample.size, architecture.size, architecture.tiling) for sample in samples]

    def frames() -> Iterator[Pixels]:
        for sample, layout in zip(samples, layouts, strict=True):
            image = Image.fromarray(flips.mirror(cache.get([sample])[0]))
            yield from (layout.pixels(image, tile) for tile in layout.tiles)

    def results(stream: Iterator[Pixels]) -> Iterator[tuple[Result, int]]:
        while some := list(itertools.islice(stream, batch)):
            yield from zip(itertools.repeat(infer(np.stack(some))), range(len(some)))

    tiles = results(frames())
    return ((layout, list(itertools.islice(tiles, len(layout.tiles)))) for layout in layouts)
