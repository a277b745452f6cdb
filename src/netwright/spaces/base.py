"""What a search needs from a space."""

import random
from collections.abc import Sequence
from typing import Protocol

from netwright.core.architecture import Architecture


class Space(Protocol):
    """Architectures of one backbone family share their weights."""

    stages: tuple[str, ...]  # coarse to fine; each has its own mutations
    max_side: int  # of any architecture's input

    def seeds(self) -> list[Architecture]:
        """A first guess for each family, the likeliest first."""

    def openings(self, architecture: Architecture, stage: str) -> list[Architecture]:
        """The changes most worth trying when a stage begins, in order."""

    def mutate(self, architecture: Architecture, stage: str, rng: random.Random) -> Architecture: ...

    def sample(self, families: Sequence[str], rng: random.Random) -> Architecture: ...

    def shrink(self, architecture: Architecture, factor: float) -> Architecture | None:
        """A close relative with about `factor` times the cost, or None if nothing is cheaper."""

    def precedes(self, a: Architecture, b: Architecture) -> bool:
        """Whether `a` is shallower or narrower than `b` and otherwise the same."""
