"""The front as positions in a chart. They are percentages, so the chart fits any width and its text keeps its size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    log: bool  # latency runs across in logarithms, and the score runs up

    @classmethod
    def across(cls, latencies: Sequence[float]) -> Self:
        return cls(min(latencies) / 1.25, max(latencies) * 1.25, log=True)

    @classmethod
    def up(cls, scores: Sequence[float]) -> Self:
        margin = max(0.06 * (max(scores) - min(scores)), 0.01)
        return cls(min(scores) - margin, max(scores) + margin, log=False)

    def __call__(self, value: float) -> str:
        low, high, value = (math.log(each) if self.log else each for each in (self.low, self.high, value))
        share = (value - low) / (high - low)
        return f"{100 * (share if self.log else 1 - share):.2f}%"

    @property
    def ticks(self) -> list[float]:
        """At most eight."""
        for digits in ((1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9), (1, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
            rounded = [digit * 10.0**power for power in range(-4, 9) for digit in digits]
            if len(within := [each for each in rounded if self.low <= each <= self.high]) <= 8 and self.log:
                return within
        steps = (digit * 10.0**power for power in range(-3, 12) for digit in (1, 2, 5))
        step = next(each for each in steps if self.high - self.low < 8 * each)
        return [i * step for i in range(max(0, math.ceil(self.low / step)), math.floor(self.high / step) + 1)]
