"""The calls that train: `search`, `train`, `demo` and `resume`."""

import os
from pathlib import Path
from typing import Unpack

from netwright.api.conducting import conduct
from netwright.api.inspection import delivered_model, resolve_architecture
from netwright.api.orders import MachineOptions, Order, RunOptions, saved_options
from netwright.api.spaces import Request
from netwright.core.errors import InputError, require_positive
from netwright.core.folders import unused
from netwright.core.units import parse_duration
from netwright.deploy.profile import Profile
from netwright.engine.clock import Clock
from netwright.engine.position import Position
from netwright.engine.progress import Progress
from netwright.report.page import write_report
from netwright.runs.claiming import reopened, started
from netwright.runs.folder import DEMO_DATA, Run, open_run, unveil

PathLike = str | os.PathLike[str]


def search(
    data: PathLike,
    *,
    budget: str | float = "5m",
    out: PathLike | None = None,
    max_latency: str | float | None = None,
    space: str = "auto",
    strategy: str = "auto",
    trials: int | None = None,
    target: PathLike | None = None,
    int8: bool = True,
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
    require_positive("--trials", trials)
    return _start(
        Path(data),
        _folder(out, Path(data).resolve().stem),
        clock,
        options,
        request=request,
        limit_ms=None if max_latency is None else parse_duration(max_latency, unit="ms", what="--max-latency"),
        trials=trials,
        target=None if target is None else Profile.read(Path(target)),
        int8=int8,
    )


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
    """Train one architecture, from a preset or an architecture JSON file, or fine-tune a model folder or run."""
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
    model = delivered_model(arch) if options.get("pretrained", True) else None
    folder = _folder(out, Path(data).resolve().stem)
    return _start(Path(data), folder, clock, options, request=request, model=model and str(model.resolve()))


def demo(*, budget: str | float = "2m", out: PathLike | None = None, **options: Unpack[RunOptions]) -> Run:
    """Search on synthetic shop shelves. The images are saved in the run's `data` folder, to predict on afterwards."""
    clock, folder = _clock(budget), _folder(out, "demo")
    return _start(folder / DEMO_DATA, folder, clock, options, request=Request(), demo=True, int8=True)


def resume(
    run: PathLike, *, budget: str | float | None = None, data: PathLike | None = None, **options: Unpack[MachineOptions]
) -> Run:
    """Continue an interrupted run. `budget` adds time, to a finished one too. `data` says where the data has moved."""
    given = {name: value for name, value in saved_options(options, MachineOptions).items() if value}
    clock, folder = Clock(0) if budget is None else _clock(budget), Path(run)
    with reopened(folder) as store:
        order = store.value("request", Order)
        if order is None:
            raise InputError(f"{folder} has no checkpoint. To train its model on: netwright train DATA --arch {folder}")
        position = store.value("position", Position)
        unveil(store)
        if position and position.finished and budget is None:
            if watcher := options.get("progress"):
                watcher(Progress(0, 0, "export", message="the run has finished; --budget would add time to it"))
            write_report(folder)
            return open_run(folder)
        if position:
            clock.carry_over(position.seconds)
        spent = sum(position.seconds.values()) if position and budget is not None else 0
        clock.budget += max(position.budget if position else order.budget, spent)
        order = order.located(folder, None if data is None else Path(data))
        order = order.replace(options=order.options | given)
        conduct(order, Path(data or order.data), store, clock, options)
    return open_run(folder)


def _clock(budget: str | float) -> Clock:
    return Clock(parse_duration(budget, unit="s", what="--budget"))


def _folder(out: PathLike | None, name: str) -> Path:
    """Without `out`: the first of runs/NAME, runs/NAME-2, ... that does not exist."""
    return unused(Path("runs", name)) if out is None else Path(out)


def _start(data: Path, folder: Path, clock: Clock, options: RunOptions, **fields: object) -> Run:
    order = Order.of(data, folder, options, budget=clock.budget, **fields)
    with started(folder, request=order.saved()) as store:
        conduct(order, data, store, clock, options)
    return open_run(folder)
