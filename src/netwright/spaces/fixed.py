"""A space of one architecture, which turns a search into plain training."""

import random

from netwright.core.architecture import Architecture


class FixedSpace:
    stages: tuple[str, ...] = ()

    def __init__(self, architecture: Architecture) -> None:
        self._architecture = architecture
        self.sources = [source] if (source := architecture.backbone.source) else []
        self.max_side = max(architecture.size)

    def seeds(self) -> list[Architecture]:
        return [self._architecture]

    def openings(self, architecture: Architecture, stage: str) -> list[Architecture]:
        return []

    def mutate(self, architecture: Architecture, stage: str, rng: random.Random) -> Architecture:
        return self._architecture

    def sample(self, relative: Architecture, stage: str, rng: random.Random) -> Architecture:
        return self._architecture

    def shrink(self, architecture: Architecture, factor: float) -> Architecture | None:
        return None

    def precedes(self, a: Architecture, b: Architecture) -> bool:
        return False
