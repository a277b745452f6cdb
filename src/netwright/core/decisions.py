"""A search space as strategies see it."""

import random
from collections.abc import Hashable, Mapping, Sequence
from typing import Protocol


class Choose(Protocol):
    def __call__[Option: Hashable](self, name: str, options: Sequence[Option], /) -> Option:
        """One of `options`; what is not offered is masked. A strategy learns by name and option, so they should mean
        the same in every draw."""


def at_random(rng: random.Random) -> Choose:
    return lambda _, options: rng.choice(options)


class Design(Hashable, Protocol):
    """A point in a space: one of our architectures, or whatever a user's own space draws."""

    @property
    def name(self) -> str: ...

    @property
    def traits(self) -> Mapping[str, Hashable]: ...


class Domain[T: Design](Protocol):
    def seeds(self) -> list[T]:
        """A seed architecture for each family, the likeliest first."""

    def openings(self, architecture: T, stage: str) -> list[T]:
        """The changes most worth trying when a stage begins, in order."""
        return []

    def mutate(self, architecture: T, stage: str, rng: random.Random) -> T: ...

    def decide(self, relative: T, stage: str, choose: Choose) -> T:
        """A stage's choices as a sequence of decisions. What the stage cannot change comes from `relative`."""

    def precedes(self, a: T, b: T) -> bool:
        """Whether `a` is shallower or narrower than `b` and otherwise the same."""
        return False
