"""What a user asks of a run. It is saved before anything else, so that `resume` can ask the same again."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from netwright.core.errors import InputError, choose, first_problem, require_positive, require_seed
from netwright.core.files import Value
from netwright.core.foundation import NAME
from netwright.core.options import DEFAULTS
from netwright.core.recipe import Recipe
from netwright.core.units import parse_duration
from netwright.data.dataset import Dataset
from netwright.data.identities import identities
from netwright.data.readers.documents import read_yaml
from netwright.deploy.profile import Profile
from netwright.engine.policy import SearchPolicy
from netwright.runs.places import conceal, nearby, reveal
from netwright.runtime.model import TILES
from netwright.runtime.session import describe_runtime, require_support
from netwright.spaces.registry import SpaceOptions

_FLIPS = {
    "auto": None,
    "none": (False, False),
    "horizontal": (True, False),
    "vertical": (False, True),
    "both": (True, True),
}
_FEW_IDENTITIES = 50  # among fewer, recall@1 is soon perfect and ranks nothing
_UNSAVED = ("progress", "ray", "tensorboard", "mlflow", "budget", "out")
_WITHIN = "<data>/"


class RunRequest(Value):
    data: str  # an absolute path
    beside: str  # the same, from a run nearby, for when both have moved
    budget: float
    request: SpaceOptions
    options: dict[str, Any]  # the rest of `core.options`, but for those that are never saved
    limit_ms: float | None = None
    trials: int | None = None
    int8: bool = False
    target: Profile | None = None
    model: str | None = None  # the folder of one to fine-tune
    epochs: int | None = None  # in place of a budget
    demo: bool = False
    more: tuple[tuple[str, str], ...] = ()  # `data` and `beside` of each further source

    @classmethod
    def of(cls, data: Sequence[Path], run: Path, given: Mapping[str, Any], **own: Any) -> Self:
        """Checks whatever can be checked without the data."""
        options = saved_options(given)
        space = SpaceOptions(
            **{each.name: options.pop(each.name) for each in fields(SpaceOptions) if each.name in options}
        )
        limit, trials, profile, int8 = (
            options.pop(name, DEFAULTS[name]) for name in ("max_latency", "trials", "target", "int8")
        )
        target = Profile.read(Path(profile)) if profile else None
        for name, choices in (("flips", _FLIPS), ("tiles", TILES), ("suppression", ("auto", "nms", "em-merger"))):
            choose(f"--{name}", options.get(name, "auto"), choices)
        require_positive("--trials", trials)
        require_seed(options.get("seed", 0))
        if target and options.get("runtime"):
            raise InputError("A --target has the runtime that it was profiled with. Leave out --runtime.")
        for name, kind in (("recipe", Recipe), ("policy", SearchPolicy)):
            options[name] = _overrides(f"--{name}", options.get(name) or {}, kind)
        if (names := options.get("class_names")) and os.path.isfile(names):  # noqa: PTH113 (long text is no error here)
            options["class_names"] = str(Path(names).resolve())
        if folder := options.get("unlabelled"):
            options["unlabelled"] = str(Path(folder).resolve())
        request = cls(
            **_places(data, run),
            request=space,
            options=options,
            limit_ms=None if limit is None else parse_duration(limit, unit="ms", what="--max-latency"),
            trials=trials,
            int8=int8,
            target=target,
            **own,
        )
        request._require_teachable()
        require_support(request.timed_in, options.get("suppression"))
        describe_runtime(request["runtime"] or "onnxruntime")
        return request

    def __getitem__(self, option: str) -> Any:
        return self.options.get(option, DEFAULTS[option])

    def _require_teachable(self) -> None:
        if self["teacher"] == "none" and self["unlabelled"]:
            raise InputError("--unlabelled needs a model to label its images, which --teacher none rules out.")
        if not self.named_teacher:
            return
        if not re.match(NAME, self.named_teacher):
            raise InputError(
                f"--teacher should be auto, none, dinov2 or the name of a timm model, not {self.named_teacher}."
            )
        if not self["pretrained"] or self.request.space != "auto":
            raise InputError("A named --teacher needs pretrained weights, and the space auto.")
        if (own := self.request.architecture) and own.foundation:
            raise InputError("An architecture that holds a foundation model takes no other as its --teacher.")

    @property
    def paths(self) -> list[str]:
        return [self.data, *(path for path, _ in self.more)]

    @property
    def named_teacher(self) -> str | None:
        return None if self["teacher"] in ("auto", "none") else str(self["teacher"])

    @property
    def searches(self) -> bool:
        """Or else it trains one architecture."""
        return self.request.architecture is None

    @property
    def tiles(self) -> bool | None:
        return TILES[self["tiles"]]

    @property
    def most_ms(self) -> float:
        return self.limit_ms or math.inf

    @property
    def timed_in(self) -> str:
        """The runtime whose latency counts."""
        return self.target.machine.runtime.split()[0].lower() if self.target else self["runtime"] or "onnxruntime"

    def require(self, dataset: Dataset) -> None:
        """Refuse options that do not suit the data."""
        self.request.require(dataset)
        dataset.spec.require(
            tiles=self.tiles,
            suppression=self["suppression"] != "auto",
            unlabelled=self["unlabelled"],
            teacher=self.named_teacher,
        )
        if self.request.is_speckle(dataset) and (self.named_teacher or self["unlabelled"]):
            raise InputError("Speckle frames take neither a --teacher nor --unlabelled images.")
        self.flips(dataset)
        self.metric(dataset)

    def flips(self, dataset: Dataset) -> tuple[bool, bool] | None:
        """None: find out which are safe."""
        if not self.request.is_speckle(dataset):
            return _FLIPS[self["flips"]]
        if self["flips"] not in ("auto", "none"):
            raise InputError(
                "Speckle cannot be flipped, since that changes what it says of the object. Leave out --flips."
            )
        return _FLIPS["none"]

    def keeps_pictures(self, dataset: Dataset) -> bool:
        return not dataset.spec.open_set if self["pictures"] is None else self["pictures"]

    def metric(self, dataset: Dataset) -> str:
        metrics = list(dataset.spec.metrics)
        few = dataset.spec.open_set and len(identities(dataset.split("val"))) < _FEW_IDENTITIES
        return choose("--metric", self["metric"] or metrics[-1 if few else 0], metrics)

    def saved(self) -> Self:
        """As the run keeps it, without absolute paths."""
        options, home = self.options, _home(Path(self.data))
        if (names := options.get("class_names")) and Path(names).is_absolute():
            within = Path(names).is_relative_to(home)
            options = options | {
                "class_names": f"{_WITHIN}{Path(names).relative_to(home)}" if within else conceal(names)
            }
        options = options | ({"unlabelled": conceal(self["unlabelled"])} if self["unlabelled"] else {})
        more = tuple((conceal(path), beside) for path, beside in self.more)
        return self.replace(
            data=conceal(self.data), more=more, model=self.model and conceal(self.model), options=options
        )

    def located(self, run: Path, given: Sequence[Path]) -> Self:
        """A saved one, with the places where its data is now."""
        found = given or [self._place(run, *each) for each in ((self.data, self.beside), *self.more)]
        before, data = Path(reveal(self.data)), found[0]
        options, old = self.options, before.parent if data.is_file() else before
        if names := options.get("class_names"):
            names = names.replace(f"{old}{os.sep}", _WITHIN, 1).replace(_WITHIN, f"{_home(data.resolve())}{os.sep}", 1)
            options = options | {"class_names": reveal(names)}
        options = options | ({"unlabelled": reveal(self["unlabelled"])} if self["unlabelled"] else {})
        return self.replace(**_places(found, run), model=self.model and reveal(self.model), options=options)

    def _place(self, run: Path, saved: str, beside: str) -> Path:
        before = Path(reveal(saved))
        places = [before, *[Path(os.path.normpath(run.resolve() / beside))] * bool(beside)]
        if found := next((each for each in places[self.demo :] if each.exists() or self.demo), None):
            return found
        was = f"is no longer at {before}" if before.is_absolute() else "is not beside it"
        raise InputError(f"The run's data {was}. Give its place with --data.")


def _home(data: Path) -> Path:
    return data.parent if data.is_file() else data


def saved_options(options: Mapping[str, Any]) -> dict[str, Any]:
    require_positive("--threads", options.get("threads"))
    require_positive("--workers", options.get("workers"))
    return {name: value for name, value in options.items() if name not in _UNSAVED}


def _overrides(option: str, given: Any, kind: type[Value]) -> dict[str, Any]:
    """The fields that a mapping or a YAML file sets."""
    try:
        value = kind.model_validate((read_yaml(Path(given)) or {}) if isinstance(given, str | os.PathLike) else given)
    except ValidationError as error:
        raise InputError(f"{option}: {first_problem(error)}. Its fields are: {', '.join(kind.model_fields)}.") from None
    return value.model_dump(mode="json", exclude_unset=True)


def _places(data: Sequence[Path], run: Path) -> dict[str, Any]:
    (first, beside), *more = ((str(each.resolve()), nearby(each.resolve(), run.resolve())) for each in data)
    return {"data": first, "beside": beside, "more": tuple(more)}
