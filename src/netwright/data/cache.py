"""Decodes each image and mask once."""

import shutil
import tempfile
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from netwright.core.depth import PixelRange
from netwright.core.images import Pixels, read_image
from netwright.data.dataset import Sample


class ImageCache:
    """RGB pixels no larger than `max_side`, decoded on first use.

    They stay in memory up to `memory` bytes. The rest go to a nameless file in `folder`, which the system removes
    when the process ends, however it ends. Past half of the free disk, images are decoded again at each use. No
    cache outlives a run, so none can be stale.
    """

    def __init__(
        self, max_side: int, pixel_range: PixelRange | None, *, folder: Path | None, threads: int, memory: int = 1 << 28
    ) -> None:
        self._max_side, self.pixel_range, self.threads = max_side, pixel_range, threads
        self._free = memory
        self._held: dict[Hashable, Pixels] = {}
        self._spilled: dict[Hashable, tuple[int, tuple[int, ...]]] = {}  # offset and shape
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._free_disk = shutil.disk_usage(folder or tempfile.gettempdir()).free // 2

    def get(self, samples: Sequence[Sample]) -> list[Pixels]:
        """[H, W, 3] arrays, which callers must not change."""
        files = iter(self._load([sample.path for sample in samples if sample.array is None], self._decode))
        return [next(files) if each.array is None else np.asarray(each.read(self.pixel_range)) for each in samples]

    def masks(self, samples: Sequence[Sample]) -> list[Pixels]:
        """[H, W] labels, at the originals' size."""
        return self._load([sample.mask for sample in samples], lambda mask: mask.read())

    def _load(self, keys: Sequence[Any], decode: Callable[[Any], Pixels]) -> list[Pixels]:
        missing = [key for key in dict.fromkeys(keys) if key not in self._held and key not in self._spilled]
        fresh = {}
        if missing:
            with ThreadPoolExecutor(min(self.threads, 8)) as pool:
                fresh = dict(zip(missing, pool.map(decode, missing), strict=True))
        for key, pixels in fresh.items():
            self._keep(key, pixels)
        return [fresh[key] if key in fresh else self._fetch(key) for key in keys]

    def close(self) -> None:
        self._held.clear()
        self._file.close()

    def _decode(self, path: Path) -> Pixels:
        return np.array(read_image(path, self.pixel_range, max_side=self._max_side))

    def _keep(self, key: Hashable, pixels: Pixels) -> None:
        if pixels.nbytes <= self._free:
            self._free -= pixels.nbytes
            self._held[key] = pixels
        elif pixels.nbytes <= self._free_disk:
            self._free_disk -= pixels.nbytes
            self._spilled[key] = self._file.seek(0, 2), pixels.shape
            self._file.write(np.ascontiguousarray(pixels).data)
            self._file.flush()

    def _fetch(self, key: Hashable) -> Pixels:
        if key in self._held:
            return self._held[key]
        offset, shape = self._spilled[key]
        return np.memmap(self._file, np.uint8, "r", offset, shape)  # a crop then reads only its own part
