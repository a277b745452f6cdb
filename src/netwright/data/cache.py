"""Decodes each image and mask once."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from netwright.core.depth import PixelRange
from netwright.core.images import Pixels, read_image
from netwright.data.arrays import ArrayStore
from netwright.data.dataset import Sample


class ImageCache:
    """RGB pixels no larger than `max_side`, decoded on first use. No cache outlives a run, so none can be stale."""

    def __init__(
        self, max_side: int, pixel_range: PixelRange | None, *, folder: Path | None, threads: int, memory: int = 1 << 28
    ) -> None:
        self._max_side, self.pixel_range, self.threads = max_side, pixel_range, threads
        self.arrays = ArrayStore(folder, memory)

    def get(self, samples: Sequence[Sample]) -> list[Pixels]:
        """[H, W, 3] arrays, which callers must not change."""
        files = iter(self._load([sample.path for sample in samples if sample.array is None], self._decode))
        return [next(files) if each.array is None else np.asarray(each.read(self.pixel_range)) for each in samples]

    def __contains__(self, sample: Sample) -> bool:
        return sample.array is not None or sample.path in self.arrays

    def masks(self, samples: Sequence[Sample]) -> list[Pixels]:
        """[H, W] labels, at the originals' size."""
        return self._load([sample.mask for sample in samples], lambda mask: mask.read())

    def _load(self, keys: Sequence[Any], decode: Callable[[Any], Pixels]) -> list[Pixels]:
        missing = [key for key in dict.fromkeys(keys) if key not in self.arrays]
        fresh = {}
        if missing:
            with ThreadPoolExecutor(min(self.threads, 8)) as pool:
                fresh = dict(zip(missing, pool.map(decode, missing), strict=True))
        for key, pixels in fresh.items():
            self.arrays.keep(key, pixels)
        return [fresh[key] if key in fresh else self.arrays[key] for key in keys]

    def close(self) -> None:
        self.arrays.close()

    def _decode(self, path: Path) -> Pixels:
        return np.array(read_image(path, self.pixel_range, max_side=self._max_side))
