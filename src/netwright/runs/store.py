"""run.sqlite: a log of what happened to each trial, written as it happens. Reports are views of it."""

import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from netwright.core.architecture import Architecture
from netwright.core.folders import STORE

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
"""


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

    @property
    def state(self) -> State:
        return self.events[-1].state

    @property
    def reason(self) -> str:
        return self.events[-1].reason

    def latest(self, field: Literal["latency_ms", "proxy_score", "final_score"]) -> float | None:
        return next((value for event in reversed(self.events) if (value := getattr(event, field)) is not None), None)


class Store:
    """Each call opens the file and commits, so the store is whole and readable at any moment."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / STORE

    def create(self) -> None:
        self._path.touch(exist_ok=False)
        with closing(sqlite3.connect(self._path)) as database:
            database.executescript(_SCHEMA)

    def set_facts(self, **facts: object) -> None:
        self._write("REPLACE INTO facts VALUES (?, ?)", *((name, json.dumps(value)) for name, value in facts.items()))

    def add_trial(self, number: int, architecture: Architecture, parent: int | None, stage: str) -> None:
        self._write("INSERT INTO trials VALUES (?, ?, ?, ?)", (number, architecture.model_dump_json(), parent, stage))

    def add_event(self, trial: int, event: Event) -> None:
        self._write("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (trial, *vars(event).values()))

    def facts(self) -> dict[str, Any]:
        return {name: json.loads(value) for name, value in self._read("SELECT * FROM facts")}

    def trials(self) -> list[Trial]:
        events: dict[int, list[Event]] = {}
        for trial, *fields in self._read("SELECT * FROM events ORDER BY rowid"):
            events.setdefault(trial, []).append(Event(*fields))
        return [
            Trial(number, Architecture.model_validate_json(architecture), parent, stage, events[number])
            for number, architecture, parent, stage in self._read("SELECT * FROM trials ORDER BY id")
            if number in events
        ]

    def _write(self, statement: str, *rows: tuple[object, ...]) -> None:
        with closing(sqlite3.connect(self._path)) as database, database:
            database.executemany(statement, rows)

    def _read(self, query: str) -> list[Any]:
        with closing(sqlite3.connect(f"{self._path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            return database.execute(query).fetchall()
