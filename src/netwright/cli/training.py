"""The commands that train."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import netwright
from netwright.cli.options import (
    ARCH_HELP,
    Budget,
    ClassDepth,
    ClassNames,
    Data,
    Device,
    Exclusive,
    Flips,
    Format,
    GroupBy,
    LabelColumn,
    LabelFrame,
    Loss,
    Metric,
    Out,
    Pictures,
    Pretrained,
    Ray,
    RunPath,
    Seed,
    Size,
    Speckle,
    Suppression,
    Task,
    Threads,
    Tiles,
    TimingRuntime,
    Transform,
    Void,
    Workers,
)


def demo(
    budget: Budget = "2m",
    out: Out = None,
    device: Device = "auto",
    threads: Threads = None,
    workers: Workers = None,
    ray: Ray = None,
    runtime: TimingRuntime = None,
    seed: Seed = 0,
    pretrained: Pretrained = True,
) -> None:
    """Search for detectors on synthetic shop shelves."""
    _run(netwright.demo, locals())


def search(
    data: Data,
    budget: Budget = "5m",
    out: Out = None,
    max_latency: Annotated[str | None, Option(help="A hard limit for one image, such as 5ms.")] = None,
    space: Annotated[str, Option(help="auto, sm-nas, spinenet or auto-deeplab.")] = "auto",
    strategy: Annotated[str, Option(help="auto, evolution, surrogate, controller, random or differentiable.")] = "auto",
    trials: Annotated[
        int | None, Option(help="Try at most this many architectures. The budget is still spent.")
    ] = None,
    target: Annotated[Path | None, Option(help="A file from netwright profile: optimise for that machine.")] = None,
    int8: Annotated[bool, Option(help="Try int8 versions of the best models.")] = True,
    modular_weights: Annotated[
        str | None, Option(help="For sm-nas: inherit (the default), or scratch with GroupNorm as published.")
    ] = None,
    relaxation: Annotated[str | None, Option(help="For auto-deeplab: auto, exact as published, or sampled.")] = None,
    long_skips: Annotated[bool, Option("--long-skips", help="For auto-deeplab: add U-Net style skips.")] = False,
    stem: Annotated[str | None, Option(help="For spinenet: auto, paper, or a pretrained backbone.")] = None,
    format: Format = None,
    task: Task = None,
    label_frame: LabelFrame = None,
    group_by: GroupBy = None,
    class_names: ClassNames = None,
    void: Void = None,
    class_depth: ClassDepth = None,
    label_column: LabelColumn = None,
    metric: Metric = None,
    loss: Loss = None,
    exclusive: Exclusive = None,
    speckle: Speckle = False,
    transform: Transform = None,
    suppression: Suppression = "auto",
    tiles: Tiles = "auto",
    flips: Flips = "auto",
    pictures: Pictures = None,
    device: Device = "auto",
    threads: Threads = None,
    workers: Workers = None,
    ray: Ray = None,
    runtime: TimingRuntime = None,
    seed: Seed = 0,
    pretrained: Pretrained = True,
) -> None:
    """Search, train and export a front of models."""
    _run(netwright.search, locals())


def train(
    data: Data,
    arch: Annotated[str, Option(help=f"{ARCH_HELP} A model is fine-tuned.")],
    budget: Budget = "5m",
    out: Out = None,
    size: Size = None,
    format: Format = None,
    task: Task = None,
    label_frame: LabelFrame = None,
    group_by: GroupBy = None,
    class_names: ClassNames = None,
    void: Void = None,
    class_depth: ClassDepth = None,
    label_column: LabelColumn = None,
    metric: Metric = None,
    loss: Loss = None,
    exclusive: Exclusive = None,
    speckle: Speckle = False,
    transform: Transform = None,
    suppression: Suppression = "auto",
    tiles: Tiles = "auto",
    flips: Flips = "auto",
    pictures: Pictures = None,
    device: Device = "auto",
    threads: Threads = None,
    workers: Workers = None,
    ray: Ray = None,
    runtime: TimingRuntime = None,
    seed: Seed = 0,
    pretrained: Pretrained = True,
) -> None:
    """Train and export one architecture, or fine-tune a model."""
    _run(netwright.train, locals())


def resume(
    run: RunPath,
    budget: Annotated[str | None, Option(help="Time to add, such as 10m. A finished run then trains on.")] = None,
    data: Annotated[Path | None, Option(help="Where the data is now, if it has moved.")] = None,
    device: Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N. By default, as before.")] = None,
    threads: Threads = None,
    workers: Workers = None,
    ray: Ray = None,
) -> None:
    """Continue an interrupted run, or add time to a finished one."""
    _run(netwright.resume, locals())


def _run(call: Callable[..., netwright.Run], arguments: dict[str, Any]) -> None:
    """A command's options have the names of its API call's."""
    from netwright.cli.output import show_front
    from netwright.cli.progress import watching

    try:
        with watching() as watcher:
            run = call(**arguments, progress=watcher)
    except netwright.Interrupted as interruption:
        if interruption.run:
            show_front(interruption.run, arguments.get("data"))
        raise
    show_front(run, arguments.get("data"))
