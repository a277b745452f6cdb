"""A run folder, and its front.json."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import field_serializer

from netwright.core.errors import InputError
from netwright.core.files import Value
from netwright.core.folders import STORE
from netwright.runs.store import Store, Trial
from netwright.runtime.card import CARD

FRONT, MODELS, REPORT = "front.json", "models", "report.html"
METRIC_NAMES = {"ap": "AP", "count_mae": "count MAE", "miou": "mIoU", "accuracy": "accuracy", "recall_at_1": "recall@1"}


class Entry(Value):
    name: str
    path: Path  # relative to the run in front.json; ready to open in a `Run`
    score: float
    latency_ms: float
    params: int
    macs: int
    summary: str

    @field_serializer("path")
    def _with_slashes(self, path: Path) -> str:
        return path.as_posix()


class Front(Value):
    format: Literal[1] = 1
    task: str
    metric: str
    recommended: str
    models: tuple[Entry, ...]  # fastest first
    budget_seconds: float
    seconds: dict[str, float]  # where the wall time went


class OrderCount(Value):
    """How far Partial Order Pruning could be trusted in a run, and what it saved."""

    pairs: int  # of candidates scored alike, of which one is a cut-down version of the other
    violations: int  # pairs in which that one scored higher
    pruned: int  # proposals that were never trained

    @property
    def summary(self) -> str:
        return f"{self.violations} of {self.pairs} trained pairs broke it; pruning saved {self.pruned} training(s)"


@dataclass(frozen=True)
class Run:
    path: Path
    task: str
    metric: str
    models: list[Entry]
    recommended: Entry
    seconds: dict[str, float]

    @property
    def trials(self) -> list[Trial]:
        return Store(self.path).trials()

    @property
    def order(self) -> OrderCount | None:
        """None where the partial order played no part."""
        counts = Store(self.path).facts().get("order", {})
        return OrderCount(**counts) if any(counts.values()) else None


def open_run(path: str | os.PathLike[str]) -> Run:
    """Open a finished run."""
    folder = Path(path)
    if not (folder / FRONT).exists() and (folder / STORE).exists():
        raise InputError(f"{folder} holds a run that has not finished, so it has no models.")
    front = Front.read(folder / FRONT)
    models = [entry.replace(path=folder / entry.path) for entry in front.models]
    if outside := [entry for entry in models if not entry.path.resolve().is_relative_to(folder.resolve())]:
        raise InputError(f"{folder / FRONT}: the path of {outside[0].name} leads outside the run.")
    recommended = next((entry for entry in models if entry.name == front.recommended), None)
    if recommended is None:
        raise InputError(f"{folder / FRONT}: the recommended model {front.recommended!r} is not among the models.")
    return Run(folder, front.task, front.metric, models, recommended, front.seconds)


def model_folder(path: str | os.PathLike[str]) -> Path:
    """A model folder itself, or the recommended one of a run."""
    folder = Path(path)
    if (folder / CARD).exists():
        return folder
    if (folder / FRONT).exists() or (folder / STORE).exists():
        return open_run(folder).recommended.path
    cause = f"is neither a model folder, with {CARD}, nor a run, with {FRONT}" if folder.exists() else "does not exist"
    raise InputError(f"{folder} {cause}.")


def require_unused(folder: Path) -> None:
    if (folder / FRONT).exists() or (folder / STORE).exists():
        raise InputError(f"{folder} already holds a run. Choose another --out, or delete it first.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder. Choose another --out.")


def claim(folder: Path) -> Store:
    """Start a run in `folder`. Of two processes that try at once, one fails."""
    require_unused(folder)
    store = Store(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        store.create()
    except OSError as error:
        raise InputError(f"Cannot start a run in {folder}: {error.strerror}. Choose another --out.") from None
    return store
