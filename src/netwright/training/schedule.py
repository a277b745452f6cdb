"""The learning rate's schedule. It follows wall time, so that a budget holds on any machine."""

import math
from dataclasses import dataclass, replace

from netwright.core.recipe import Recipe


@dataclass(frozen=True)
class LRSchedule:
    """The rate rises briefly, holds, and falls to zero at `end`, or after `steps` steps if that is sooner. Times are
    seconds since the run began."""

    start: float
    end: float
    steps: float = math.inf
    taken: int = 0  # before training takes it up
    pause: float = math.inf  # the step at which training stops for now

    def shifted(self, seconds: float) -> LRSchedule:
        return replace(self, start=self.start + seconds, end=self.end + seconds)

    def at(self, share: float) -> float:
        return self.start + share * (self.end - self.start)

    def progress(self, now: float, taken: int = 0) -> float:
        return max((now - self.start) / max(self.end - self.start, 1e-9), (self.taken + taken) / self.steps)

    def learning_rate(self, recipe: Recipe, now: float, taken: int = 0) -> float:
        done = self.progress(now, taken)
        return recipe.learning_rate * max(0.0, min(0.02 + done / recipe.warm_up, 1.0, (1 - done) / recipe.decay))
