"""Exports, scores and times the finalists, and finds the front among them."""

from dataclasses import dataclass

from netwright.core.architecture import Architecture
from netwright.core.pareto import Point, ranks
from netwright.engine.attempts import Attempts
from netwright.engine.gaps import SPAN, fill_gap
from netwright.engine.lab import Finished
from netwright.engine.ledger import Candidate
from netwright.engine.procedure import Means
from netwright.engine.workshop import CandidateError
from netwright.runs.folder import Entry
from netwright.runs.store import INT8
from netwright.spaces.base import Space

_LEAST_FRONT = 5
_USELESS = 0.25  # a model with less than this share of the best score is not delivered
_STOPPING_SECONDS = 10  # for delivery after an interruption, though one model always gets its time
_INT8_SECONDS = 1.0  # for quantising, beside scoring and timing


@dataclass(frozen=True, eq=False)
class Offer:
    candidate: Candidate
    point: Point
    model: Finished | Entry  # an entry is from the front that the run had before its budget grew


class Delivery:
    def __init__(self, space: Space, means: Means, seconds_each: float, earlier: list[Offer]) -> None:
        self._space, self._means, self._seconds_each = space, means, seconds_each
        self._lab, self._ledger, self._limit, self._clock = means.lab, means.ledger, means.limit, means.clock
        self._start, self._earlier = means.clock.elapsed, earlier
        self.offers: list[Offer] = []
        self.attempts, self._lacked_memory = Attempts(means.ledger.store.folder), False

    @property
    def front(self) -> list[Offer]:
        """Fastest first. Of a trial's earlier and later model, whose latencies differ by chance, the better counts."""
        worst_first = sorted(self._earlier + self.offers, key=lambda each: each.point.score)
        offers = list({each.candidate: each for each in worst_first}.values())
        floor = _USELESS * max((each.point.score for each in offers), default=0)
        ranked = zip(offers, ranks([each.point for each in offers]), strict=True)
        front = {each.point: each for each, rank in ranked if rank == 0 and each.point.score >= floor}
        return [front[point] for point in sorted(front)]

    def run(self) -> None:
        """Best first, while there is time. One whose export once ended the process is a last resort."""
        ledger = self._ledger
        self._lab.stopwatch.recalibrate()
        self._queue = sorted(ledger.live, key=lambda each: -each.point.score)
        if fatal := [each for each in self._queue if each.architecture.digest in self.attempts]:
            self._queue.sort(key=lambda each: (each in fatal, each.latency_ms * (each in fatal)))
        self._seen = {each.architecture for each in self._queue}
        while self._queue:
            candidate = self._queue.pop(0)
            if self.offers and self._remaining + 0.02 * self._clock.budget < self._seconds_each:
                ledger.record(candidate, "pruned", "the budget ended before its export")
                continue
            if self.offers and candidate in fatal:
                ledger.record(candidate, "pruned", "the process ended during its export")
                continue
            self._finish(candidate)
            if not self._queue and not ledger.stop.is_set():
                self._widen()
        if self._lacked_memory and not self.offers:
            raise MemoryError  # which saves none of these failures, so that the run can go on with more memory
        if self._means.int8 and not ledger.stop.is_set() and INT8 not in self.attempts:
            with self.attempts.at(INT8):
                self._quantise()

    @property
    def _remaining(self) -> float:
        if self._ledger.stop.is_set():
            return self._start + _STOPPING_SECONDS - self._clock.elapsed - 0.02 * self._clock.budget
        return self._clock.remaining

    def _finish(self, candidate: Candidate) -> None:
        ledger, limit, start = self._ledger, self._limit, self._clock.elapsed
        try:
            with self.attempts.at(candidate.architecture.digest):
                model = self._lab.finish(candidate.architecture, limit.ms)
        except CandidateError as error:
            self._lacked_memory |= error.out_of_memory
            ledger.record(candidate, "failed", str(error))
            return
        candidate.latency_ms = model.latency_ms
        if self.offers:  # the first model also pays for loading the exporter, and for choosing the post-processing
            self._seconds_each = self._clock.elapsed - start
        if model.latency_ms <= limit.ms:
            self._offer(candidate, model)
        else:
            smaller = self._space.shrink(candidate.architecture, limit.target / model.latency_ms)
            self._add(smaller, candidate.architecture, "shrunk to the latency limit")
            reason = f"its file is over the latency limit of {limit.ms:g} ms"
            ledger.record(candidate, "pruned", reason, final_score=model.assessment.merit)

    def _offer(self, candidate: Candidate, model: Finished) -> None:
        self.offers.append(Offer(candidate, Point(model.latency_ms, model.assessment.merit), model))
        self._ledger.say()

    def _add(self, architecture: Architecture | None, parent: Architecture | None, why: str) -> None:
        if architecture and architecture not in self._seen and (self._ledger.has_room or not self.offers):
            self._seen.add(architecture)
            self._means.workshop.attach(architecture, parent)
            self._queue.insert(0, self._ledger.open(architecture, parent))
            self._ledger.record(self._queue[0], "started", why)

    def _widen(self) -> None:
        """Scale jitter prepares a model for a somewhat smaller input, so spare time can fill a thin front."""
        if latencies := {each.candidate.architecture: each.point.cost for each in self.front if each in self.offers}:
            thin = len(latencies) < _LEAST_FRONT or max(latencies.values()) < SPAN * min(latencies.values())
            time = self._remaining > self._seconds_each + 1
            if thin and time and (gap := fill_gap(latencies, self._space, self._seen)):
                self._add(gap.architecture, gap.parent, "added to widen the front")

    def _quantise(self) -> None:
        """The slowest model gains most. Once one gains nothing, the faster ones are not tried."""
        ledger = self._ledger
        for offer in reversed(self.front):
            if isinstance(offer.model, Entry) or self._remaining < self._seconds_each + _INT8_SECONDS:
                continue
            architecture = offer.candidate.architecture
            twin = ledger.open(architecture, architecture, quantised=True)
            ledger.record(twin, "started", f"trial {offer.candidate.number} in int8")
            try:
                twin.latency_ms, model = self._lab.quantise(architecture, offer.model)
            except CandidateError as error:
                ledger.record(twin, "failed", str(error))
                continue
            if model is None:
                ledger.record(twin, "pruned", "int8 is not faster here")
                return
            self._offer(twin, model)
