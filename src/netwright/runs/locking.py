"""The right to write a run, which one process has at a time."""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import filelock

from netwright.core.errors import InputError
from netwright.core.files import partial_name
from netwright.core.folders import STORE
from netwright.runs.folder import CHECKPOINT, DEMO_DATA, FRONT, LOCK, require_contained
from netwright.runs.store import Store

_LEFTOVERS = LOCK, partial_name(Path(STORE)).name  # of a start that was killed before there was a store


@contextmanager
def started(folder: Path, **facts: object) -> Iterator[Store]:
    """A new run. If its input is refused before it has been set up, it leaves nothing behind."""
    require_unused(folder)
    made, store = [each for each in (folder, *folder.parents) if not each.exists()], Store(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = _lock(folder)
    except OSError as error:
        raise InputError(f"Cannot start a run in {folder}: {error.strerror}. Choose another --out.") from None
    with lock:
        require_unused(folder)
        store.set_facts(**facts)
        store.create()
        try:
            yield store
        except InputError, ModuleNotFoundError:
            if store.fact("setup") is None:
                _remove(folder, made)
            raise


def require_run(folder: Path) -> None:
    if not (folder / STORE).is_file():
        raise InputError(f"{folder} {f'is not a run: it has no {STORE}' if folder.exists() else 'does not exist'}.")
    require_contained(folder)


@contextmanager
def reopened(folder: Path) -> Iterator[Store]:
    require_run(folder)
    with _lock(folder):
        yield Store(folder)


def _lock(folder: Path) -> AbstractContextManager[object]:
    """The system releases it when the process ends, however it ends."""
    try:
        return filelock.FileLock(folder / LOCK).acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"{folder} is being written by another process. Wait for that one, or stop it.") from None


def require_unused(folder: Path) -> None:
    if (folder / FRONT).exists() or (folder / STORE).exists():
        raise InputError(f"{folder} already holds a run. Resume it, choose another --out, or delete it first.")
    if folder.exists() and not (folder.is_dir() and all(each.name.startswith(_LEFTOVERS) for each in folder.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder. Choose another --out.")


def _remove(folder: Path, made: list[Path]) -> None:
    for name in (DEMO_DATA, CHECKPOINT):
        shutil.rmtree(folder / name, ignore_errors=True)
    with suppress(OSError):  # a folder into which the user has put something stays
        for name in (STORE, LOCK):
            (folder / name).unlink(missing_ok=True)
        for each in made:
            each.rmdir()
