"""What a search needs from a space."""

import random
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from netwright.core.architecture import Architecture

PAPER_CAPACITY = 5e7  # small training steps, from which a published space has its full size


class Space(Protocol):
    stages: tuple[str, ...]  # coarse to fine; each has its own mutations
    max_side: int  # of any image, as any architecture sees it
    sources: list[str]  # the families whose pretrained weights it needs

    def seeds(self) -> list[Architecture]:
        """A first guess for each family, the likeliest first."""

    def openings(self, architecture: Architecture, stage: str) -> list[Architecture]:
        """The changes most worth trying when a stage begins, in order."""

    def mutate(self, architecture: Architecture, stage: str, rng: random.Random) -> Architecture: ...

    def sample(self, relative: Architecture, stage: str, rng: random.Random) -> Architecture:
        """A random architecture. It has in common with `relative` only what the stage cannot change."""

    def shrink(self, architecture: Architecture, factor: float) -> Architecture | None:
        """A close relative with about `factor` times the cost, or None if nothing is cheaper."""

    def precedes(self, a: Architecture, b: Architecture) -> bool:
        """Whether `a` is shallower or narrower than `b` and otherwise the same."""


class Stage(NamedTuple):
    name: str
    cost: Literal["latency", "macs"]
    trials: int
    epochs: int  # for each trial, at most
    share: float  # of the budget, at most
    inherits: bool  # whether trials start from the weights of the earlier stage's network that they descend from


@runtime_checkable
class PublishedSpace(Space, Protocol):
    """Its candidates train separately, as in its paper. In any other space, those of one family share weights."""

    protocol: tuple[Stage, ...]

    @property
    def notice(self) -> str:
        """How the budget has scaled it."""

    def carry(self, architecture: Architecture) -> Architecture:
        """The form in which a member of one stage's front enters the next."""
