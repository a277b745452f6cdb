"""run.sqlite: a log of what happened to each trial, and all else that resuming and reporting need but the weights."""

import json
import sqlite3
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from netwright.core.architecture import Architecture
from netwright.core.errors import InputError, first_problem
from netwright.core.files import partial_name
from netwright.core.folders import STORE

INT8 = "int8"  # the stage of a trial that is another one's quantised version
State = Literal["started", "promoted", "pruned", "failed", "delivered"]

_SCHEMA = """
PRAGMA user_version = 1;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE trials (id INTEGER PRIMARY KEY, architecture TEXT NOT NULL, parent INTEGER, stage TEXT NOT NULL);
CREATE TABLE events (
    trial INTEGER NOT NULL REFERENCES trials, seconds REAL NOT NULL, round INTEGER NOT NULL,
    state TEXT NOT NULL, reason TEXT NOT NULL, steps INTEGER NOT NULL,
    latency_ms REAL, proxy_score REAL, final_score REAL
);
CREATE TABLE standings (trial INTEGER PRIMARY KEY REFERENCES trials, latency_ms REAL NOT NULL, merit REAL);
CREATE TABLE calls (call TEXT NOT NULL);
"""
_CURVES = "CREATE TABLE IF NOT EXISTS curves (trial INTEGER NOT NULL, point TEXT NOT NULL);"  # older runs lack it


@dataclass(frozen=True)
class CurvePoint:
    """A trial's training since its previous point."""

    seconds: float  # since the run began
    steps: int
    learning_rate: float
    losses: dict[str, float]  # means, after the recipe's weights
    score: float | None  # the latest proxy score


@dataclass(frozen=True)
class Event:
    seconds: float  # since the run began
    round: int
    state: State
    reason: str
    steps: int = 0  # taken so far on this architecture itself, beside those that it inherits
    latency_ms: float | None = None
    proxy_score: float | None = None  # of the shared weights partway through; comparable within one round only
    final_score: float | None = None  # of the exported file


@dataclass(frozen=True)
class Trial:
    id: int
    architecture: Architecture
    parent: int | None
    stage: str
    events: list[Event]
    curve: list[CurvePoint]

    @property
    def state(self) -> State:
        return self.events[-1].state

    @property
    def reason(self) -> str:
        return self.events[-1].reason

    @property
    def summary(self) -> str:
        return self.architecture.summary + f", {INT8}" * (self.stage == INT8)

    def latest(self, field: Literal["latency_ms", "proxy_score", "final_score"]) -> float | None:
        return next((value for event in reversed(self.events) if (value := getattr(event, field)) is not None), None)


class Store:
    """Changes wait for `commit`, which saves all of them or none. So the file is whole and readable at any moment."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._path = folder, folder / STORE
        self._waiting: list[tuple[str, tuple[object, ...]]] = []

    def create(self) -> None:
        """The file appears with the waiting changes in it."""
        partial = partial_name(self._path)
        for stale in self.folder.glob(f"{partial.name}*"):
            stale.unlink()
        partial.touch()
        self._commit(partial, _SCHEMA)
        partial.replace(self._path)

    def set_facts(self, **facts: object) -> None:
        self._waiting += [("REPLACE INTO facts VALUES (?, ?)", (name, _json(value))) for name, value in facts.items()]

    def add_trial(self, number: int, architecture: Architecture, parent: int | None, stage: str) -> None:
        row = number, architecture.model_dump_json(), parent, stage
        self._waiting.append(("REPLACE INTO trials VALUES (?, ?, ?, ?)", row))

    def add_event(self, trial: int, event: Event) -> None:
        self._waiting.append(("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (trial, *vars(event).values())))

    def add_curve_point(self, trial: int, point: CurvePoint) -> None:
        self._waiting.append(("INSERT INTO curves VALUES (?, ?)", (trial, _json(vars(point)))))

    def set_standing(self, trial: int, latency_ms: float, fitness: float | None) -> None:
        self._waiting.append(("REPLACE INTO standings VALUES (?, ?, ?)", (trial, latency_ms, fitness)))

    def add_call(self, *call: object) -> None:
        """One to the strategy."""
        self._waiting.append(("INSERT INTO calls VALUES (?)", (_json(call),)))

    def commit(self) -> None:
        self._commit(self._path)

    def forget(self) -> None:
        """Drop the waiting changes."""
        self._waiting.clear()

    def fact(self, name: str, default: Any = None) -> Any:
        rows = self._read("SELECT value FROM facts WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else default

    def value[Model: BaseModel](self, name: str, kind: type[Model]) -> Model | None:
        """A fact of a known shape."""
        try:
            return None if (fact := self.fact(name)) is None else kind.model_validate(fact)
        except ValidationError as error:
            raise InputError(f"{self._path} is damaged: {name}: {first_problem(error)}") from None

    def trials(self) -> list[Trial]:
        events: dict[int, list[Event]] = {}
        for trial, *fields in self._read("SELECT * FROM events ORDER BY rowid"):
            events.setdefault(trial, []).append(Event(*fields))
        curves: dict[int, list[CurvePoint]] = defaultdict(list)
        if self._read("SELECT 1 FROM sqlite_master WHERE name = 'curves'"):
            for trial, point in self._read("SELECT * FROM curves ORDER BY rowid"):
                curves[trial].append(CurvePoint(**json.loads(point)))
        return [
            Trial(number, Architecture.model_validate_json(architecture), parent, stage, events[number], curves[number])
            for number, architecture, parent, stage in self._read("SELECT * FROM trials ORDER BY id")
            if number in events
        ]

    def standings(self) -> dict[int, tuple[float, float | None]]:
        return {trial: (latency, fitness) for trial, latency, fitness in self._read("SELECT * FROM standings")}

    def calls(self) -> list[list[Any]]:
        return [json.loads(call) for (call,) in self._read("SELECT call FROM calls ORDER BY rowid")]

    def _commit(self, path: Path, script: str = "") -> None:
        try:
            with closing(_connect(path)) as database, database:
                database.executescript(script + _CURVES)
                for change in self._waiting:
                    database.execute(*change)
        except sqlite3.OperationalError as error:
            raise OSError(None, str(error), str(self._path)) from None
        self.forget()

    def _read(self, query: str, *values: object) -> list[Any]:
        try:
            with closing(_connect(self._path)) as database:
                return database.execute(query, values).fetchall()
        except sqlite3.DatabaseError as error:
            raise InputError(f"{self._path} is missing or damaged ({error}). Copy the whole run again.") from None


def _connect(path: Path) -> sqlite3.Connection:
    """A reader needs to write too, to undo a commit that was cut short. A read-only file still opens."""
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", uri=True, timeout=60)


def _json(value: object) -> str:
    """Besides plain values, it takes models and NumPy's numbers."""
    return json.dumps(value, default=lambda each: each.model_dump() if isinstance(each, BaseModel) else each.item())
