"""What a user asks of a run. It is saved before anything else, so that `resume` can ask the same again."""

import os
from pathlib import Path
from typing import Any, Self, TypedDict

from netwright.api.inspection import DataOptions
from netwright.api.spaces import Request
from netwright.core.errors import InputError, choose, require_keywords, require_positive, require_seed
from netwright.core.files import Value
from netwright.deploy.profile import Profile
from netwright.engine.progress import Watcher
from netwright.runs.places import conceal, nearby, reveal
from netwright.runtime.model import TILES
from netwright.runtime.session import describe_runtime, require_support

_WITHIN = "<data>/"
SUPPRESSIONS = ("auto", "nms", "em-merger")
FLIPS = {
    "auto": None,
    "none": (False, False),
    "horizontal": (True, False),
    "vertical": (False, True),
    "both": (True, True),
}


class MachineOptions(TypedDict, total=False):
    device: str | None  # "auto", "cpu", "cuda" or "cuda:N"
    threads: int | None  # for training and for timing
    workers: int | None
    ray: str | None  # "local", or a cluster's address
    progress: Watcher | None


class RunOptions(DataOptions, MachineOptions, total=False):
    runtime: str | None  # that latency is measured in
    seed: int
    pretrained: bool
    flips: str  # a key of FLIPS
    metric: str | None  # one of the task's METRICS; the usual one if None
    suppression: str  # "auto", "nms" or "em-merger"
    tiles: str  # "auto", "on" or "off"
    pictures: bool | None  # whether the run keeps thumbnails; if None, unless they show identities


class Order(Value):
    data: str  # an absolute path
    beside: str  # the same, from a run nearby, for when both have moved
    budget: float
    request: Request
    options: dict[str, Any]  # `RunOptions`, but for the watcher and the cluster, which only the user may name
    limit_ms: float | None = None
    trials: int | None = None
    int8: bool = False
    target: Profile | None = None
    model: str | None = None  # the folder of one to fine-tune
    demo: bool = False

    @classmethod
    def of(cls, data: Path, run: Path, options: RunOptions, **fields: Any) -> Self:
        kept = saved_options(options, RunOptions)
        choose("--flips", options.get("flips", "auto"), FLIPS)
        choose("--tiles", options.get("tiles", "auto"), TILES)
        choose("--suppression", options.get("suppression", "auto"), SUPPRESSIONS)
        require_seed(options.get("seed", 0))
        if target := fields.get("target"):
            require_support(target.machine.runtime.split()[0].lower(), options.get("suppression"))
        if runtime := options.get("runtime"):
            if target:
                raise InputError("A --target has the runtime that it was profiled with. Leave out --runtime.")
            describe_runtime(runtime)
            require_support(runtime, options.get("suppression"))
        if (names := kept.get("class_names")) and os.path.isfile(names):  # noqa: PTH113 (long text is no error here)
            kept["class_names"] = str(Path(names).resolve())
        return cls(**_places(data, run), options=kept, **fields)

    def saved(self) -> Self:
        """As the run keeps it, without absolute paths."""
        options, home = self.options, _home(Path(self.data))
        if (names := options.get("class_names")) and Path(names).is_absolute():
            within = Path(names).is_relative_to(home)
            options = options | {
                "class_names": f"{_WITHIN}{Path(names).relative_to(home)}" if within else conceal(names)
            }
        return self.replace(data=conceal(self.data), model=self.model and conceal(self.model), options=options)

    def located(self, run: Path, given: Path | None) -> Self:
        """A saved one, with the place where its data is now."""
        before = Path(reveal(self.data))
        places = [before, *[Path(os.path.normpath(run.resolve() / self.beside))] * bool(self.beside)]
        data = given or next((each for each in places[self.demo :] if each.exists() or self.demo), None)
        if data is None:
            was = f"is no longer at {before}" if before.is_absolute() else "is not beside it"
            raise InputError(f"The run's data {was}. Give its place with --data.")
        options, old = self.options, before.parent if data.is_file() else before
        if names := options.get("class_names"):
            names = names.replace(f"{old}{os.sep}", _WITHIN, 1).replace(_WITHIN, f"{_home(data.resolve())}{os.sep}", 1)
            options = options | {"class_names": reveal(names)}
        return self.replace(**_places(data, run), model=self.model and reveal(self.model), options=options)


def _home(data: Path) -> Path:
    return data.parent if data.is_file() else data


def saved_options(options: MachineOptions, kind: Any) -> dict[str, Any]:
    """Checks the options of a call that takes those of `kind`, and gives the ones that an order keeps."""
    require_keywords(options, kind)
    require_positive("--threads", options.get("threads"))
    require_positive("--workers", options.get("workers"))
    return {name: value for name, value in options.items() if name not in ("progress", "ray")}


def _places(data: Path, run: Path) -> dict[str, Any]:
    return {"data": str(data.resolve()), "beside": nearby(data.resolve(), run.resolve())}
