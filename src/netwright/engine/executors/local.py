"""An `Executor` that works in this process."""

from collections.abc import Mapping, Sequence

from netwright.core.architecture import Architecture
from netwright.engine.executors.base import Scores
from netwright.engine.failures import CandidateError
from netwright.engine.weight_store import WeightStore
from netwright.tasks.base import Validator
from netwright.training.schedule import LRSchedule
from netwright.training.trainer import Tick


class LocalExecutor:
    parallelism = 1

    def __init__(self, weights: WeightStore, validator: Validator) -> None:
        self.weights, self._validator, self._budget, self.scoring_seconds = weights, validator, weights.budget, 0.0

    def train(self, shares: Mapping[Architecture, float], schedule: LRSchedule, until: float, tick: Tick) -> None:
        with self._budget.spending("training"):
            learners = {self.weights.learner(architecture): share for architecture, share in shares.items()}
            self.weights.trainer.train(learners, schedule, until, tick)

    def cache_features(self, architecture: Architecture, seconds: float, tick: Tick) -> None:
        with self._budget.spending("features"):
            until = self._budget.now() + seconds
            self.weights.trainer.cache_features(self.weights.learner(architecture).network, until, tick)

    def score(self, architectures: Sequence[Architecture], tick: Tick) -> Scores:
        results: Scores = []
        start = self._budget.now()
        for architecture in architectures:
            try:
                results.append(self.weights.scored(architecture, self._validator.score))
            except CandidateError as error:
                results.append(error)
            self.scoring_seconds = (self._budget.now() - start) / len(results)
            tick()
        return results

    def run_trials(self, architectures: Sequence[Architecture], steps: int, seconds: float, tick: Tick) -> Scores:
        for architecture in architectures:
            own = self.weights.sets[self.weights.key(architecture)]
            start = self._budget.now() - own.seconds
            self.train({architecture: 1}, LRSchedule(start, start + seconds, steps, own.steps), start + seconds, tick)
        return self.score(architectures, tick)
