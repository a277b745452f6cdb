"""From the options that describe a search to its space. Spaces are imported only once the input has been checked."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from netwright.api.inspection import adapted
from netwright.core.architecture import Architecture
from netwright.core.errors import InputError, choose
from netwright.core.speckle import TRANSFORMS, TransformKind
from netwright.core.whole import LOSSES, WHOLE_TASKS, Loss
from netwright.data.dataset import Dataset
from netwright.data.frames import Frames
from netwright.data.statistics import Statistics
from netwright.spaces.presets import for_task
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
    speckle: bool = False  # whether recorded images are speckle frames
    transform: str | None = None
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
        choose("--transform", self.transform or TRANSFORMS[0], TRANSFORMS)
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

    def is_speckle(self, dataset: Dataset) -> bool:
        return bool(
            self.speckle or self.transform or dataset.geometry or (self.architecture and self.architecture.transform)
        )

    def require(self, dataset: Dataset) -> None:
        task = dataset.task
        if self.is_speckle(dataset) and task not in WHOLE_TASKS:
            raise InputError(f"Speckle is for classifiers and embedders, but the data's task is {task}.")
        if (self.loss or self.exclusive is not None) and task != "embed":
            raise InputError(f"--loss and --exclusive are for embedders, but the data's task is {task}. See --task.")
        if self.architecture:
            self._fixed(self.architecture, dataset)
        elif task not in _TASKS[self.space]:
            served = " or ".join(_TASKS[self.space])
            raise InputError(f"--space {self.space} is for the task {served}, but the data's is {task}.")

    def make(self, dataset: Dataset, statistics: Statistics, capacity: float, tiles: bool | None) -> Space:
        from netwright.nets.network import require_buildable
        from netwright.spaces.auto import AutoSpace
        from netwright.spaces.auto_deeplab import AutoDeepLabSpace
        from netwright.spaces.auto_segment import AutoSegmentSpace
        from netwright.spaces.auto_speckle import AutoSpeckleSpace
        from netwright.spaces.auto_whole import AutoWholeSpace
        from netwright.spaces.fixed import FixedSpace
        from netwright.spaces.sm_nas import SmNasSpace
        from netwright.spaces.spinenet import SpineNetSpace

        task = dataset.task
        if self.architecture:
            architecture = self._fixed(self.architecture, dataset)
            require_buildable(architecture, len(dataset.classes))
            return FixedSpace(architecture, statistics, tiles=tiles)
        if task in WHOLE_TASKS:
            objectives = dict.fromkeys(self._objective(*each) for each in _OBJECTIVES if task == "embed")
            if self.is_speckle(dataset):
                return AutoSpeckleSpace(
                    statistics, capacity, list(objectives), _frames(dataset), self._transforms(dataset)
                )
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

    def make_strategy(self, space: Space, trials: float, seed: int) -> Strategy[Architecture]:
        """SM-NAS keeps its own evolution at any budget, and SpineNet its controller at large ones."""
        usual = {"auto": suited(trials, fewest=_FEWEST_SHARED), "spinenet": suited(trials, many="controller")}
        name = usual.get(self.space, "evolution") if self.strategy == "auto" else self.strategy
        return make_strategy(name, space, seed)

    def _objective(self, loss: Loss, exclusive: float) -> tuple[Loss, float]:
        return cast(Loss, self.loss or loss), exclusive if self.exclusive is None else self.exclusive

    def _transforms(self, dataset: Dataset) -> tuple[TransformKind, ...]:
        """The likeliest first. A simulated set says whether its wall changes."""
        if self.transform:
            return (cast(TransformKind, self.transform),)
        return TRANSFORMS if not dataset.geometry else TRANSFORMS[1:] if dataset.geometry.setup == 3 else TRANSFORMS[:1]

    def _fixed(self, architecture: Architecture, dataset: Dataset) -> Architecture:
        architecture = for_task(architecture, dataset.task)
        frames = _frames(dataset) if self.is_speckle(dataset) else None
        if frames and (self.transform or not architecture.transform):
            architecture = architecture.replace(**frames.fields(self._transforms(dataset)[0]))
        architecture = adapted(architecture, dataset.task, self.size)
        if frames and max(architecture.size) > frames.side:
            raise InputError(f"Speckle frames are never enlarged, so --size can be {frames.side} at most.")
        if architecture.head.kind != "embed":
            return architecture
        loss, exclusive = self._objective(architecture.head.loss, architecture.head.exclusive)
        margin = architecture.head.margin if loss == architecture.head.loss else None
        return architecture.replace(head=architecture.head.replace(loss=loss, exclusive=exclusive, margin=margin))


def _frames(dataset: Dataset) -> Frames:
    return Frames.of(dataset.split("train") + dataset.split("val"), dataset.pixel_range)
