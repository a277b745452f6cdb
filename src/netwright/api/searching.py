"""The calls that train: `search`, `train` and `demo`."""

import math
import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from typing import Unpack

import numpy as np

from netwright.api.inspection import DataOptions, read_data, resolve_architecture
from netwright.api.spaces import Request
from netwright.core.errors import InputError, choose, require_seed
from netwright.core.folders import unused
from netwright.core.units import parse_duration
from netwright.core.whole import WHOLE_TASKS
from netwright.data.dataset import Dataset
from netwright.data.identities import identities
from netwright.data.synthetic import write_shelves
from netwright.engine.clock import Clock
from netwright.engine.progress import Progress, Watcher
from netwright.runs.folder import Run, open_run, require_unused
from netwright.runtime.model import TILES
from netwright.runtime.session import default_threads, usable_cores
from netwright.tasks.classify import metrics as classify
from netwright.tasks.detect import metrics as detect
from netwright.tasks.embed import metrics as embed
from netwright.tasks.segment import metrics as segment

PathLike = str | os.PathLike[str]
METRICS = {"detect": detect.METRICS, "segment": segment.METRICS, "classify": classify.METRICS, "embed": embed.METRICS}
_FEW_IDENTITIES = 50  # among fewer, recall@1 is soon perfect and ranks nothing
SUPPRESSIONS = ("auto", "nms", "em-merger")
FLIPS = {
    "auto": None,
    "none": (False, False),
    "horizontal": (True, False),
    "vertical": (False, True),
    "both": (True, True),
}


class RunOptions(DataOptions, total=False):
    device: str  # "auto", "cpu", "cuda" or "cuda:N"
    threads: int | None  # for training and for timing
    seed: int
    pretrained: bool
    flips: str  # a key of FLIPS
    metric: str | None  # one of the task's METRICS; the usual one if None
    suppression: str  # "auto", "nms" or "em-merger"
    tiles: str  # "auto", "on" or "off"
    progress: Watcher | None


def search(
    data: PathLike,
    *,
    budget: str | float = "5m",
    out: PathLike | None = None,
    max_latency: str | float | None = None,
    space: str = "auto",
    strategy: str = "auto",
    trials: int | None = None,
    modular_weights: str | None = None,
    relaxation: str | None = None,
    long_skips: bool = False,
    stem: str | None = None,
    loss: str | None = None,
    exclusive: float | None = None,
    speckle: bool = False,
    transform: str | None = None,
    **options: Unpack[RunOptions],
) -> Run:
    """Search, train and export a front of models. A bare `budget` is in seconds, and a bare `max_latency` in ms."""
    clock = _clock(budget)
    request = Request(
        space, strategy, modular_weights, relaxation, long_skips, stem, loss, exclusive, speckle, transform
    )
    if trials is not None and trials < 1:
        raise InputError(f"--trials should be at least 1, not {trials}.")
    limit = math.inf if max_latency is None else parse_duration(max_latency, unit="ms", what="--max-latency")
    return _run(Path(data), _folder(out, Path(data).resolve().stem), clock, request, options, limit, trials)


def train(
    data: PathLike,
    *,
    arch: PathLike,
    budget: str | float = "5m",
    out: PathLike | None = None,
    size: str | tuple[int, int] | None = None,
    loss: str | None = None,
    exclusive: float | None = None,
    speckle: bool = False,
    transform: str | None = None,
    **options: Unpack[RunOptions],
) -> Run:
    """Train one architecture: a preset, an architecture JSON file, or that of a model folder or run."""
    clock = _clock(budget)
    with clock.spending("setup"):
        request = Request(
            loss=loss,
            exclusive=exclusive,
            speckle=speckle,
            transform=transform,
            architecture=resolve_architecture(arch),
            size=size,
        )
    return _run(Path(data), _folder(out, Path(data).resolve().stem), clock, request, options)


def demo(*, budget: str | float = "2m", out: PathLike | None = None, **options: Unpack[RunOptions]) -> Run:
    """Search on synthetic shop shelves. The images are saved in the run's `data` folder, to predict on afterwards."""
    clock, folder = _clock(budget), _folder(out, "demo")
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "synthetic-shelves")
        with clock.spending("reading"):
            write_shelves(data, {"train": 200, "val": 40, "test": 40})
        run = _run(data, folder, clock, Request(), options)
        shutil.move(data, folder / "data")
    return run


def _clock(budget: str | float) -> Clock:
    return Clock(parse_duration(budget, unit="s", what="--budget"))


def _folder(out: PathLike | None, name: str) -> Path:
    """Without `out`: the first of runs/NAME, runs/NAME-2, ... that does not exist."""
    if out is None:
        return unused(Path("runs", name))
    require_unused(Path(out))
    return Path(out)


def _run(
    data: Path,
    out: Path,
    clock: Clock,
    request: Request,
    options: RunOptions,
    limit: float = math.inf,
    trials: int | None = None,
) -> Run:
    if unknown := options.keys() - RunOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    flips = FLIPS[choose("--flips", options.get("flips", "auto"), FLIPS)]
    tiles = TILES[choose("--tiles", options.get("tiles", "auto"), TILES)]
    suppression = choose("--suppression", options.get("suppression", "auto"), SUPPRESSIONS)
    threads, seed, watcher = options.get("threads"), options.get("seed", 0), options.get("progress") or (lambda _: None)
    if threads is not None and threads < 1:
        raise InputError(f"--threads should be at least 1, not {threads}.")
    require_seed(seed)
    with clock.spending("reading"):
        dataset = read_data(data, options | {"task": options.get("task") or request.task})
        _require_trainable(dataset)
    request.require(dataset)
    if request.is_speckle(dataset):
        if flips and any(flips):
            raise InputError(
                "Speckle cannot be flipped, since that changes what it says of the object. Leave out --flips."
            )
        flips = FLIPS["none"]
    few = dataset.task == "embed" and len(identities(dataset.split("val"))) < _FEW_IDENTITIES
    metric = choose("--metric", options.get("metric") or METRICS[dataset.task][few], METRICS[dataset.task])
    if tiles and dataset.task in WHOLE_TASKS:
        raise InputError(f"--tiles is for detection and segmentation, but the data's task is {dataset.task}.")
    if suppression != "auto" and dataset.task != "detect":
        raise InputError(f"--suppression is for detection, but the data's task is {dataset.task}.")
    for line in _account(dataset):
        watcher(Progress(clock.elapsed, clock.budget, "setup", message=line))
    with clock.spending("setup"):  # torch takes seconds to import, so faults in the input are reported before it
        import torch

        from netwright.data.augment import Flips
        from netwright.engine import assembly
        from netwright.engine.limit import Limit
        from netwright.training.machine import pick_device

    settings = assembly.Settings(
        out=out,
        make_space=lambda statistics, capacity: request.make(dataset, statistics, capacity, tiles),
        differentiable=request.differentiable,
        metric=metric,
        suppression=suppression,
        make_strategy=request.make_strategy,
        limit=Limit(limit),
        trials=trials,
        flips=flips and Flips(*flips),
        device=pick_device(options.get("device", "auto")),
        threads=min(threads or torch.get_num_threads(), usable_cores()),
        timing_threads=min(threads or default_threads(), usable_cores()),
        pretrained=options.get("pretrained", True),
        seed=seed,
    )
    assembly.run(dataset, settings, clock, watcher)
    return open_run(out)


def _require_trainable(dataset: Dataset) -> None:
    for split, use in (("train", "train on"), ("val", "validate on")):
        if not any(sample.objects for sample in dataset.splits.get(split, ())):
            found = ", ".join(f"{len(samples)} in {name}" for name, samples in dataset.splits.items())
            raise InputError(f"{dataset.path} has no labelled image to {use}. Its distinct images are: {found}.")
    if dataset.task in WHOLE_TASKS and len(identities(dataset.split("train"))) < 2:
        raise InputError(f"{dataset.path} has training images of one class only, and at least two are needed.")
    if dataset.task == "embed" and not embed.can_be_scored(np.array([s.labels[0] for s in dataset.split("val")])):
        raise InputError(f"{dataset.path} needs two validation identities, and two images of one of them.")


def _account(dataset: Dataset) -> list[str]:
    """What was read, and the first note of each kind."""
    splits = ", ".join(f"{len(samples)} {name}" for name, samples in dataset.splits.items())
    counts, firsts = Counter(note.kind for note in dataset.notes), {note.kind: note for note in reversed(dataset.notes)}
    return [f"read {dataset.format} data: {splits} images; {len(dataset.classes)} class(es)"] + [
        f"{firsts[kind].file}: {firsts[kind].message}"
        + (f" (and {count - 1} more like it; see netwright inspect)" if count > 1 else "")
        for kind, count in counts.items()
    ]
