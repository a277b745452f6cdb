"""The latency limit."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from netwright.core.architecture import Architecture
from netwright.core.errors import InputError, NetwrightError
from netwright.engine.failures import CandidateError
from netwright.spaces.base import Space


@dataclass(frozen=True)
class LatencyLimit:
    ms: float
    headroom: float  # timings vary, and a trained model has boxes to suppress

    @property
    def target(self) -> float:
        """What a candidate must meet to be trained."""
        return self.headroom * self.ms

    def fit(
        self, architecture: Architecture, space: Space, time: Callable[[Architecture], float]
    ) -> tuple[Architecture, float]:
        """The architecture shrunk until it meets the target, or as far as it goes, and its latency."""
        while (latency := time(architecture)) > self.target and (
            smaller := space.shrink(architecture, self.target / latency)
        ):
            architecture = smaller
        return architecture, latency

    def fit_seeds(self, space: Space, time: Callable[[Architecture], float]) -> dict[Architecture, float]:
        """The space's seeds, shrunk to the limit. Refuses a limit that none can meet. One that cannot be timed gets
        a latency of 0, and fails when it is admitted."""
        fitted: dict[Architecture, float] = {}
        for seed in space.seeds():
            try:
                fitted.update([self.fit(seed, space, time)])
            except CandidateError as error:
                fitted[seed], fault = 0, error
        if not any(fitted.values()):
            raise NetwrightError(f"No candidate can start: {fault}")
        if (least := min(filter(None, fitted.values()))) > self.target:
            raise InputError(
                f"--max-latency {self.ms:g}ms is out of reach: the smallest model takes {least:.2f} ms "
                f"before it has boxes to suppress. The nearest safe limit is {math.ceil(150 * least) / 100:g}ms."
            )
        return {seed: latency for seed, latency in fitted.items() if latency <= self.target}
