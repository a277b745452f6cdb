"""The differentiable search: train a supernet and its choices, decode them, and train what they spell from scratch."""

import time
from collections.abc import Mapping

from netwright.core.architecture import Architecture
from netwright.core.trellis import decode_cell, decode_path
from netwright.engine.procedure import Procedure
from netwright.engine.workshop import CandidateError
from netwright.spaces.auto_deeplab import AutoDeepLabSpace
from netwright.strategies.base import Proposal
from netwright.training.bilevel import Bilevel
from netwright.training.trainer import Schedule

_SEARCH_SHARE = 0.27  # of the schedule, at most
_EPOCHS, _WARM_UP = 40, 0.5
_MOST_SAMPLED_EPOCHS = 400  # a sampled operator trains in one step of eight
_FIRST_LOOK = 0.2  # of the retraining, at which the decoded networks are first scored


class Descent(Procedure[AutoDeepLabSpace]):
    @property
    def _finalists(self) -> int:
        return self._plan.finalists - 1

    def _explore(self, seeds: Mapping[Architecture, float]) -> None:
        ledger, position = self._ledger, self._position
        if position.decoded is None:
            ledger.say(self._space.notice)
            position.stage = "supernet"
            self._search()
        position.stage = "retrain"
        if position.own_start is None:
            with ledger.together():
                for price, architecture in position.decoded or ():
                    self._start(price, architecture)
                position.own_start = self._clock.elapsed
        ledger.require_live()
        if position.round == 0:
            self._train(self._final_schedule(), _FIRST_LOOK, leader_share=None)
            self._score_live()
            with ledger.together():
                for each in ledger.live:
                    ledger.record(each, "promoted", "every decoded network is retrained", proxy_score=each.score)
                self._test_flips()
                position.round += 1

    def _start(self, price: float, architecture: Architecture) -> None:
        ledger = self._ledger
        try:
            architecture, latency = self._limit.fit(architecture, self._space, self._lab.time)
        except CandidateError:
            latency = 0  # admitting it records the failure
        if ledger.has_room and architecture not in ledger.tried:
            candidate = self._admit(Proposal(architecture), f"decoded at a latency price of {price:g}", latency=latency)
            if candidate in ledger.live:
                self._isolate(candidate, None)

    def _search(self) -> None:
        relaxation, ledger = self._space.relaxation, self._ledger
        shape, (width, height) = relaxation.shape, relaxation.view.size
        ledger.say(f"{'the exact relaxation' if shape.exact else 'sampled operators'}, on {width}x{height} crops")
        with self._workshop.supernet(relaxation, self._lab.operator_times(self._space.seeds()[0])) as search:
            steps = (_EPOCHS if shape.exact else _MOST_SAMPLED_EPOCHS) * len(search.halves[0]) / relaxation.batch_size
            schedule = Schedule(self._schedule.start, self._schedule.at(_SEARCH_SHARE), steps)
            while (done := schedule.progress(time.monotonic(), search.steps)) < 1:
                search.step(done, self._workshop.flips, warming_up=done < _WARM_UP)
                ledger.say()
        with ledger.together():
            self._position.decoded = self._decode(search)

    def _decode(self, search: Bilevel) -> list[tuple[float, Architecture]]:
        relaxation, ledger, shape = self._space.relaxation, self._ledger, self._space.relaxation.shape
        decoded = []
        for aim, (price, choices) in enumerate(zip(relaxation.prices, search.choices, strict=True)):
            alpha, beta = (each.detach().cpu().numpy() for each in (choices.alpha, choices.beta))
            cell, path = decode_cell(alpha), decode_path(beta, unbiased=not shape.exact)
            names = [name for block in cell for _, name in block]
            ledger.say(f"after {search.steps} steps, price {price:g}: {' '.join(names)}; {names.count('skip')} skip(s)")
            decoded.append((price, self._space.build(cell, path, aim)))
        return decoded
