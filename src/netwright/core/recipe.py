"""The numbers that steer training."""

import math
from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat

from netwright.core.files import Value

type Share = Annotated[float, Field(gt=0, le=1)]
type _Beta = Annotated[float, Field(ge=0, lt=1)]
# Detectors with anchors are heavy and slow to start, so they take more steps. A whole image gives one label to learn.
_BATCH_FACTORS = {"dense": 1, "mask": 1, "retina": 0.5, "rcnn": 0.5}
_STEPS_TO_TUNE = {False: 1_000_000, True: 60_000}  # the budget from which a foundation model is fine-tuned, by GPU use
_MEMORY_TO_TUNE, _MEMORY_SHARE = 11e9, 0.6  # the second of a GPU's, for one step
_BYTES_FOR_A_PIXEL = 1700  # about what a step of ResNet-50 holds in float32


def doublings(step_budget: float) -> int:
    """How often the square root of a budget, in small training steps, doubles that of five minutes on two cores."""
    return max(0, math.floor(math.log2(step_budget / 4000) / 2))


class Recipe(Value):
    """docs/configuration.md explains each field."""

    batch_size: int = Field(default=8, ge=2)
    learning_rate: PositiveFloat = 4e-3
    backbone_rate: NonNegativeFloat = 1.0
    frozen_start: bool = False
    foundation_rate: NonNegativeFloat = 0.0
    distillation: NonNegativeFloat = 0.0
    warm_up: Share = 0.03
    decay: Share = 0.7
    muon: bool = False
    betas: tuple[_Beta, _Beta] = (0.9, 0.99)
    weight_decay: NonNegativeFloat = 0.02
    ema_span: NonNegativeFloat = 0.1
    loss_weights: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    least_crop: int = Field(default=128, ge=32)
    most_crop: int = Field(default=224, ge=32)
    favour_rare: bool = False
    scale: NonNegativeFloat = 0.25
    stretch: NonNegativeFloat = 0.1
    warp: NonNegativeFloat = 1.0
    contrast: NonNegativeFloat = 0.2
    brightness: NonNegativeFloat = 24

    @classmethod
    def for_budget(
        cls, seconds: float, step_budget: float, *, pretrained: bool, head: str = "dense", gpu_memory: float = 0
    ) -> Self:
        """`gpu_memory` is in bytes, and 0 on a CPU."""
        # A dense detector's larger budgets go into slower backbones first, and leave it few more steps.
        pace, own = step_budget / seconds, doublings(step_budget / 4 if head == "dense" else step_budget)
        more = min(own, 6)
        batch, tunes = 8 if pace < 60 else 16, step_budget >= _STEPS_TO_TUNE[bool(gpu_memory)]
        if gpu_memory:  # Python allows few more steps than on a CPU, so the speed goes into larger ones
            fitting = _MEMORY_SHARE * gpu_memory / (_BYTES_FOR_A_PIXEL * (224 + 64 * more) ** 2)
            batch = 2 ** max(2, math.floor(math.log2(min(max(16, math.sqrt(pace)), fitting, 128))))
            tunes &= gpu_memory >= _MEMORY_TO_TUNE
        return cls(
            batch_size=round(batch * _BATCH_FACTORS.get(head, 4)),
            learning_rate=4e-3 / (1 + own),
            backbone_rate=0.4 if pretrained else 1.0,
            frozen_start=pretrained and (not own if head == "dense" else step_budget < 10_000),
            foundation_rate=0.01 * tunes if pretrained else 0.1,
            distillation=4.0 * (head == "class"),
            favour_rare=True,
            muon=head not in ("retina", "rcnn"),
            least_crop=128 + 64 * more,
            most_crop=224 + 64 * more,
        )


DEFAULT_RECIPE = Recipe()
