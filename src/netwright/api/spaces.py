"""From the options that describe a search to its space. Spaces are imported only once the input has been checked."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from netwright.api.inspection import adapted
from netwright.core.architecture import Architecture
from netwright.core.errors import InputError, choose
from netwright.core.whole import LOSSES, WHOLE_TASKS, Loss
from netwright.data.statistics import Statistics
from netwright.strategies.base import Strategy
from netwright.strategies.choice import NAMES, make_strategy, suited

if TYPE_CHECKING:
    from netwright.spaces.base import Space

_TASKS = {  # that each space serves
    "auto": ("detect", "segment", *WHOLE_TASKS),
    "sm-nas": ("detect",),
    "spinenet": ("detect", "segment"),
    "auto-deeplab": ("segment",),
}
_STRATEGIES = (*NAMES, "differentiable")
_STEMS = {"auto": None, "paper": True, "pretrained": False}
_RELAXATIONS = {"auto": None, "exact": True, "sampled": False}
_FEWEST_SHARED = 40  # trials from which scores on shared weights, which are noisy, are worth modelling
# Losses with their weights of the exclusive regulariser, the likeliest first. A larger budget tries more of them.
_OBJECTIVES: tuple[tuple[Loss, float], ...] = (
    ("cosface", 0),
    ("arcface", 6),
    ("cosface", 6),
    ("arcface", 0),
    ("sphereface", 6),
    ("center", 2),
    ("angular", 6),
    ("softmax", 0),
)


@dataclass(frozen=True)
class Request:
    space: str = "auto"
    strategy: str = "auto"
    modular_weights: str | None = None
    relaxation: str | None = None
    long_skips: bool = False
    stem: str | None = None
    loss: str | None = None
    exclusive: float | None = None
    architecture: Architecture | None = None  # to train, in place of a search
    size: str | tuple[int, int] | None = None  # in place of that architecture's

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
        choose("--loss", self.loss or LOSSES[0], LOSSES)
        if not 0 <= (self.exclusive or 0) <= 1000:
            raise InputError(f"--exclusive should be a weight from 0 to 1000, not {self.exclusive}.")

    @property
    def task(self) -> str | None:
        """The one that data with several kinds of label should be read for."""
        if self.architecture:
            return self.architecture.task if self.architecture.task in ("segment", "embed") else None
        return _TASKS[self.space][0] if len(_TASKS[self.space]) == 1 else None

    @property
    def differentiable(self) -> bool:
        return self.space == "auto-deeplab" and self.strategy in ("auto", "differentiable")

    def require(self, task: str) -> None:
        if (self.loss or self.exclusive is not None) and task != "embed":
            raise InputError(f"--loss and --exclusive are for embedders, but the data's task is {task}. See --task.")
        if self.architecture:
            self._fixed(self.architecture, task)
        elif task not in _TASKS[self.space]:
            served = " or ".join(_TASKS[self.space])
            raise InputError(f"--space {self.space} is for the task {served}, but the data's is {task}.")

    def make(self, task: str, statistics: Statistics, capacity: float, tiles: bool | None) -> "Space":
        from netwright.spaces.auto import AutoSpace
        from netwright.spaces.auto_deeplab import AutoDeepLabSpace
        from netwright.spaces.auto_segment import AutoSegmentSpace
        from netwright.spaces.auto_whole import AutoWholeSpace
        from netwright.spaces.fixed import FixedSpace
        from netwright.spaces.sm_nas import SmNasSpace
        from netwright.spaces.spinenet import SpineNetSpace

        if self.architecture:
            return FixedSpace(self._fixed(self.architecture, task), statistics, tiles=tiles)
        if task in WHOLE_TASKS:
            objectives = dict.fromkeys(self._objective(*each) for each in _OBJECTIVES if task == "embed")
            return AutoWholeSpace(statistics, capacity, list(objectives))
        if self.space == "sm-nas":
            return SmNasSpace(statistics, capacity, scratch=self.modular_weights == "scratch", tiles=tiles)
        if self.space == "auto-deeplab":
            exact = _RELAXATIONS[self.relaxation or "auto"]
            return AutoDeepLabSpace(statistics, capacity, tiles=tiles, skips=self.long_skips, exact=exact)
        auto = (AutoSegmentSpace if task == "segment" else AutoSpace)(statistics, capacity, tiles=tiles)
        if self.space == "spinenet":
            return SpineNetSpace(auto, capacity, paper_stem=_STEMS[self.stem or "auto"])
        return auto

    def make_strategy(self, space: "Space", trials: float, seed: int) -> Strategy[Architecture]:
        """SM-NAS keeps its own evolution at any budget, and SpineNet its controller at large ones."""
        usual = {"auto": suited(trials, fewest=_FEWEST_SHARED), "spinenet": suited(trials, many="controller")}
        name = usual.get(self.space, "evolution") if self.strategy == "auto" else self.strategy
        return make_strategy(name, space, seed)

    def _objective(self, loss: Loss, exclusive: float) -> tuple[Loss, float]:
        return cast(Loss, self.loss or loss), exclusive if self.exclusive is None else self.exclusive

    def _fixed(self, architecture: Architecture, task: str) -> Architecture:
        architecture = adapted(architecture, task, self.size)
        if architecture.head.kind != "embed":
            return architecture
        loss, exclusive = self._objective(architecture.head.loss, architecture.head.exclusive)
        margin = architecture.head.margin if loss == architecture.head.loss else None
        return architecture.replace(head=architecture.head.replace(loss=loss, exclusive=exclusive, margin=margin))
