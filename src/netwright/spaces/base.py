"""What a search needs from a space."""

from typing import Literal, NamedTuple, Protocol, runtime_checkable

from netwright.core.architecture import MAX_SIDE, Architecture
from netwright.core.decisions import Domain

PAPER_STEP_BUDGET = 5e7  # small training steps, from which a published space has its full size
UNRESIZED = 4 * MAX_SIDE  # the `max_side` of a space for speckle frames, whose grains resizing would change


def paper_scale(step_budget: float) -> float:
    """1 for a budget that pays for a paper's search, and about a third for ten minutes on two cores."""
    return min(1.0, step_budget / PAPER_STEP_BUDGET) ** 0.125


class Space(Domain[Architecture], Protocol):
    stages: tuple[str, ...]  # coarse to fine; each has its own mutations
    max_side: int  # of any image, as any architecture sees it
    sources: list[str]  # the families whose pretrained weights it needs

    def shrink(self, architecture: Architecture, factor: float) -> Architecture | None:
        """A close relative with about `factor` times the cost, or None if nothing is cheaper."""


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
