"""Listing users' folders."""

import itertools
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from netwright.core.images import SUFFIXES

STORE = "run.sqlite"  # the file that marks a folder as a run


def _visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def list_files(root: Path) -> list[Path]:
    """Every file under `root`, sorted. Hidden files and folders are left out, and so are runs saved within it."""
    found: list[Path] = []
    above = {str(root): frozenset[Path]()}
    for name, folders, files in os.walk(root, followlinks=True):
        folder = Path(name)
        real, ancestors = folder.resolve(), above.pop(name)
        if real in ancestors or (ancestors and STORE in files):  # the first is a link back up the tree
            folders.clear()
            continue
        folders[:] = filter(_visible, folders)
        above.update({f"{name.rstrip(os.sep)}{os.sep}{child}": ancestors | {real} for child in folders})
        found += [folder / file for file in files if _visible(file)]
    return sorted(found, key=str)


def unused(path: Path) -> Path:
    """The first of NAME, NAME-2, ... that does not exist."""
    names = (path if n == 1 else path.with_name(f"{path.name}-{n}") for n in itertools.count(1))
    return next(name for name in names if not name.exists())


@contextmanager
def whole_or_nothing(out: Path) -> Iterator[Path]:
    """A folder that becomes `out` once it is complete, so that half of one is never taken for the whole."""
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
        (folder := Path(scratch, "data")).mkdir()
        yield folder
        if out.exists():
            out.rmdir()
        folder.rename(out)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES
