"""Decodes each image once."""

import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from netwright.core.images import PixelRange, Pixels, read_image
from netwright.data.dataset import Sample


class ImageCache:
    """RGB pixels no larger than `max_side`, decoded on first use.

    They stay in memory up to `memory` bytes. The rest go to a nameless file in `folder`, which the system removes
    when the process ends, however it ends. Past half of the free disk, images are decoded again at each use. No
    cache outlives a run, so none can be stale.
    """

    def __init__(
        self, max_side: int, pixel_range: PixelRange | None, *, folder: Path | None, threads: int, memory: int = 1 << 30
    ) -> None:
        self._max_side, self._pixel_range, self._threads = max_side, pixel_range, threads
        self._free = memory
        self._held: dict[Path, Pixels] = {}
        self._spilled: dict[Path, tuple[int, tuple[int, ...]]] = {}  # offset and shape
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._free_disk = shutil.disk_usage(folder or tempfile.gettempdir()).free // 2

    def get(self, samples: Sequence[Sample]) -> list[Pixels]:
        """[H, W, 3] arrays, which callers must not change."""
        missing = [p for p in dict.fromkeys(s.path for s in samples) if p not in self._held and p not in self._spilled]
        fresh = {}
        if missing:
            with ThreadPoolExecutor(min(self._threads, 8)) as pool:
                fresh = dict(zip(missing, pool.map(self._decode, missing), strict=True))
        for path, pixels in fresh.items():
            self._keep(path, pixels)
        return [fresh[sample.path] if sample.path in fresh else self._fetch(sample.path) for sample in samples]

    def close(self) -> None:
        self._held.clear()
        self._file.close()

    def _decode(self, path: Path) -> Pixels:
        return np.array(read_image(path, self._pixel_range, max_side=self._max_side))

    def _keep(self, path: Path, pixels: Pixels) -> None:
        if pixels.nbytes <= self._free:
            self._free -= pixels.nbytes
            self._held[path] = pixels
        elif pixels.nbytes <= self._free_disk:
            self._free_disk -= pixels.nbytes
            self._spilled[path] = self._file.seek(0, 2), pixels.shape
            self._file.write(pixels.data)
            self._file.flush()

    def _fetch(self, path: Path) -> Pixels:
        if path in self._held:
            return self._held[path]
        offset, shape = self._spilled[path]
        return np.memmap(self._file, np.uint8, "r", offset, shape)  # a crop then reads only its own part
