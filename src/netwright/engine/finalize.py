"""Exports, scores and times the finalists, and finds the front among them."""

import math
from dataclasses import dataclass
from typing import Any

from netwright.core.architecture import Architecture
from netwright.core.pareto import Point, ranks
from netwright.engine.attempts import Attempts
from netwright.engine.evaluator import ExportedModel
from netwright.engine.failures import CandidateError
from netwright.engine.schedulers.base import Scheduler
from netwright.engine.schedulers.selection import fill_gap
from netwright.engine.trial_log import Candidate
from netwright.runs.folder import Entry
from netwright.runs.store import INT8

_LEAST_FRONT, _LEAST_SPAN = 5, 4  # models, and the ratio of their latencies, under which spare time adds more
_STOPPING_SECONDS = 10  # for exporting after an interruption, though one model always gets its time


@dataclass(frozen=True, eq=False)
class FrontCandidate:
    candidate: Candidate
    point: Point
    model: ExportedModel | Entry  # an entry is from the front that the run had before its budget grew
    seconds: float = 0  # that scoring and timing it took, as they would take for its int8 version


class Finalizer:
    def __init__(self, scheduler: Scheduler[Any], earlier: list[FrontCandidate]) -> None:
        self._space, self._evaluator, self._log = scheduler.space, scheduler.evaluator, scheduler.log
        self._limit, self._budget, self._policy = self._evaluator.limit, self._log.budget, self._log.weights.policy
        self._seconds_each, self._start = scheduler.export_seconds, self._budget.now()
        self._teaching, self._reserved = scheduler.teaching, scheduler.teaching.export_seconds
        self._earlier, self.exported = earlier, list[FrontCandidate]()
        self.attempts, self._lacked_memory = Attempts(self._log.store.folder), False
        self._int8, self._quantised = scheduler.int8 and INT8 not in self.attempts, set[Candidate]()

    @property
    def front(self) -> list[FrontCandidate]:
        """Fastest first. Of a trial's earlier and later model, whose latencies differ by chance, the better counts."""
        worst_first = sorted(self._earlier + self.exported, key=lambda each: each.point.score)
        models = list({each.candidate: each for each in worst_first}.values())
        floor = self._policy.export_floor * max((each.point.score for each in models), default=0)
        ranked = zip(models, ranks([each.point for each in models]), strict=True)
        front = {each.point: each for each, rank in ranked if rank == 0 and each.point.score >= floor}
        return [front[point] for point in sorted(front)]

    def run(self) -> None:
        """The best, the fastest, and the others while time lasts. One that once ended the process is a last resort."""
        log = self._log
        self._evaluator.meter.recalibrate()
        ranked = sorted(log.active, key=lambda each: -each.point.score)
        self._queue = list(dict.fromkeys(ranked[:1] + sorted(ranked, key=lambda each: each.latency_ms)[:1] + ranked))
        if fatal := [each for each in self._queue if each.architecture.digest in self.attempts]:
            self._queue.sort(key=lambda each: (each in fatal, each.latency_ms * (each in fatal)))
        self._seen = {each.architecture for each in self._queue}
        while self._queue:
            candidate = self._queue.pop(0)
            if self.exported and self._remaining + 0.02 * self._budget.seconds < self._seconds(candidate):
                log.record(candidate, "pruned", "the budget ended before its export")
                continue
            if self.exported and candidate in fatal:
                log.record(candidate, "pruned", "the process ended during its export")
                continue
            self._export(candidate)
            if len(self.exported) == 1:  # the best model's int8 version is worth more than the last finalist
                self._quantise()
            if not self._queue and not log.stop.is_set():
                self._widen()
        if self._lacked_memory and not self.exported:
            raise MemoryError  # which saves none of these failures, so that the run can go on with more memory
        self._quantise()
        if log.teacher and not log.stop.is_set():
            self._finish_teacher(log.teacher)

    def _finish_teacher(self, teacher: Candidate) -> None:
        """It comes last, in the time that is reserved for it, so that it delays no other model."""
        if not self._teaching.finalist:
            self._log.record(teacher, "pruned", "it was only there to teach")
        elif teacher.architecture.digest in self.attempts:
            self._log.record(teacher, "pruned", "the process ended during its export")
        else:
            self._export(teacher)

    @property
    def _remaining(self) -> float:
        if self._log.stop.is_set():
            return self._start + _STOPPING_SECONDS - self._budget.now() - 0.02 * self._budget.seconds
        return self._budget.remaining - self._reserved

    def _seconds(self, candidate: Candidate) -> float:
        """That a model would take. Exporting takes about as long for each, and scoring is quicker for a faster one."""
        latest = self.exported[-1]
        factor = math.sqrt(candidate.latency_ms / latest.point.cost or 1)
        return min(self._seconds_each * max(1, factor), self._exporting + factor * latest.seconds)

    def _export(self, candidate: Candidate) -> None:
        log, limit, start, before = self._log, self._limit, self._budget.now(), self._budget.spent["export"]
        try:
            with self.attempts.at(candidate.architecture.digest):
                model = self._evaluator.export(candidate.architecture)
        except CandidateError as error:
            self._lacked_memory |= error.out_of_memory
            log.record(candidate, "failed", str(error))
            return
        candidate.latency_ms, self._exporting = model.latency_ms, self._budget.spent["export"] - before
        if self.exported:  # the first model also pays for loading the exporter, and for choosing the post-processing
            self._seconds_each = self._budget.now() - start
        if model.latency_ms <= limit.ms:
            self._keep(candidate, model, self._budget.now() - start - self._exporting)
        else:
            if candidate is not log.teacher:
                smaller = self._space.shrink(candidate.architecture, limit.target / model.latency_ms)
                self._add(smaller, candidate.architecture, "shrunk to the latency limit")
            reason = f"its file is over the latency limit of {limit.ms:g} ms"
            log.record(candidate, "pruned", reason, final_score=model.assessment.fitness)

    def _keep(self, candidate: Candidate, model: ExportedModel, seconds: float) -> None:
        self.exported.append(
            FrontCandidate(candidate, Point(model.latency_ms, model.assessment.fitness), model, seconds)
        )
        self._log.report()

    def _add(self, architecture: Architecture | None, parent: Architecture | None, why: str) -> None:
        if architecture and architecture not in self._seen and (self._log.has_room or not self.exported):
            self._seen.add(architecture)
            self._log.weights.attach(architecture, parent)
            self._queue.insert(0, self._log.open(architecture, parent))
            self._log.record(self._queue[0], "started", why)

    def _widen(self) -> None:
        """Scale jitter prepares a model for a somewhat smaller input, so spare time can fill a thin front."""
        if latencies := {each.candidate.architecture: each.point.cost for each in self.front if each in self.exported}:
            thin = len(latencies) < _LEAST_FRONT or max(latencies.values()) < _LEAST_SPAN * min(latencies.values())
            time = self._remaining > self._seconds_each + 1
            if thin and time and (gap := fill_gap(latencies, self._space, self._seen, _LEAST_SPAN)):
                self._add(gap.architecture, gap.parent, "added to widen the front")

    def _quantise(self) -> None:
        """The slowest model gains most. Once one gains nothing, the faster ones are not tried."""
        log = self._log
        for each in reversed(self.front):
            if not self._int8 or log.stop.is_set():
                return
            if isinstance(each.model, Entry) or each.candidate in self._quantised or self._remaining < each.seconds:
                continue
            architecture = each.candidate.architecture
            twin = log.open(architecture, architecture, role=INT8)
            self._quantised |= {each.candidate, twin}
            log.record(twin, "started", f"trial {each.candidate.number} in int8")
            try:
                with self.attempts.at(INT8):
                    twin.latency_ms, model = self._evaluator.quantise(architecture, each.model)
            except CandidateError as error:
                log.record(twin, "failed", str(error))
                continue
            if model is None:
                log.record(twin, "pruned", "int8 is not faster here")
                self._int8 = False
            else:
                self._keep(twin, model, each.seconds)
