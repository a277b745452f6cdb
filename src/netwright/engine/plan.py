"""How a budget is spent. `capacity` is the number of small training steps that it pays for on this machine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from netwright.engine.gaps import SPAN
from netwright.training.trainer import Recipe

SEARCH_SHARE = 0.58  # of the training schedule; the rest goes to the finalists alone
_OVERHEAD_SHARE = 0.12  # of the time, for timing and scoring between rounds
_MOST_ROUNDS = 40
# Detectors with anchors are heavy and slow to start, so they take more steps. A whole image gives one label to learn.
_BATCH_FACTORS = {"retina": 0.5, "rcnn": 0.5, "class": 4, "embed": 4}


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    least_crop: int
    families: int  # kept after the first round
    survivors: int  # promoted from each later round
    newcomers: int  # added to each round
    finalists: int
    span: float  # of the finalists' latencies: a larger budget adds slow models, and must keep the fast ones

    @classmethod
    def of(cls, budget: float, capacity: float, *, pretrained: bool, head: str = "dense") -> Self:
        """`head` is the kind of the first guess's."""
        doublings = max(0, math.floor(math.log2(capacity / 4000) / 2))  # of the budget's square root
        hurried = int(capacity < 2000)
        pace = capacity / budget  # 15 on two cores
        return cls(
            recipe=Recipe(
                batch_size=round((8 if pace < 60 else 16) * _BATCH_FACTORS.get(head, 1)),
                learning_rate=4e-3 / (1 + doublings),
                backbone_rate=0.4 if pretrained else 1.0,
                frozen_start=pretrained and capacity < 10_000,
            ),
            least_crop=128 + 64 * min(doublings, 6),
            families=1 + min(doublings // 2, 2),
            survivors=5 + min(doublings, 6) - hurried,
            newcomers=3 + min(2 * doublings, 13) - hurried,
            finalists=6 + min(doublings, 5) - (capacity < 1200),
            span=SPAN * 2 ** min(doublings, 4),
        )

    def rounds(
        self, stages: Sequence[str], start: float, seconds: float, seconds_each: float
    ) -> list[tuple[str, float]]:
        """Each round's stage, and the share of the schedule at which it ends.

        `start` is the share already used, and `seconds_each` what it takes to time and score one candidate.
        """
        affordable = _OVERHEAD_SHARE * seconds / (seconds_each * (self.survivors + self.newcomers))
        count = min(max(round(affordable), len(stages) if affordable > 0.6 else 0), _MOST_ROUNDS) if stages else 0
        return [
            (stages[math.floor((i + 0.25) * len(stages) / count)], start + (SEARCH_SHARE - start) * (i + 1) / count)
            for i in range(count)
        ]
