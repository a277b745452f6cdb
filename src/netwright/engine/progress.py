"""What a search tells whoever is watching."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Standing:
    trial: int
    summary: str
    latency_ms: float
    score: float | None  # a proxy: the shared weights' score when last measured


@dataclass(frozen=True)
class Progress:
    elapsed: float
    budget: float
    stage: str
    standings: tuple[Standing, ...] = ()  # the candidates in training
    message: str | None = None  # something that has just happened


ProgressCallback = Callable[[Progress], None]
