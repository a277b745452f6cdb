"""What `review` says of a label."""

from typing import NamedTuple


class Suspect(NamedTuple):
    score: float  # from 0 to 1; it ranks, and is no probability
    kind: str  # missing, class, loose or spurious
    label: str | None  # as it is
    suggestion: str | None  # as the model would have it
    box: list[float] | None = None
