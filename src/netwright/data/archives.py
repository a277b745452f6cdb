"""A zip or tar archive as a data set. It is unpacked into a temporary folder, which lasts as long as the process."""

import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import IO

from netwright.core.errors import InputError, is_exhaustion
from netwright.data.readers.tree import split_named

_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
_MOST_BYTES, _MOST_FILES = 64 << 30, 2_000_000
_MOST_GROWTH, _ALWAYS_ALLOWED = 100, 1 << 30  # times the archive's size; and bytes


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES)


def unpacked(archive: Path) -> Path:
    """The folder of its contents. One that holds everything is entered, unless it names a split."""
    status = archive.stat()
    folder = Path(_unpack(archive, archive.resolve(), status.st_size, status.st_mtime_ns).name)
    while True:
        inner = [each for each in folder.iterdir() if not each.name.startswith((".", "__MACOSX"))]
        if len(inner) != 1 or not inner[0].is_dir() or split_named(inner[0].name):
            return folder
        folder = inner[0]


@cache
def _unpack(archive: Path, _place: Path, size: int, _changed: int) -> tempfile.TemporaryDirectory[str]:
    home = tempfile.TemporaryDirectory(prefix="netwright-")
    limit = _Limit(archive, min(_MOST_BYTES, max(_ALWAYS_ALLOWED, _MOST_GROWTH * size)), Path(home.name))
    try:
        for name, stream in (_zipped if archive.suffix.lower() == ".zip" else _tarred)(archive, limit):
            (file := Path(home.name, *PureWindowsPath(name).parts)).parent.mkdir(parents=True, exist_ok=True)
            with file.open("wb") as target:
                shutil.copyfileobj(stream, target)
    except BaseException as error:
        home.cleanup()
        faults = OSError, EOFError, ValueError, RuntimeError, zlib.error, zipfile.BadZipFile, tarfile.TarError
        if isinstance(error, faults) and not is_exhaustion(error):
            raise InputError(f"{archive} cannot be unpacked: {error}. Unpack it, and give its folder.") from None
        raise
    return home


class _Limit:
    def __init__(self, archive: Path, most: int, home: Path) -> None:
        self._archive, self._most, self._free = archive, most, shutil.disk_usage(home).free
        self._bytes = self._files = 0

    def admit(self, name: str, size: int) -> None:
        """Windows' rules are the stricter: either slash parts a name, and a drive anchors it."""
        self._bytes, self._files, path = self._bytes + size, self._files + 1, PureWindowsPath(name)
        if path.anchor or ".." in path.parts:
            raise InputError(f"{self._archive} holds {name!r}, which would lie outside its folder.")
        if self._bytes > self._most or self._files > _MOST_FILES:
            raise InputError(
                f"{self._archive} unpacks past its limit of {self._most / (1 << 30):.3g} GB or {_MOST_FILES:,} files. "
                "If you trust it, unpack it and give its folder."
            )
        if self._bytes > self._free:
            raise InputError(
                f"{self._archive} does not fit in {tempfile.gettempdir()}. Unpack it, and give its folder."
            )


def _zipped(archive: Path, limit: _Limit) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(archive, metadata_encoding="utf-8") as opened:
        members = [each for each in opened.infolist() if not each.filename.endswith(("/", "\\"))]
        for member in members:
            limit.admit(member.filename, member.file_size)
        for member in members:
            with opened.open(member) as stream:
                yield member.filename, stream


def _tarred(archive: Path, limit: _Limit) -> Iterator[tuple[str, IO[bytes]]]:
    """A link becomes a copy of the member that it names, so nothing can point outside."""
    with tarfile.open(archive) as opened:
        for member in (each for each in opened if not each.isdir()):
            try:
                stream = opened.extractfile(member)
            except KeyError:
                raise InputError(f"{archive} holds {member.name!r}, a link to a place outside its folder.") from None
            if stream:
                limit.admit(member.name, member.size if member.isfile() else len(stream.read()))
                stream.seek(0)
                yield member.name, stream
