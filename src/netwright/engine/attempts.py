"""Marks in the checkpoint for work that is under way. One that is found later shows where the process was killed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from netwright.runs.folder import CHECKPOINT


class Attempts:
    def __init__(self, run: Path) -> None:
        self._folder = run / CHECKPOINT

    def __contains__(self, name: str) -> bool:
        return (self._folder / f"{name}.attempt").exists()

    @contextmanager
    def at(self, name: str) -> Iterator[None]:
        self._folder.mkdir(exist_ok=True)
        (mark := self._folder / f"{name}.attempt").touch()
        try:
            yield
        finally:
            mark.unlink()

    def clear(self) -> None:
        for mark in self._folder.glob("*.attempt"):
            mark.unlink()
