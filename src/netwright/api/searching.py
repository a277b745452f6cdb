"""The calls that train: `search`, `train`, `demo` and `resume`."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Unpack

from netwright.api.inspection import delivered_model, resolve_architecture
from netwright.api.launch import launch
from netwright.core.errors import InputError, require_keywords, require_positive
from netwright.core.folders import unused
from netwright.core.options import (
    DEFAULTS,
    Data,
    MachineOptions,
    PathLike,
    RunOptions,
    SearchOptions,
    TrainOptions,
    data_paths,
)
from netwright.core.units import parse_duration
from netwright.engine.budget import UNLIMITED, Budget, Clock
from netwright.engine.progress import Progress
from netwright.engine.request import RunRequest, saved_options
from netwright.engine.state import SearchState
from netwright.report.page import write_report
from netwright.runs.folder import DEMO_DATA, Run, install_front, open_run
from netwright.runs.locking import reopened, started
from netwright.runs.store import Store

clock: Clock = time.monotonic


def search(data: Data, **options: Unpack[SearchOptions]) -> Run:
    """Search, train and export a front of models. A bare `budget` is in seconds, and a bare `max_latency` in ms."""
    require_keywords(options, SearchOptions)
    with _new_run(data_paths(data), options) as (request, store, budget):
        launch(request, data_paths(data), store, budget, options)
    return open_run(store.folder)


def train(
    data: Data,
    *,
    arch: PathLike,
    size: str | tuple[int, int] | None = None,
    epochs: int | None = None,
    **options: Unpack[TrainOptions],
) -> Run:
    """Train one architecture, from a preset or an architecture JSON file, or fine-tune a model folder or run.
    `epochs` takes the place of a budget."""
    require_keywords(options, TrainOptions)
    require_positive("--epochs", epochs)
    if epochs and (
        other := next((name for name in ("budget", "workers", "ray", "unlabelled") if options.get(name)), None)
    ):
        raise InputError(f"--epochs cannot be given with --{other}, which makes training depend on the clock.")
    fixed = {**options, "architecture": resolve_architecture(arch), "size": size, "int8": False}
    fixed |= {"budget": UNLIMITED, "workers": 1} if epochs else {}
    model = delivered_model(arch) if options.get("pretrained", True) else None
    with _new_run(data_paths(data), fixed, model=model and str(model.resolve()), epochs=epochs) as (
        request,
        store,
        budget,
    ):
        launch(request, data_paths(data), store, budget, options)
    return open_run(store.folder)


def demo(**options: Unpack[RunOptions]) -> Run:
    """Search on synthetic shop shelves. The images are saved in the run's `data` folder, to predict on afterwards."""
    require_keywords(options, RunOptions)
    folder = Path(options.get("out") or unused(Path("runs/demo")))
    data = [folder / DEMO_DATA]
    with _new_run(data, {"budget": "2m", **options, "out": folder}, demo=True) as (request, store, budget):
        launch(request, data, store, budget, options)
    return open_run(folder)


def resume(
    run: PathLike, *, budget: str | float | None = None, data: Data | None = None, **options: Unpack[MachineOptions]
) -> Run:
    """Continue an interrupted run. `budget` adds time, to a finished one too. `data` says where the data has moved."""
    require_keywords(options, MachineOptions)
    given = {name: value for name, value in saved_options(options).items() if value}
    total, folder = Budget(0, clock) if budget is None else _budget(budget), Path(run)
    with reopened(folder) as store:
        request, state = store.value("request", RunRequest), store.value("position", SearchState)
        if request is None:
            raise InputError(f"{folder} has no checkpoint. To train its model on: netwright train DATA --arch {folder}")
        if request.epochs and (budget is not None or options.get("workers") or options.get("ray")):
            raise InputError(
                f"{folder} trains for {request.epochs} epochs, in one process. "
                f"To train its model on: netwright train DATA --arch {folder}"
            )
        install_front(store)
        if state and state.finished and budget is None:
            if on_progress := options.get("progress"):
                on_progress(Progress(0, 0, "export", message="the run has finished; --budget would add time to it"))
            write_report(folder)
            return open_run(folder)
        if state:
            total.carry_over(state.seconds)
        spent = sum(state.seconds.values()) if state and budget is not None else 0
        total.seconds += max(state.budget if state else request.budget, spent)
        request = request.located(folder, data_paths(data or ()))
        launch(
            request.replace(options=request.options | given), data_paths(data or request.paths), store, total, options
        )
    return open_run(folder)


def _budget(duration: str | float) -> Budget:
    return Budget(parse_duration(duration, unit="s", what="--budget"), clock)


@contextmanager
def _new_run(
    data: list[Path], options: Mapping[str, Any], **fields: object
) -> Iterator[tuple[RunRequest, Store, Budget]]:
    """Without `out`, its folder is the first of runs/NAME, runs/NAME-2, ... that does not exist."""
    budget = _budget(DEFAULTS["budget"] if options.get("budget") is None else options["budget"])
    if not data:
        raise InputError("Give at least one folder or file as the data.")
    folder = Path(options.get("out") or unused(Path("runs", data[0].resolve().stem)))
    request = RunRequest.of(data, folder, options, budget=budget.seconds, **fields)
    with started(folder, request=request.saved()) as store:
        yield request, store, budget
