"""The spaces by name, and the options that choose and shape one."""

from dataclasses import dataclass
from typing import cast

from netwright.core.architecture import MAX_SIDE, MIN_SIDE, Architecture
from netwright.core.errors import InputError, choose
from netwright.core.image_level import LOSSES, EmbedHead, Loss
from netwright.core.speckle import TRANSFORMS, TransformKind
from netwright.core.task_spec import TASKS
from netwright.core.units import parse_size
from netwright.data.dataset import Dataset
from netwright.data.frames import Frames
from netwright.data.statistics import Statistics
from netwright.spaces.auto import AutoSpace
from netwright.spaces.auto_deeplab import AutoDeepLabSpace
from netwright.spaces.auto_image_level import AutoImageLevelSpace
from netwright.spaces.auto_segment import AutoSegmentSpace
from netwright.spaces.auto_speckle import AutoSpeckleSpace
from netwright.spaces.base import Space
from netwright.spaces.fixed import FixedSpace
from netwright.spaces.presets import adapted, for_task
from netwright.spaces.sizing import UNBOUNDED, Bound
from netwright.spaces.sm_nas import SmNasSpace
from netwright.spaces.spinenet import SpineNetSpace
from netwright.strategies.base import Strategy
from netwright.strategies.choice import NAMES, make_strategy, suited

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
class SpaceOptions:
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
    size: str | tuple[int, int] | None = None  # in place of that architecture's; in a search, the most
    fixed_size: bool = False

    def __post_init__(self) -> None:
        choose("--space", self.space, SPACES)
        choose("--strategy", self.strategy, _STRATEGIES)
        for option, given, space in (
            ("--modular-weights", self.modular_weights, "sm-nas"),
            ("--relaxation", self.relaxation, "auto-deeplab"),
            ("--long-skips", self.long_skips, "auto-deeplab"),
            ("--size", self.size and not self.architecture, "auto"),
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
        if self.fixed_size and not self.size:
            raise InputError("--fixed-size needs a --size.")
        if not MIN_SIDE <= min(self.bound.size) <= max(self.bound.size) <= MAX_SIDE:
            raise InputError(f"In a search, the sides of --size should be from {MIN_SIDE} to {MAX_SIDE}.")
        if not 0 <= (self.exclusive or 0) <= 1000:
            raise InputError(f"--exclusive should be a weight from 0 to 1000, not {self.exclusive}.")

    @property
    def task(self) -> str | None:
        """The one that the data should be read for, where that is not the default of its format."""
        if self.architecture:
            spec = self.architecture.spec
            return spec.name if spec.labels == "masks" or spec.open_set or spec.shapes else None
        served = self._served
        return served[0] if len({TASKS[each].labels for each in served}) == 1 else None

    @property
    def bound(self) -> Bound:
        return Bound(parse_size(self.size), self.fixed_size) if self.size and not self.architecture else UNBOUNDED

    @property
    def _served(self) -> list[str]:
        return [spec.name for spec in TASKS.values() if self.space in spec.spaces]

    @property
    def differentiable(self) -> bool:
        return self.space == "auto-deeplab" and self.strategy in ("auto", "differentiable")

    def is_speckle(self, dataset: Dataset) -> bool:
        return bool(
            self.speckle or self.transform or dataset.geometry or (self.architecture and self.architecture.transform)
        )

    def require(self, dataset: Dataset) -> None:
        dataset.spec.require(speckle=self.is_speckle(dataset), loss=self.loss, exclusive=self.exclusive is not None)
        if self.bound != UNBOUNDED and self.is_speckle(dataset):
            raise InputError("In a search on speckle frames, their grain decides the size. Leave out --size.")
        if self.architecture:
            self._fixed(self.architecture, dataset)
        elif dataset.task not in self._served:
            served = " or ".join(self._served)
            raise InputError(f"--space {self.space} is for the task {served}, but the data's is {dataset.task}.")

    def make_space(self, dataset: Dataset, statistics: Statistics, step_budget: float, tiles: bool | None) -> Space:
        if self.architecture is None:
            return SPACES[self.space](self, dataset, statistics, step_budget, tiles)
        from netwright.nets.network import require_buildable

        require_buildable(architecture := self._fixed(self.architecture, dataset), len(dataset.classes))
        return FixedSpace(architecture, statistics, tiles=tiles)

    def auto_space(self, dataset: Dataset, statistics: Statistics, step_budget: float, tiles: bool | None) -> Space:
        return _auto(self, dataset, statistics, step_budget, tiles)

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
        architecture = for_task(architecture, **dataset.task_fields)
        frames = _frames(dataset) if self.is_speckle(dataset) else None
        if frames and (self.transform or not architecture.transform):
            architecture = architecture.replace(**frames.fields(self._transforms(dataset)[0]))
        architecture = adapted(architecture, dataset.task, self.size)
        if frames and max(architecture.size) > frames.side:
            raise InputError(f"Speckle frames are never enlarged, so --size can be {frames.side} at most.")
        if not isinstance(architecture.head, EmbedHead):
            return architecture
        loss, exclusive = self._objective(architecture.head.loss, architecture.head.exclusive)
        margin = architecture.head.margin if loss == architecture.head.loss else None
        return architecture.replace(head=architecture.head.replace(loss=loss, exclusive=exclusive, margin=margin))


def _frames(dataset: Dataset) -> Frames:
    return Frames.of(dataset.split("train") + dataset.split("val"), dataset.pixel_range)


def _auto(options: SpaceOptions, dataset: Dataset, statistics: Statistics, steps: float, tiles: bool | None) -> Space:
    if dataset.spec.labels != "image":
        return (AutoSegmentSpace if dataset.spec.labels == "masks" else AutoSpace)(
            statistics, steps, tiles=tiles, bound=options.bound, **dataset.task_fields
        )
    objectives = list(
        dict.fromkeys(options._objective(*each) for each in _OBJECTIVES if "loss" in dataset.spec.options)
    )
    if options.is_speckle(dataset):
        return AutoSpeckleSpace(
            dataset.task, statistics, steps, objectives, _frames(dataset), options._transforms(dataset)
        )
    return AutoImageLevelSpace(dataset.task, statistics, steps, objectives, options.bound)


def _sm_nas(options: SpaceOptions, dataset: Dataset, statistics: Statistics, steps: float, tiles: bool | None) -> Space:
    return SmNasSpace(
        statistics, steps, scratch=options.modular_weights == "scratch", tiles=tiles, **dataset.task_fields
    )


def _spinenet(
    options: SpaceOptions, dataset: Dataset, statistics: Statistics, steps: float, tiles: bool | None
) -> Space:
    auto = cast(AutoSpace, _auto(options, dataset, statistics, steps, tiles))
    return SpineNetSpace(auto, steps, paper_stem=_STEMS[options.stem or "auto"])


def _auto_deeplab(
    options: SpaceOptions, dataset: Dataset, statistics: Statistics, steps: float, tiles: bool | None
) -> Space:
    exact = _RELAXATIONS[options.relaxation or "auto"]
    return AutoDeepLabSpace(statistics, steps, tiles=tiles, skips=options.long_skips, exact=exact)


SPACES = {"auto": _auto, "sm-nas": _sm_nas, "spinenet": _spinenet, "auto-deeplab": _auto_deeplab}
