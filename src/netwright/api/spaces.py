"""From the options that describe a search to its space. Spaces are imported only once the input has been checked."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from netwright.core.architecture import Architecture
from netwright.core.errors import InputError, choose
from netwright.data.statistics import Statistics
from netwright.spaces.presets import for_task
from netwright.strategies.base import Strategy
from netwright.strategies.choice import NAMES, make_strategy, suited

if TYPE_CHECKING:
    from netwright.spaces.base import Space

_TASKS = {"auto": None, "sm-nas": "detect", "spinenet": None, "auto-deeplab": "segment"}  # of each space
_STRATEGIES = (*NAMES, "differentiable")
_STEMS = {"auto": None, "paper": True, "pretrained": False}
_FEWEST_SHARED = 40  # trials from which scores on shared weights, which are noisy, are worth modelling
_RELAXATIONS = {"auto": None, "exact": True, "sampled": False}


@dataclass(frozen=True)
class Request:
    space: str = "auto"
    strategy: str = "auto"
    modular_weights: str | None = None
    relaxation: str | None = None
    long_skips: bool = False
    stem: str | None = None
    architecture: Architecture | None = None  # to train, in place of a search

    def __post_init__(self) -> None:
        choose("--space", self.space, _TASKS)
        choose("--strategy", self.strategy, _STRATEGIES)
        for option, given, space in (
            ("--modular-weights", self.modular_weights, "sm-nas"),
            ("--relaxation", self.relaxation, "auto-deeplab"),
            ("--long-skips", self.long_skips, "auto-deeplab"),
            ("--stem", self.stem, "spinenet"),
            ("--strategy differentiable", self.strategy == "differentiable", "auto-deeplab"),
        ):
            if given and self.space != space:
                raise InputError(f"{option} belongs to --space {space}.")
        choose("--modular-weights", self.modular_weights or "inherit", ("inherit", "scratch"))
        choose("--relaxation", self.relaxation or "auto", _RELAXATIONS)
        choose("--stem", self.stem or "auto", _STEMS)

    @property
    def task(self) -> str | None:
        """The one that data with several kinds of label should be read for."""
        if self.architecture:
            return "segment" if self.architecture.task == "segment" else None
        return _TASKS[self.space]

    @property
    def differentiable(self) -> bool:
        return self.space == "auto-deeplab" and self.strategy in ("auto", "differentiable")

    def require(self, task: str) -> None:
        if self.architecture:
            for_task(self.architecture, task)
        elif _TASKS[self.space] not in (None, task):
            raise InputError(f"--space {self.space} is for the task {_TASKS[self.space]}, but the data's is {task}.")

    def make(self, task: str, statistics: Statistics, capacity: float, tiles: bool | None) -> "Space":
        from netwright.spaces.auto import AutoSpace
        from netwright.spaces.auto_deeplab import AutoDeepLabSpace
        from netwright.spaces.auto_segment import AutoSegmentSpace
        from netwright.spaces.fixed import FixedSpace
        from netwright.spaces.sm_nas import SmNasSpace
        from netwright.spaces.spinenet import SpineNetSpace

        if self.architecture:
            return FixedSpace(for_task(self.architecture, task), statistics, tiles=tiles)
        if self.space == "sm-nas":
            return SmNasSpace(statistics, capacity, scratch=self.modular_weights == "scratch", tiles=tiles)
        if self.space == "auto-deeplab":
            exact = _RELAXATIONS[self.relaxation or "auto"]
            return AutoDeepLabSpace(statistics, capacity, tiles=tiles, skips=self.long_skips, exact=exact)
        auto = (AutoSegmentSpace if task == "segment" else AutoSpace)(statistics, capacity, tiles=tiles)
        return (
            SpineNetSpace(auto, capacity, paper_stem=_STEMS[self.stem or "auto"]) if self.space == "spinenet" else auto
        )

    def make_strategy(self, space: "Space", trials: float, seed: int) -> Strategy[Architecture]:
        """SM-NAS keeps its own evolution at any budget, and SpineNet its controller at large ones."""
        usual = {"auto": suited(trials, fewest=_FEWEST_SHARED), "spinenet": suited(trials, many="controller")}
        return make_strategy(
            usual.get(self.space, "evolution") if self.strategy == "auto" else self.strategy, space, seed
        )
