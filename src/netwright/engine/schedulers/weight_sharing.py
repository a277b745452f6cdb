"""The search on shared weights.

All candidates of a backbone family train one set of shared weights on one schedule. Between rounds they are scored,
the best by Pareto rank stay, and the strategy replaces the others. So the search only decides which networks get the
next steps, and no step is lost to the models that are delivered.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from netwright.core.architecture import Architecture
from netwright.engine.schedulers.base import Phase, Scheduler
from netwright.engine.schedulers.selection import Verdicts, among_seeds, by_pareto_rank, redundant
from netwright.engine.trial_log import Candidate
from netwright.spaces.base import Space
from netwright.strategies.base import Proposal
from netwright.training.schedule import LRSchedule

_MOST_SEED_SHARE = 0.15  # of the schedule, for all the seed architectures together


class WeightSharingScheduler(Scheduler[Space]):
    def _final_schedule(self) -> LRSchedule:
        return self._schedule

    def _explore(self, seeds: Mapping[Architecture, float]) -> Iterator[Phase]:
        log, policy, state = self.log, self._policy, self._state
        done = min(policy.seed_share * len(seeds), _MOST_SEED_SHARE) if self.space.stages else policy.flip_test_at
        if state.round == 0:
            state.stage = "backbone"
            for architecture, latency in seeds.items():
                if log.has_room and architecture not in log.tried:
                    self._admit(Proposal(architecture), "a seed architecture from the data", latency=latency)
            yield from self._round(done, self._choose_families, incumbent_share=None)
        if state.rounds is None:
            start = done if state.round == 1 else self._schedule.progress(self._budget.now())  # the budget has grown
            seconds_each = state.scoring_seconds / self._executor.parallelism + state.timing_seconds / 2
            state.rounds = policy.rounds(self._stages, start, self._budget.remaining, seconds_each)
            self.strategy.renew(min(len(state.rounds) * policy.newcomers, log.room))
            self._tell(dict.fromkeys(log.active, True))
        for stage, end in state.rounds:
            state.stage = stage
            if self._schedule.progress(self._budget.now()) < end:  # a slow round may have used this one's time
                self._recruit()
                yield from self._round(end, self._promote, policy.incumbent_share)
        if any(each.score is None for each in log.active) and self._schedule.progress(self._budget.now()) < 1:
            yield from self._round(0, self._promote, None)  # an interruption cut the last round short of its scores
        if log.active and log.has_room:  # smaller versions will take their places
            with log.transaction():
                for candidate, better in redundant(log.active, self._incumbent(), policy).items():
                    log.record(candidate, "pruned", f"trial {better.number} is about as fast and as accurate")

    @property
    def _stages(self) -> tuple[str, ...]:
        """A pretrained classifier or embedder only has its input size to vary, and the finalists cover that."""
        settled = all(each.architecture.image_level and each.architecture.backbone.source for each in self.log.active)
        return () if settled else self.space.stages

    def _round(
        self, end: float, decide: Callable[[Sequence[Candidate]], Verdicts], incumbent_share: float | None
    ) -> Iterator[Phase]:
        log = self.log
        yield self._phase(self._schedule, end, incumbent_share)
        self._score_active()
        with log.transaction():
            verdicts = decide(log.active)
            self._tell({candidate: kept for candidate, (kept, _) in verdicts.items()})
            for candidate, (kept, reason) in verdicts.items():
                log.record(candidate, "promoted" if kept else "pruned", reason, proxy_score=candidate.score)
            self._test_flips()
            self._state.round += 1

    def _choose_families(self, active: Sequence[Candidate]) -> Verdicts:
        verdicts = among_seeds(active, self._policy.families)
        self._state.leader = next(iter(verdicts)).number
        return verdicts

    def _promote(self, active: Sequence[Candidate]) -> Verdicts:
        progress = min(1, self._schedule.progress(self._budget.now()) / self._policy.search_share)
        return by_pareto_rank(active, self._incumbent(), progress, self._policy)

    def _recruit(self) -> None:
        """Fill the round with proposals that are new, within the limit, and not pruned by the strategy."""
        log = self.log
        places = self._policy.survivors + self._policy.newcomers
        attempts = 2 * (places - len(log.active))  # each costs a timing
        for _ in range(50 * places):
            if len(log.active) >= places or attempts <= 0 or not log.has_room:
                break
            proposal = self.strategy.ask(self._state.stage)
            if proposal.architecture not in log.tried:
                attempts -= 1
                self._consider(proposal, f"proposed in the {self._state.stage} stage")
                log.report()
