"""What every way of searching shares: admitting candidates, the schedule, and the final stage.

A scheduler keeps what it needs to go on in the log's state, so running it again takes it up where it was.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from netwright.core.architecture import Architecture
from netwright.engine.evaluator import Evaluator
from netwright.engine.executors.base import Executor
from netwright.engine.failures import CandidateError
from netwright.engine.request import RunRequest
from netwright.engine.schedulers.selection import fill_gap, next_incumbent
from netwright.engine.strategy_log import LoggedStrategy
from netwright.engine.teaching import Teaching
from netwright.engine.trial_log import Candidate, TrialLog
from netwright.spaces.base import Space
from netwright.strategies.base import Proposal
from netwright.training.schedule import LRSchedule

_LAST_FLIP_TEST = 0.7  # a share of the schedule
_BATCH_NORM_PASSES, _TUNING_PASSES = 0.7, 0.8  # in proxy scores: measuring BatchNorm, and choosing the post-processing
_EXPORT_TIMINGS, _EXPORTER_START = 8, 6  # in timings of a candidate: one export, and loading the exporter
_CLOSING_SECONDS = 1.5  # for the report, and for Python to exit


class Phase(NamedTuple):
    """A stretch of training."""

    shares: dict[Architecture, float]  # of the steps
    schedule: LRSchedule
    until: float


class Scheduler[S: Space](ABC):
    def __init__(
        self,
        space: S,
        request: RunRequest,
        *,
        executor: Executor,
        evaluator: Evaluator,
        log: TrialLog,
        teacher: Architecture | None = None,
    ) -> None:
        self.space, self.evaluator, self.log, self._executor = space, evaluator, log, executor
        self._weights, self._state, self._policy = log.weights, log.state, log.weights.policy
        self._budget, self._limit, self._request = log.budget, evaluator.limit, request
        self.strategy = LoggedStrategy(lambda n: request.request.make_strategy(space, n, request["seed"]), space, log)
        self.int8 = request.int8 and not request.target and request.timed_in in ("onnxruntime", "openvino")
        self.teaching = Teaching(teacher, executor, evaluator, log, delivered=request.searches)

    def run(self, seeds: Mapping[Architecture, float]) -> None:
        """Spend the budget, but for what exporting needs. The finalists are then the log's active candidates."""
        teaching, report = self.teaching, self.log.report
        teaching.begin(list(seeds))
        for shares, schedule, until in self._phases(seeds):
            if teaching.has_images_to_label and (due := schedule.at(self._policy.label_at)) < until:
                self._executor.train(shares | teaching.shares(sum(shares.values())), schedule, due, report)
                teaching.label(self._incumbent())
            self._executor.train(shares | teaching.shares(sum(shares.values())), schedule, until, report)

    def _phases(self, seeds: Mapping[Architecture, float]) -> Iterator[Phase]:
        log, state, share = self.log, self._state, self._policy.final_incumbent_share
        if not state.final:
            yield from self._explore(seeds)
            with log.transaction():
                state.stage, state.final = "final", True
                state.own_start = state.own_start or self._budget.now()
                self._hold_to_limit()
                self._widen_front()
        log.require_active()
        state.stage = "final"
        log.report(f"training {len(log.active)} finalist(s) for the rest of the budget")
        while (due := self._flip_test_due) and self._budget.now() < self._schedule.at(_LAST_FLIP_TEST):
            schedule = self._final_schedule()
            yield self._phase(schedule, schedule.progress(self._schedule.at(due)), share)
            with log.transaction():
                self._test_flips(now=True)
        yield self._phase(self._final_schedule(), 1.0, share)

    @property
    def export_seconds(self) -> float:
        """About what it takes to export, score and time one model."""
        images, proxy = len(self.evaluator.validation), self._state.scoring_seconds
        scoring = proxy * images / len(self.evaluator.proxy)
        if self._weights.trainer.device.type != "cpu":  # a file is scored on the CPU, however fast the proxy was
            scoring += images * fmean([each.latency_ms for each in self.log.active] or [0]) / 1000
        return 0.5 + _EXPORT_TIMINGS * self._state.timing_seconds + _BATCH_NORM_PASSES * proxy + scoring

    @abstractmethod
    def _explore(self, seeds: Mapping[Architecture, float]) -> Iterable[Phase]:
        """Search from `seeds`, whose latencies are known, and leave the survivors active. Each phase that it yields
        is trained before it goes on."""

    def _cost(self, candidate: Candidate) -> float:
        """As the strategy sees it, which is on the machine where the run began."""
        return candidate.latency_ms / self._state.slowdown

    def _final_schedule(self) -> LRSchedule:
        return LRSchedule(self._state.own_start or 0, self._schedule.end)

    @property
    def _finalists(self) -> int:
        return self._policy.finalists if self.space.stages else 1

    @property
    def _schedule(self) -> LRSchedule:
        each, seconds, policy, state = self.export_seconds, self._budget.seconds, self._policy, self._state
        floats = self._finalists * each
        wanted = floats + self.int8 * min(floats, policy.int8_share * seconds)
        reserve = min(wanted, max(policy.export_share * seconds, each))
        reserve += _TUNING_PASSES * state.scoring_seconds + _EXPORTER_START * state.timing_seconds
        return LRSchedule(state.start, seconds - reserve - self.teaching.export_seconds - _CLOSING_SECONDS)

    def _phase(self, schedule: LRSchedule, end: float, incumbent_share: float | None) -> Phase:
        """For the active candidates, up to the share `end` of the schedule. The incumbent gets `incumbent_share` of the
        steps, and the others split the rest. None: all alike."""
        shares = {each.architecture: 1.0 for each in self.log.active}
        if incumbent_share and len(shares) > 1:
            incumbent, sizes = self._incumbent().architecture, Counter(each.sharing_group for each in shares)
            for each in shares:  # another group gains nothing from the incumbent's steps
                if each.sharing_group != incumbent.sharing_group:
                    shares[each] = max(1, self._policy.other_group_shares / sizes[each.sharing_group])
            shares[incumbent] = max(1, (sum(shares.values()) - 1) * incumbent_share / (1 - incumbent_share))
        return Phase(shares, schedule, schedule.at(end))

    def _score_active(self) -> None:
        active = list(self.log.active)
        self._take_scores(active, self._executor.score([each.architecture for each in active], self.log.report))
        self.log.require_active()

    def _take_scores(self, candidates: Sequence[Candidate], results: Sequence[float | CandidateError]) -> None:
        self._state.scoring_seconds = self._executor.scoring_seconds or self._state.scoring_seconds
        for candidate, result in zip(candidates, results, strict=True):
            if isinstance(result, CandidateError):
                self._fail(candidate, result)
            else:
                candidate.score = result

    def _fail(self, candidate: Candidate, error: CandidateError) -> None:
        if error.out_of_memory and self.log.active == [candidate]:
            raise MemoryError(error)  # which leaves the run as it was last saved
        self.strategy.refused(candidate, None)
        self.log.record(candidate, "failed", str(error))

    def _isolate(self, candidate: Candidate, origin: Architecture | None) -> None:
        try:
            self._weights.isolate(candidate.architecture, origin)
        except CandidateError as error:
            self._fail(candidate, error)

    def _tell(self, promoted: Mapping[Candidate, bool]) -> None:
        self.strategy.tell([(each, self._cost(each), kept) for each, kept in promoted.items()])

    def _consider(self, proposal: Proposal[Architecture], why: str) -> None:
        """Admit a proposal unless the strategy objects. What is a little too slow may be the best there is at a lower
        resolution, so that is considered in its place."""
        candidate = self._admit(proposal, why, ask_strategy=True)
        if candidate.latency_ms > self._limit.target and self.log.has_room:
            smaller = self.space.shrink(candidate.architecture, self._limit.target / candidate.latency_ms)
            if smaller and smaller not in self.log.tried:
                self._admit(Proposal(smaller, candidate.architecture), "shrunk to the latency limit", ask_strategy=True)

    def _admit(
        self, proposal: Proposal[Architecture], why: str, *, ask_strategy: bool = False, latency: float = 0
    ) -> Candidate:
        candidate = self.log.open(*proposal)
        candidate.latency_ms = latency or candidate.latency_ms
        try:
            if not candidate.latency_ms:
                candidate.latency_ms = self.evaluator.measure_latency(candidate.architecture)
                self._state.timing_seconds = self.evaluator.timing_seconds
        except CandidateError as error:
            self._fail(candidate, error)
            return candidate
        if candidate.latency_ms > self._limit.target:
            self.strategy.refused(candidate, self._cost(candidate))
            self.log.record(candidate, "pruned", f"over the latency limit's target of {self._limit.target:.2f} ms")
        elif ask_strategy and (objection := self.strategy.objection(candidate, self._cost(candidate))):
            self.log.record(candidate, "pruned", objection)
        else:
            candidate.score = None
            self.log.record(candidate, "started", why)
        return candidate

    def _hold_to_limit(self) -> None:
        """Now that there are boxes to suppress, time the candidates near the limit again and replace any over it."""
        log = self.log
        for candidate in [each for each in log.active if 3 * each.latency_ms > self._limit.ms]:
            parent = candidate.architecture

            def time_trained(relative: Architecture, parent: Architecture = parent) -> float:
                self._weights.attach(relative, parent)
                return self.evaluator.measure_latency(relative, trained=True)

            try:
                fitted, latency = self._limit.fit(parent, self.space, time_trained)
            except CandidateError as error:
                self._fail(candidate, error)
                continue
            if fitted != parent:
                heir = log.open(fitted, parent)
                if heir not in log.active:
                    heir.latency_ms, heir.score = latency, candidate.score
                    log.record(heir, "started", "shrunk to the latency limit")
                log.record(candidate, "pruned", "over the latency limit's target once it had boxes to suppress")

    def _widen_front(self) -> None:
        """Fill the finalists' places with faster relatives, in the widest gaps. They cost little to train."""
        log = self.log
        seen = {each.architecture for each in log.active}
        while log.active and len(log.active) < self._finalists and log.has_room:
            slowest = self._incumbent().latency_ms
            latencies = {each.architecture: each.latency_ms for each in log.active if each.latency_ms <= slowest}
            gap = fill_gap(latencies, self.space, seen, self._policy.span)
            if gap is None:
                break
            seen.add(gap.architecture)
            self._weights.attach(*gap)
            self._admit(gap, "added to widen the front")

    @property
    def _flip_test_due(self) -> float | None:
        state = self._state
        due = state.next_flip_test or (self._policy.flip_test_at if state.flips is None else None)
        return due if due and due < _LAST_FLIP_TEST else None

    def _test_flips(self, *, now: bool = False) -> None:
        """What is still in doubt is tested again after twice as much training."""
        state, due = self._state, self._flip_test_due
        done = self._schedule.progress(self._budget.now())
        if due is None or not (now or done >= due):
            return
        state.next_flip_test = 2 * max(done, due)
        try:
            flips = self.evaluator.safe_flips(self._incumbent().architecture)
        except CandidateError:  # it will fail for good when it is next scored
            return
        if flips is None:
            return
        state.flips, state.barred, self._weights.trainer.flips = flips.ways, flips.barred, flips
        state.next_flip_test = state.next_flip_test if any(flips.barred) else None
        used = [
            f"{name} flips" + f", but not on {len(barred)} class(es)" * bool(barred)
            for name, safe, barred in zip(("horizontal", "vertical"), flips.ways, flips.barred, strict=True)
            if safe
        ]
        self.log.report(f"using {' and '.join(used) or 'no flips'}")

    def _incumbent(self) -> Candidate:
        before = self.log.numbered.get(self._state.leader or 0)
        incumbent = next_incumbent(self.log.active, before, self._weights.trainer.steps, self._policy)
        self._state.leader = incumbent.number
        return incumbent
