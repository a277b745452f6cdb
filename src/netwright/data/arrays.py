"""Keeps arrays for the length of a run."""

import shutil
import tempfile
import threading
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


class ArrayStore:
    """They stay in memory up to `memory` bytes. The rest go to a nameless file in `folder`, which the system removes
    when the process ends, however it ends. Past half of the free disk, they are not kept."""

    def __init__(self, folder: Path | None, memory: int) -> None:
        self._free, self._lock = memory, threading.Lock()
        self._held: dict[Hashable, NDArray[Any]] = {}
        self._spilled: dict[Hashable, tuple[np.dtype[Any], int, tuple[int, ...]]] = {}  # with offset and shape
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._free_disk = shutil.disk_usage(folder or tempfile.gettempdir()).free // 2

    def __contains__(self, key: Hashable) -> bool:
        return key in self._held or key in self._spilled

    def __getitem__(self, key: Hashable) -> NDArray[Any]:
        if key in self._held:
            return self._held[key]
        dtype, offset, shape = self._spilled[key]
        with self._lock:  # mapping moves the file's position
            return np.memmap(self._file, dtype, "r", offset, shape)  # a crop then reads only its own part

    def keep(self, key: Hashable, array: NDArray[Any]) -> None:
        with self._lock:
            if array.nbytes <= self._free:
                self._free -= array.nbytes
                self._held[key] = array
            elif array.nbytes <= self._free_disk:
                self._free_disk -= array.nbytes
                offset = self._file.seek(0, 2)
                self._file.write(np.ascontiguousarray(array).data)
                self._file.flush()
                self._spilled[key] = array.dtype, offset, array.shape

    def close(self) -> None:
        self._held.clear()
        self._file.close()
