"""The search on shared weights.

All candidates of a backbone family train one set of shared weights on one schedule. Between rounds they are scored,
the best by Pareto rank stay, and the strategy replaces the others. So the search only decides which networks get the
next steps, and no step is lost to the models that are delivered.
"""

import time
from collections.abc import Callable, Mapping, Sequence

from netwright.core.architecture import Architecture
from netwright.engine.ledger import Candidate
from netwright.engine.plan import SEARCH_SHARE
from netwright.engine.procedure import FIRST_FLIP_TEST, Procedure
from netwright.engine.promotion import Verdicts, among_first_guesses, by_pareto_rank, redundant
from netwright.spaces.base import Space
from netwright.strategies.base import Proposal
from netwright.training.trainer import Schedule

_SEED_SHARE, _MOST_SEED_SHARE = 0.04, 0.15  # of the schedule, for each family and for all
_LEADER_SHARE = 0.35  # of the steps


class SharedRounds(Procedure[Space]):
    def _final_schedule(self) -> Schedule:
        return self._schedule

    def _explore(self, seeds: Mapping[Architecture, float]) -> None:
        ledger, plan, position = self._ledger, self._plan, self._position
        done = min(_SEED_SHARE * len(seeds), _MOST_SEED_SHARE) if self._space.stages else FIRST_FLIP_TEST
        if position.round == 0:
            position.stage = "backbone"
            for architecture, latency in seeds.items():
                if ledger.has_room and architecture not in ledger.tried:
                    self._admit(Proposal(architecture), "a first guess from the data", latency=latency)
            self._round(done, self._choose_families, leader_share=None)
        if position.rounds is None:
            start = done if position.round == 1 else self._schedule.progress(time.monotonic())  # the budget has grown
            seconds_each = position.scoring_seconds / self._workshop.width + position.timing_seconds / 2
            position.rounds = plan.rounds(self._space.stages, start, self._clock.remaining, seconds_each)
            self._advisor.renew(min(len(position.rounds) * plan.newcomers, ledger.room))
            self._tell(dict.fromkeys(ledger.live, True))
        for stage, end in position.rounds:
            position.stage = stage
            if self._schedule.progress(time.monotonic()) < end:  # a slow round may have used this one's time
                self._recruit()
                self._round(end, self._promote, _LEADER_SHARE)
        if any(each.score is None for each in ledger.live) and self._schedule.progress(time.monotonic()) < 1:
            self._round(0, self._promote, None)  # an interruption cut the last round short of its scores
        if ledger.live and ledger.has_room:  # faster relatives will take their places
            with ledger.together():
                for candidate, better in redundant(ledger.live, self._leader()).items():
                    ledger.record(candidate, "pruned", f"trial {better.number} is about as fast and as accurate")

    def _round(self, end: float, decide: Callable[[Sequence[Candidate]], Verdicts], leader_share: float | None) -> None:
        ledger = self._ledger
        self._train(self._schedule, end, leader_share)
        self._score_live()
        with ledger.together():
            verdicts = decide(ledger.live)
            self._tell({candidate: kept for candidate, (kept, _) in verdicts.items()})
            for candidate, (kept, reason) in verdicts.items():
                ledger.record(candidate, "promoted" if kept else "pruned", reason, proxy_score=candidate.score)
            self._test_flips()
            self._position.round += 1

    def _choose_families(self, live: Sequence[Candidate]) -> Verdicts:
        verdicts = among_first_guesses(live, self._plan.families)
        self._position.leader = next(iter(verdicts)).number
        return verdicts

    def _promote(self, live: Sequence[Candidate]) -> Verdicts:
        progress = min(1, self._schedule.progress(time.monotonic()) / SEARCH_SHARE)
        return by_pareto_rank(live, self._plan.survivors, self._leader(), progress)

    def _recruit(self) -> None:
        """Fill the round with proposals that are new, within the limit, and not pruned by the strategy."""
        ledger = self._ledger
        places = self._plan.survivors + self._plan.newcomers
        attempts = 2 * (places - len(ledger.live))  # each costs a timing
        for _ in range(50 * places):
            if len(ledger.live) >= places or attempts <= 0 or not ledger.has_room:
                break
            proposal = self._advisor.ask(self._position.stage)
            if proposal.architecture not in ledger.tried:
                attempts -= 1
                self._consider(proposal, f"proposed in the {self._position.stage} stage")
                ledger.say()
