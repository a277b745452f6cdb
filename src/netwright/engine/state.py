"""How far a run has come. With the trials and the checkpoint, it is all that resuming needs. Times are the budget's."""

from pydantic import BaseModel

from netwright.core.architecture import Architecture
from netwright.runtime.card import Latency


class StageState(BaseModel):
    """Of one stage of separate trials."""

    most_tried: float
    seconds: float  # for one trial
    steps: int
    randoms: int  # trials still to be drawn at random
    earlier: list[int]  # the trials that came from the stage before, best first
    started: int = 0  # of the proposals that those give
    training: list[int] = []
    trained: list[int] = []


class SearchState(BaseModel):
    budget: float
    seconds: dict[str, float] = {}  # spent so far, by activity
    stage: str = "setup"
    round: int = 0
    start: float  # of the schedule
    own_start: float | None = None  # of the finalists' schedule, where they have their own
    final: bool = False  # whether the search is over, and the finalists train
    finished: bool = False
    finalists: list[int] = []
    leader: int | None = None  # the incumbent
    flips: tuple[bool, bool] | None  # None until they have been measured
    barred: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())  # for each flip, the classes that it is not used on
    next_flip_test: float | None = None  # a share of the schedule, while flips are still in doubt
    machine: Latency  # where latencies are measured, with the time of the first model there
    slowdown: float = 1.0  # of that machine, beside the one on which the run began
    timing_seconds: float = 0.3  # for one candidate
    scoring_seconds: float = 0.3
    teacher_timing_seconds: float = 0.0
    objections: int = 0  # by the partial order
    rounds: list[tuple[str, float]] | None = None  # on shared weights: each one's stage, and where it ends
    stages_done: int = 0  # of separate trials
    quota: StageState | None = None
    origins: dict[int, int] = {}  # the trial of the stage before, from whose weights each starts
    decoded: list[tuple[float, Architecture]] | None = None  # from a supernet, with their latency prices
