"""The differentiable search: train a supernet and its choices, decode them, and train what they spell from scratch."""

from collections.abc import Iterator, Mapping

from netwright.core.architecture import Architecture
from netwright.core.trellis import decode_cell, decode_path
from netwright.engine.failures import CandidateError
from netwright.engine.schedulers.base import Phase, Scheduler
from netwright.spaces.auto_deeplab import AutoDeepLabSpace
from netwright.strategies.base import Proposal
from netwright.training.bilevel import Bilevel
from netwright.training.schedule import LRSchedule

_SEARCH_SHARE = 0.27  # of the schedule, at most
_EPOCHS, _WARM_UP = 40, 0.5
_MOST_SAMPLED_EPOCHS = 400  # a sampled operator trains in one step of eight
_FIRST_LOOK = 0.2  # of the retraining, at which the decoded networks are first scored


class DifferentiableScheduler(Scheduler[AutoDeepLabSpace]):
    @property
    def _finalists(self) -> int:
        return max(1, self._policy.finalists - 1)

    def _explore(self, seeds: Mapping[Architecture, float]) -> Iterator[Phase]:
        log, state = self.log, self._state
        if state.decoded is None:
            log.report(self.space.notice)
            state.stage = "supernet"
            self._search()
        state.stage = "retrain"
        if state.own_start is None:
            with log.transaction():
                for price, architecture in state.decoded or ():
                    self._start(price, architecture)
                state.own_start = self._budget.now()
        log.require_active()
        if state.round == 0:
            yield self._phase(self._final_schedule(), _FIRST_LOOK, incumbent_share=None)
            self._score_active()
            with log.transaction():
                for each in log.active:
                    log.record(each, "promoted", "every decoded network is retrained", proxy_score=each.score)
                self._test_flips()
                state.round += 1

    def _start(self, price: float, architecture: Architecture) -> None:
        log = self.log
        try:
            architecture, latency = self._limit.fit(architecture, self.space, self.evaluator.measure_latency)
        except CandidateError:
            latency = 0  # admitting it records the failure
        if log.has_room and architecture not in log.tried:
            candidate = self._admit(Proposal(architecture), f"decoded at a latency price of {price:g}", latency=latency)
            if candidate in log.active:
                self._isolate(candidate, None)

    def _search(self) -> None:
        relaxation, log = self.space.relaxation, self.log
        shape, (width, height) = relaxation.shape, relaxation.view.size
        log.report(f"{'the exact relaxation' if shape.exact else 'sampled operators'}, on {width}x{height} crops")
        with self._weights.supernet(relaxation, self.evaluator.operator_times(self.space.seeds()[0])) as search:
            steps = (_EPOCHS if shape.exact else _MOST_SAMPLED_EPOCHS) * len(search.halves[0]) / relaxation.batch_size
            schedule = LRSchedule(self._schedule.start, self._schedule.at(_SEARCH_SHARE), steps)
            while (done := schedule.progress(self._budget.now(), search.steps)) < 1:
                search.step(done, self._weights.trainer.flips, warming_up=done < _WARM_UP)
                log.report()
        with log.transaction():
            self._state.decoded = self._decode(search)

    def _decode(self, search: Bilevel) -> list[tuple[float, Architecture]]:
        relaxation, log, shape = self.space.relaxation, self.log, self.space.relaxation.shape
        decoded = []
        for aim, (price, choices) in enumerate(zip(relaxation.prices, search.choices, strict=True)):
            alpha, beta = (each.detach().cpu().numpy() for each in (choices.alpha, choices.beta))
            cell, path = decode_cell(alpha), decode_path(beta, unbiased=not shape.exact)
            names = [name for block in cell for _, name in block]
            log.report(f"after {search.steps} steps, price {price:g}: {' '.join(names)}; {names.count('skip')} skip(s)")
            decoded.append((price, self.space.build(cell, path, aim)))
        return decoded
