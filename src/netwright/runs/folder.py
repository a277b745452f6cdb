"""A run folder, and its front.json."""

import itertools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import field_serializer

from netwright.core.errors import InputError, optional
from netwright.core.files import Value
from netwright.core.folders import STORE
from netwright.runs.store import Store, Trial
from netwright.runtime.card import CARD

FRONT, MODELS, REPORT, CHECKPOINT, LOCK = "front.json", "models", "report.html", "checkpoint", ".lock"
DEMO_DATA, STAGED = "data", f"{CHECKPOINT}/staged"


class Entry(Value):
    name: str
    path: Path  # relative to the run in front.json; ready to open in a `Run`
    score: float
    latency_ms: float
    params: int
    macs: int
    summary: str
    precision: str = "float32"
    predicted: bool = False  # whether the latency is a profile's prediction for another machine

    def __fspath__(self) -> str:
        return str(self.path)

    @field_serializer("path")
    def _with_slashes(self, path: Path) -> str:
        return path.as_posix()


class Front(Value):
    format: Literal[1] = 1
    task: str
    metric: str
    recommended: str
    reason: str = "It is the fastest within 1% of the best score."  # for recommending it
    finished: bool = True  # if not, these are the best models at an interruption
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
        return (
            f"The search skipped {self.pruned} cut-down version(s) of beaten candidates. Where it trained both, the "
            f"cut-down one scored higher in {self.violations} of {self.pairs} pairs."
        )


@dataclass(frozen=True, repr=False)
class Run:
    path: Path
    task: str
    metric: str
    models: list[Entry]
    recommended: Entry
    seconds: dict[str, float]
    reason: str
    finished: bool

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        rows = (
            f"{'*' if each == self.recommended else ' '} {each.name}: {each.score:.3f} at {each.latency_ms:.2f} ms"
            for each in self.models
        )
        return "\n".join([f"Run {self.path}: {self.task}, validation {self.metric} (* recommended)", *rows])

    def to_pandas(self) -> Any:
        """A row for each model."""
        rows = [dict(each) | {"recommended": each == self.recommended} for each in self.models]
        return optional("pandas", "notebook").DataFrame(rows).set_index("name")

    @property
    def trials(self) -> list[Trial]:
        return Store(self.path).trials()

    @property
    def order(self) -> OrderCount | None:
        """None where the partial order played no part."""
        counts = Store(self.path).fact("order", {})
        return OrderCount(**counts) if any(counts.values()) else None


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM has stopped a run. `run` has its best models so far, if there are any."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.run = open_run(folder) if (folder / FRONT).exists() else None


def open_run(path: str | os.PathLike[str]) -> Run:
    """Open a run that has delivered models."""
    folder = Path(path)
    require_contained(folder)
    if not (folder / FRONT).exists() and (folder / STORE).exists():
        raise InputError(f"{folder} holds a run that has not finished, so it has no models. See netwright resume.")
    front = Front.read(folder / FRONT)
    models = [entry.replace(path=folder / entry.path) for entry in front.models]
    if outside := [entry for entry in models if not entry.path.resolve().is_relative_to(folder.resolve())]:
        raise InputError(f"{folder / FRONT}: the path of {outside[0].name} leads outside the run.")
    recommended = next((entry for entry in models if entry.name == front.recommended), None)
    if recommended is None:
        raise InputError(f"{folder / FRONT}: the recommended model {front.recommended!r} is not among the models.")
    return Run(folder, front.task, front.metric, models, recommended, front.seconds, front.reason, front.finished)


def model_folder(path: str | os.PathLike[str]) -> Path:
    """A model folder itself, or the recommended one of a run."""
    folder = Path(path)
    if (folder / CARD).exists():
        return folder
    if (folder / FRONT).exists() or (folder / STORE).exists():
        return open_run(folder).recommended.path
    cause = f"is neither a model folder, with {CARD}, nor a run, with {FRONT}" if folder.exists() else "does not exist"
    raise InputError(f"{folder} {cause}.")


def install_front(store: Store) -> None:
    """Make the folder show the front that its store has. Doing so twice does no harm."""
    if front := store.value("front", Front):
        (store.folder / MODELS).mkdir(exist_ok=True)
        for staged in list((store.folder / STAGED).glob("*")):
            if any(entry.name == staged.name for entry in front.models):
                staged.rename(store.folder / MODELS / staged.name)
        front.write(store.folder / FRONT)


def require_contained(folder: Path) -> None:
    """Refuse a run whose own files are links to somewhere else."""
    home = folder.resolve()
    tops = [folder / name for name in (FRONT, MODELS, REPORT, CHECKPOINT, LOCK, STORE, f"{STORE}-journal")]
    within = (path for top in (MODELS, CHECKPOINT) for path in (folder / top).rglob("*"))
    for path in itertools.chain(tops, within):
        if not Path(os.path.realpath(path)).is_relative_to(home):
            raise InputError(f"{path} is a link that leads outside the run. Put the file itself in its place.")
