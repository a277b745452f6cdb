"""The driver's account of its trials. Each change is saved, with the weights behind it, before it is announced."""

import math
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import fmean

from netwright.core.architecture import Architecture
from netwright.core.errors import NetwrightError
from netwright.core.pareto import Point
from netwright.engine.checkpoint import Checkpoint
from netwright.engine.progress import Progress, ProgressCallback, Standing
from netwright.engine.signals import StoppedError
from netwright.engine.state import SearchState
from netwright.engine.weight_store import CheckpointIndex, WeightStore
from netwright.runs.places import without_folders
from netwright.runs.store import INT8, CurvePoint, Event, State, Store

TEACHER = "teacher"
_SAVING_SECONDS, _SAVING_SHARE = 5.0, 0.01  # between saves while nothing else happens; and of the time, at most


@dataclass(eq=False)
class Candidate:
    number: int
    architecture: Architecture
    latency_ms: float = 0.0
    score: float | None = None  # the latest proxy fitness
    role: str | None = None  # INT8 or TEACHER; none for a candidate of the search

    @property
    def quantised(self) -> bool:
        return self.role == INT8

    @property
    def point(self) -> Point:
        return Point(self.latency_ms, self.score or 0.0)

    @property
    def summary(self) -> str:
        return self.architecture.summary + f", {INT8}" * self.quantised


class TrialLog:
    def __init__(
        self,
        store: Store,
        weights: WeightStore,
        on_progress: ProgressCallback,
        trials: int | None,
        stop: threading.Event,
        messages: queue.SimpleQueue[str] | None = None,
    ) -> None:
        """It takes up whatever the store holds. `messages` are the workers'."""
        state = store.value("position", SearchState)
        assert state
        self.store, self.state, self.weights, self.budget, self.stop = store, state, weights, weights.budget, stop
        self._on_progress, self._most_trials, self._messages = on_progress, trials, messages
        self._checkpoint, self._next_save, self._stopped = Checkpoint(store.folder), 0.0, False
        self.share_done: Callable[[], float] | None = None  # of a run that has no budget
        self._held: list[str] | None = None  # messages that wait for a save
        self.numbered: dict[int, Candidate] = {}
        self.tried: dict[Architecture, Candidate] = {}  # without int8 versions
        self._running: list[Candidate] = []
        self._last_failure = "no candidate is within the latency limit"
        standings = store.standings()
        for trial in store.trials():
            role = trial.stage if trial.stage in (INT8, TEACHER) else None
            candidate = self._add(Candidate(trial.id, trial.architecture, *standings[trial.id], role))
            self._running += [candidate] * (trial.state in ("started", "promoted"))
            self._last_failure = trial.reason if trial.state == "failed" else self._last_failure
        if index := store.value("weights", CheckpointIndex):
            weights.restore(self._checkpoint, index)

    @property
    def active(self) -> list[Candidate]:
        """Those in training, but for the teacher."""
        return [each for each in self._running if each.role != TEACHER]

    @property
    def teacher(self) -> Candidate | None:
        return next((each for each in self._running if each.role == TEACHER), None)

    @property
    def room(self) -> float:
        """How many more architectures may be tried."""
        return (self._most_trials or math.inf) - sum(not each.role for each in self.tried.values())

    @property
    def has_room(self) -> bool:
        return self.room > 0

    def open(self, architecture: Architecture, parent: Architecture | None, *, role: str | None = None) -> Candidate:
        """The trial of an architecture: a new one, unless it was tried before."""
        if architecture in self.tried and role != INT8:
            return self.tried[architecture]
        number, origin = max(self.numbered, default=0) + 1, self.tried[parent].number if parent in self.tried else None
        self.store.add_trial(number, architecture, origin, role or self.state.stage)
        return self._add(Candidate(number, architecture, role=role))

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
        steps, latency = self.weights.steps(candidate.architecture), candidate.latency_ms or None
        event = Event(
            round(self.budget.now(), 2), self.state.round, state, reason, steps, latency, proxy_score, final_score
        )
        with self.transaction():
            self._log_training(candidate)
            self.store.add_event(candidate.number, event)
            self.store.set_standing(candidate.number, candidate.latency_ms, candidate.score)
            if state == "started":
                self._running.append(candidate)
            elif state != "promoted":
                self._running = [other for other in self._running if other is not candidate]
                if self.state.stage != "export":  # more budget would revive a finalist
                    self.weights.release(candidate.architecture)
            if state == "failed":
                self._last_failure = reason
            score = proxy_score if final_score is None else final_score
            figures = (f", {latency:.2f} ms" if latency else "") + ("" if score is None else f", score {score:.3f}")
            if state != "started":
                self.report(f"trial {candidate.number} ({candidate.summary}{figures}) {state}: {reason}")

    @contextmanager
    def transaction(self) -> Iterator[None]:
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

    def rollback(self) -> None:
        """Within a transaction: drop the events so far."""
        self.store.forget()
        if self._held:
            self._held.clear()

    def save(self) -> None:
        start, state = self.budget.now(), self.state
        with self.budget.spending("saving"):
            for candidate in self.active:
                self._log_training(candidate)
            index = self.weights.save(self._checkpoint)
            if not self._stopped:  # exporting after an interruption is not charged to the budget
                state.budget, state.seconds = self.budget.seconds, self.budget.breakdown()
            self._stopped = self.stop.is_set()
            self.store.set_facts(position=state, weights=index)
            self.store.commit()
            self._checkpoint.keep_only(index.files)
        self._next_save = start + max(_SAVING_SECONDS, (self.budget.now() - start) / _SAVING_SHARE)

    def require_active(self) -> None:
        if not self.active:
            raise NetwrightError(f"No candidate is left: {self._last_failure}")

    def report(self, message: str | None = None) -> None:
        """Outside a transaction this is a safe point, where the run saves from time to time and stops if asked."""
        if self._held is not None and message:
            self._held.append(message)
            return
        self.show(message)
        if self._held is None and self.stop.is_set():
            raise StoppedError
        if self._held is None and self.budget.now() > self._next_save:
            self.save()

    @property
    def length(self) -> float:
        """The budget or, without one, how long the run seems to take."""
        return self.budget.now() / min(max(self.share_done(), 0.01), 1) if self.share_done else self.budget.seconds

    def show(self, message: str | None = None) -> None:
        standings = tuple(Standing(c.number, c.summary, c.latency_ms, self._reported(c.score)) for c in self.active)
        progress = Progress(self.budget.now(), self.length, self.state.stage, standings, message)
        while self._messages and not self._messages.empty():
            self._on_progress(replace(progress, message=self._messages.get()))
        self._on_progress(progress)

    def _log_training(self, candidate: Candidate) -> None:
        if (learner := self.weights.learners.get(candidate.architecture)) and learner.recent:
            rates, losses = zip(*learner.recent, strict=True)
            means = {name: fmean(each[name] for each in losses if name in each) for name in losses[-1]}
            steps, learner.recent = self.weights.steps(candidate.architecture), []
            point = CurvePoint(round(self.budget.now(), 2), steps, rates[-1], means, self._reported(candidate.score))
            self.store.add_curve_point(candidate.number, point)

    def _add(self, candidate: Candidate) -> Candidate:
        self.numbered[candidate.number] = candidate
        if not candidate.quantised:
            self.tried[candidate.architecture] = candidate
        return candidate

    def _reported(self, fitness: float | None) -> float | None:
        return None if fitness is None else self.weights.task.reported(fitness)
