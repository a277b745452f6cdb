"""What a scheduler needs from an executor."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from netwright.core.architecture import Architecture
from netwright.engine.failures import CandidateError
from netwright.training.schedule import LRSchedule
from netwright.training.trainer import Tick

type Scores = list[float | CandidateError]


class Executor(Protocol):
    scoring_seconds: float  # for one candidate, when last measured

    @property
    def parallelism(self) -> int:
        """The number of trials that can train at the same time: 1 locally, or one for each ready worker."""

    def train(self, shares: Mapping[Architecture, float], schedule: LRSchedule, until: float, tick: Tick) -> None:
        """Give the candidates steps in proportion to `shares`, up to the time `until`."""

    def cache_features(self, architecture: Architecture, seconds: float, tick: Tick) -> None:
        """Run its frozen foundation model on the training images, for at most `seconds`."""

    def score(self, architectures: Sequence[Architecture], tick: Tick) -> Scores:
        """Proxy scores: those of the weights so far, on part of the validation images."""

    def run_trials(self, architectures: Sequence[Architecture], steps: int, seconds: float, tick: Tick) -> Scores:
        """Train each by itself, until its weights have had `steps` or `seconds`, and score it."""
