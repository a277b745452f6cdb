"""The commands that train."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import netwright
from netwright.cli.options import ARCH_HELP, Data, RunPath, Size, taking
from netwright.core.options import MAIN, MachineOptions, RunOptions, SearchOptions, TrainOptions


@taking(RunOptions, budget="2m")
def demo(**options: Any) -> None:
    """Search for detectors on synthetic shop shelves."""
    _run(netwright.demo, **options)


@taking(SearchOptions)
def search(data: Data, **options: Any) -> None:
    """Search, train and export a front of models."""
    _run(netwright.search, data=data, **options)


@taking(TrainOptions, budget=None)
def train(
    data: Data,
    arch: Annotated[str, Option(help=f"{ARCH_HELP} A model is fine-tuned.", rich_help_panel=MAIN)],
    size: Size = None,
    epochs: Annotated[
        int | None, Option(help="In place of --budget, which is otherwise 5m.", rich_help_panel=MAIN)
    ] = None,
    **options: Any,
) -> None:
    """Train and export one architecture, or fine-tune a model."""
    _run(netwright.train, data=data, arch=arch, size=size, epochs=epochs, **options)


@taking(MachineOptions)
def resume(
    run: RunPath,
    budget: Annotated[str | None, Option(help="Time to add, such as 10m. A finished run then trains on.")] = None,
    data: Annotated[
        list[Path] | None, Option(help="Where the data is now, if it has moved; once for each part.")
    ] = None,
    **options: Any,
) -> None:
    """Continue an interrupted run, or add time to a finished one."""
    _run(netwright.resume, run=run, budget=budget, data=data, **options)


def _run(call: Callable[..., netwright.Run], **arguments: Any) -> None:
    from netwright.cli.output import show_front
    from netwright.cli.progress import watching

    try:
        with watching() as on_progress:
            run = call(**arguments, progress=on_progress)
    except netwright.Interrupted as interruption:
        if interruption.run:
            show_front(interruption.run, arguments.get("data"))
        raise
    show_front(run, arguments.get("data"))
