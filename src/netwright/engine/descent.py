"""The differentiable search: train a supernet and its choices, decode them, and train what they spell from scratch."""

import time
from collections.abc import Mapping

from netwright.core.architecture import Architecture
from netwright.core.trellis import decode_cell, decode_path
from netwright.engine.lab import CandidateError
from netwright.engine.procedure import Procedure
from netwright.spaces.auto_deeplab import AutoDeepLabSpace
from netwright.strategies.base import Proposal
from netwright.training.trainer import Schedule

_SEARCH_SHARE = 0.27  # of the schedule, at most
_EPOCHS, _WARM_UP = 40, 0.5
_MOST_SAMPLED_EPOCHS = 400  # a sampled operator trains in one step of eight
_FIRST_LOOK = 0.2  # of the retraining, at which the decoded networks are first scored


class Descent(Procedure[AutoDeepLabSpace]):
    @property
    def _finalists(self) -> int:
        return self._plan.finalists - 1

    def _final_schedule(self) -> Schedule:
        return Schedule(self._retraining_start, self._schedule.end)

    def _explore(self, seeds: Mapping[Architecture, float]) -> None:
        ledger = self._ledger
        ledger.say(self._space.notice)
        ledger.stage = "supernet"
        decoded = self._search()
        ledger.stage = "retrain"
        for price, architecture in decoded:
            try:
                architecture, latency = self._limit.fit(architecture, self._space, self._lab.time)
            except CandidateError:
                latency = 0  # admitting it records the failure
            if ledger.has_room and architecture not in ledger.tried:
                candidate = self._admit(
                    Proposal(architecture), f"decoded at a latency price of {price:g}", latency=latency
                )
                if candidate in ledger.live:
                    self._lab.isolate(architecture, None)
        ledger.require_live()
        self._retraining_start = time.monotonic()
        self._train(self._final_schedule(), _FIRST_LOOK, leader_share=None)
        self._score(list(ledger.live))
        ledger.require_live()
        for candidate in ledger.live:
            ledger.record(candidate, "promoted", "every decoded network is retrained", proxy_score=candidate.score)
        self._test_flips()

    def _search(self) -> list[tuple[float, Architecture]]:
        relaxation, ledger = self._space.relaxation, self._ledger
        shape, (width, height) = relaxation.shape, relaxation.view.size
        ledger.say(f"{'the exact relaxation' if shape.exact else 'sampled operators'}, on {width}x{height} crops")
        search = self._lab.bilevel(relaxation, self._space.seeds()[0])
        steps = (_EPOCHS if shape.exact else _MOST_SAMPLED_EPOCHS) * len(search.halves[0]) / relaxation.batch_size
        schedule = Schedule(time.monotonic(), self._schedule.at(_SEARCH_SHARE), steps)
        with self._clock.spending("training"):
            while (done := schedule.progress(time.monotonic(), search.steps)) < 1:
                search.step(done, self._lab.flips, warming_up=done < _WARM_UP)
                ledger.say()
        decoded = []
        for aim, (price, choices) in enumerate(zip(relaxation.prices, search.choices, strict=True)):
            alpha, beta = (each.detach().cpu().numpy() for each in (choices.alpha, choices.beta))
            cell, path = decode_cell(alpha), decode_path(beta, unbiased=not shape.exact)
            names = [name for block in cell for _, name in block]
            ledger.say(f"after {search.steps} steps, price {price:g}: {' '.join(names)}; {names.count('skip')} skip(s)")
            decoded.append((price, self._space.build(cell, path, aim)))
        return decoded
