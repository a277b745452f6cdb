"""The driver's account of its trials. Every change goes to the store and to the watcher as it happens."""

import math
from dataclasses import dataclass

from netwright.core.architecture import Architecture
from netwright.core.errors import NetwrightError
from netwright.core.pareto import Point
from netwright.engine.clock import Clock
from netwright.engine.lab import Lab
from netwright.engine.progress import Progress, Standing, Watcher
from netwright.runs.store import Event, State, Store


@dataclass(eq=False)
class Candidate:
    number: int
    architecture: Architecture
    latency_ms: float = 0.0
    score: float | None = None  # the latest proxy merit

    @property
    def point(self) -> Point:
        return Point(self.latency_ms, self.score or 0.0)


class Ledger:
    def __init__(self, store: Store, lab: Lab, clock: Clock, watcher: Watcher, trials: int | None) -> None:
        self._store, self._lab, self._clock, self._watcher = store, lab, clock, watcher
        self._most_trials = trials
        self.round, self.stage = 0, "setup"
        self.tried: dict[Architecture, Candidate] = {}
        self.live: list[Candidate] = []
        self._last_failure = "no candidate is within the latency limit"

    @property
    def room(self) -> float:
        """How many more architectures may be tried."""
        return (self._most_trials or math.inf) - len(self.tried)

    @property
    def has_room(self) -> bool:
        return self.room > 0

    def open(self, architecture: Architecture, parent: Architecture | None) -> Candidate:
        """The trial of an architecture: a new one, unless it was tried before."""
        if architecture not in self.tried:
            self.tried[architecture] = candidate = Candidate(len(self.tried) + 1, architecture)
            self._store.add_trial(
                candidate.number, architecture, self.tried[parent].number if parent in self.tried else None, self.stage
            )
        return self.tried[architecture]

    def record(
        self,
        candidate: Candidate,
        state: State,
        reason: str,
        *,
        proxy_score: float | None = None,
        final_score: float | None = None,
    ) -> None:
        proxy_score, final_score = self._reported(proxy_score), self._reported(final_score)
        steps, latency = self._lab.steps(candidate.architecture), candidate.latency_ms or None
        event = Event(
            round(self._clock.elapsed, 2), self.round, state, reason, steps, latency, proxy_score, final_score
        )
        self._store.add_event(candidate.number, event)
        if state == "started":
            self.live.append(candidate)
        elif state != "promoted":
            self.live = [other for other in self.live if other is not candidate]
            self._lab.release(candidate.architecture)
        if state == "failed":
            self._last_failure = reason
        score = proxy_score if final_score is None else final_score
        figures = (f", {latency:.2f} ms" if latency else "") + ("" if score is None else f", score {score:.3f}")
        self.say(
            None
            if state == "started"
            else f"trial {candidate.number} ({candidate.architecture.summary}{figures}) {state}: {reason}"
        )

    def require_live(self) -> None:
        if not self.live:
            raise NetwrightError(f"No candidate is left: {self._last_failure}")

    def say(self, message: str | None = None) -> None:
        standings = tuple(
            Standing(c.number, c.architecture.summary, c.latency_ms, self._reported(c.score)) for c in self.live
        )
        self._watcher(Progress(self._clock.elapsed, self._clock.budget, self.stage, standings, message))

    def _reported(self, merit: float | None) -> float | None:
        return None if merit is None else self._lab.reported(merit)
