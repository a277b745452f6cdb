"""The numbers that steer the search."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from netwright.core.files import Value
from netwright.core.recipe import Share, doublings

_PACE_FOR_A_SECOND = 4  # a few minutes then reach ResNet-101


class Speed(NamedTuple):
    seconds: float  # of one worker's time, that the budget is worth
    steps: float  # the small training steps that fit in those: the step budget
    cpu_pace: float  # such steps in a second on the CPU, which scores and times the files wherever they were trained
    gpu_memory: float = 0  # bytes

    @property
    def search_steps(self) -> float:
        """The step budget that sizes the networks and their number. However fast a GPU trains them, the CPU must time,
        export and score them within the same seconds, so a short budget cannot use it all."""
        return min(self.steps, _PACE_FOR_A_SECOND * self.seconds**2)


class SearchPolicy(Value):
    """docs/configuration.md explains each field."""

    families: PositiveInt = 1
    survivors: PositiveInt = 5
    newcomers: NonNegativeInt = 3
    finalists: PositiveInt = 6
    span: float = Field(default=4, ge=1)
    seed_share: Share = 0.04
    search_share: Share = 0.58
    overhead_share: Share = 0.12
    max_rounds: NonNegativeInt = 40
    incumbent_share: float = Field(default=0.35, gt=0, lt=1)
    final_incumbent_share: float = Field(default=0.45, gt=0, lt=1)
    other_group_shares: NonNegativeFloat = 2.5
    score_floor: NonNegativeFloat = 0.6
    score_noise: NonNegativeFloat = 0.005
    early_margin: NonNegativeFloat = 0.08
    flip_test_at: Share = 0.15
    flip_tolerance: Share = 0.8
    latency_headroom: Share = 0.9
    proxy_share: Share = 0.004
    final_share: Share = 0.03
    batch_norm_batches: tuple[PositiveInt, PositiveInt] = (4, 12)
    export_share: Share = 0.2
    export_floor: NonNegativeFloat = 0.25
    int8_share: NonNegativeFloat = 0.03
    teacher_share: NonNegativeFloat = 0.2
    teacher_steps: float = Field(default=0.3, gt=0, lt=1)
    label_at: Share = 0.4

    @classmethod
    def for_budget(cls, step_budget: float, *, limited: bool = False) -> Self:
        """`step_budget` is the number of small training steps that the budget pays for on this machine. A search
        that is `limited` in latency is after the best model under its limit, and spends little on faster ones."""
        more, hurried = doublings(step_budget), int(step_budget < 2000)
        if limited:
            shares = {"incumbent_share": 0.7, "final_incumbent_share": 0.8, "other_group_shares": 1}
            return cls.for_budget(step_budget).replace(survivors=3 + min(more, 3), finalists=3, span=2, **shares)
        return cls(
            overhead_share=0.07,
            families=1 + min(more // 2, 2),
            survivors=5 + min(more, 6) - hurried,
            newcomers=3 + min(2 * more, 13) - hurried,
            finalists=6 + min(more, 5) - (step_budget < 1200),
            span=4 * 2 ** min(more, 4),  # a larger budget adds slow models, and must keep the fast ones
        )

    def rounds(self, stages: Sequence[str], start: float, seconds: float, each: float) -> list[tuple[str, float]]:
        """Each round's stage, and the share of the schedule at which it ends.

        `start` is the share already used, and `each` the seconds that it takes to time and score one candidate.
        """
        affordable = self.overhead_share * seconds / (each * (self.survivors + self.newcomers))
        count = min(max(round(affordable), len(stages) if affordable > 0.6 else 0), self.max_rounds) if stages else 0
        ends = [start + (self.search_share - start) * (i + 1) / count for i in range(count)]
        return [(stages[math.floor((i + 0.25) * len(stages) / count)], end) for i, end in enumerate(ends)]
