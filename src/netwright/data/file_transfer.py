"""Takes a data set's files to a machine that has no access to them."""

import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PosixPath

from netwright.data.dataset import Sample
from netwright.data.masks.files import MaskFile

_PARCEL_BYTES = 32 << 20


def pack(samples: Sequence[Sample], others: Iterable[Path]) -> Iterator[dict[str, bytes]]:
    images = (each.path for each in samples if each.array is None)
    masks = (each.mask.path for each in samples if isinstance(each.mask, MaskFile))
    parcel, size = {}, 0
    for path in dict.fromkeys((*images, *masks, *others)):
        parcel[str(path)] = data = path.read_bytes()
        if (size := size + len(data)) > _PARCEL_BYTES:
            yield parcel
            parcel, size = {}, 0
    yield parcel


class FileReceiver:
    """Keeps what arrives in one nameless file, which the system removes when the process ends, however it ends."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}

    def receive(self, parcel: dict[str, bytes]) -> None:
        for name, data in parcel.items():
            self._places[name] = self._file.seek(0, 2), self._file.write(data)

    def path(self, original: Path) -> Path:
        """One whose `read_bytes` reads from here."""
        held = _Held(original)
        held.receiver = self
        return held

    def sample(self, sample: Sample) -> Sample:
        mask = sample.mask
        mask = replace(mask, path=self.path(mask.path)) if isinstance(mask, MaskFile) else mask
        return replace(sample, path=self.path(sample.path), mask=mask)

    def read(self, name: str) -> bytes:
        offset, size = self._places[name]
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)


class _Held(PosixPath):
    receiver: FileReceiver

    def read_bytes(self) -> bytes:
        return self.receiver.read(str(self))
