"""The driver's account of its trials. Each change is saved, with the weights behind it, before it is announced."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from netwright.core.architecture import Architecture
from netwright.core.errors import NetwrightError
from netwright.core.pareto import Point
from netwright.engine.checkpoint import Checkpoint
from netwright.engine.clock import Clock
from netwright.engine.position import Position
from netwright.engine.progress import Progress, Standing, Watcher
from netwright.engine.stopping import StoppedError
from netwright.engine.workshop import Index, Workshop
from netwright.runs.places import without_folders
from netwright.runs.store import INT8, Event, State, Store

_SAVING_SECONDS, _SAVING_SHARE = 5.0, 0.01  # between saves while nothing else happens; and of the time, at most


@dataclass(eq=False)
class Candidate:
    number: int
    architecture: Architecture
    latency_ms: float = 0.0
    score: float | None = None  # the latest proxy merit
    quantised: bool = False

    @property
    def point(self) -> Point:
        return Point(self.latency_ms, self.score or 0.0)

    @property
    def summary(self) -> str:
        return self.architecture.summary + f", {INT8}" * self.quantised


class Ledger:
    def __init__(
        self,
        store: Store,
        position: Position,
        workshop: Workshop,
        clock: Clock,
        watcher: Watcher,
        trials: int | None,
        stop: threading.Event,
    ) -> None:
        """It takes up whatever the store holds."""
        self.store, self.position, self.stop = store, position, stop
        self._workshop, self._clock, self._watcher, self._most_trials = workshop, clock, watcher, trials
        self._checkpoint, self._next_save, self._stopped = Checkpoint(store.folder), 0.0, False
        self._held: list[str] | None = None  # messages that wait for a save
        self.numbered: dict[int, Candidate] = {}
        self.tried: dict[Architecture, Candidate] = {}  # without int8 versions
        self.live: list[Candidate] = []
        self._last_failure = "no candidate is within the latency limit"
        standings = store.standings()
        for trial in store.trials():
            candidate = self._add(Candidate(trial.id, trial.architecture, *standings[trial.id], trial.stage == INT8))
            self.live += [candidate] * (trial.state in ("started", "promoted"))
            self._last_failure = trial.reason if trial.state == "failed" else self._last_failure
        if index := store.value("weights", Index):
            workshop.restore(self._checkpoint, index)

    @property
    def room(self) -> float:
        """How many more architectures may be tried."""
        return (self._most_trials or math.inf) - len(self.tried)

    @property
    def has_room(self) -> bool:
        return self.room > 0

    def open(self, architecture: Architecture, parent: Architecture | None, *, quantised: bool = False) -> Candidate:
        """The trial of an architecture: a new one, unless it was tried before."""
        if architecture in self.tried and not quantised:
            return self.tried[architecture]
        number, origin = max(self.numbered, default=0) + 1, self.tried[parent].number if parent in self.tried else None
        self.store.add_trial(number, architecture, origin, INT8 if quantised else self.position.stage)
        return self._add(Candidate(number, architecture, quantised=quantised))

    def record(
        self,
        candidate: Candidate,
        state: State,
        reason: str,
        *,
        proxy_score: float | None = None,
        final_score: float | None = None,
    ) -> None:
        reason = without_folders(reason)
        proxy_score, final_score = self._reported(proxy_score), self._reported(final_score)
        steps, latency = self._workshop.steps(candidate.architecture), candidate.latency_ms or None
        event = Event(
            round(self._clock.elapsed, 2), self.position.round, state, reason, steps, latency, proxy_score, final_score
        )
        with self.together():
            self.store.add_event(candidate.number, event)
            self.store.set_standing(candidate.number, candidate.latency_ms, candidate.score)
            if state == "started":
                self.live.append(candidate)
            elif state != "promoted":
                self.live = [other for other in self.live if other is not candidate]
                if self.position.stage != "export":  # more budget would revive a finalist
                    self._workshop.release(candidate.architecture)
            if state == "failed":
                self._last_failure = reason
            score = proxy_score if final_score is None else final_score
            figures = (f", {latency:.2f} ms" if latency else "") + ("" if score is None else f", score {score:.3f}")
            if state != "started":
                self.say(f"trial {candidate.number} ({candidate.summary}{figures}) {state}: {reason}")

    @contextmanager
    def together(self) -> Iterator[None]:
        """What happens within is saved in one step at the end, and cannot be stopped half way."""
        if self._held is not None:
            yield
            return
        self._held = messages = list[str]()
        try:
            yield
        finally:
            self._held = None
        self.save()
        for message in messages:
            self.show(message)

    def take_back(self) -> None:
        """Within `together`: drop the events so far."""
        self.store.forget()
        if self._held:
            self._held.clear()

    def save(self) -> None:
        start, position = time.monotonic(), self.position
        with self._clock.spending("saving"):
            index = self._workshop.save(self._checkpoint)
            if not self._stopped:  # exporting after an interruption is not charged to the budget
                position.budget, position.seconds = self._clock.budget, self._clock.breakdown()
            self._stopped = self.stop.is_set()
            self.store.set_facts(position=position, weights=index)
            self.store.commit()
            self._checkpoint.keep_only(index.files)
        self._next_save = start + max(_SAVING_SECONDS, (time.monotonic() - start) / _SAVING_SHARE)

    def require_live(self) -> None:
        if not self.live:
            raise NetwrightError(f"No candidate is left: {self._last_failure}")

    def say(self, message: str | None = None) -> None:
        """Outside `together`, this is a safe point: the run saves here from time to time, and stops here if asked."""
        if self._held is not None and message:
            self._held.append(message)
            return
        self.show(message)
        if self._held is None and self.stop.is_set():
            raise StoppedError
        if self._held is None and time.monotonic() > self._next_save:
            self.save()

    def show(self, message: str | None = None) -> None:
        standings = tuple(Standing(c.number, c.summary, c.latency_ms, self._reported(c.score)) for c in self.live)
        self._watcher(Progress(self._clock.elapsed, self._clock.budget, self.position.stage, standings, message))

    def _add(self, candidate: Candidate) -> Candidate:
        self.numbered[candidate.number] = candidate
        if not candidate.quantised:
            self.tried[candidate.architecture] = candidate
        return candidate

    def _reported(self, merit: float | None) -> float | None:
        return None if merit is None else self._workshop.task.reported(merit)
