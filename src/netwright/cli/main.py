"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import netwright
from netwright.cli import simulating
from netwright.cli.options import (
    Budget,
    ClassDepth,
    ClassNames,
    Data,
    Device,
    Exclusive,
    Flips,
    Format,
    GroupBy,
    Inputs,
    Json,
    LabelFrame,
    Loss,
    Metric,
    ModelPath,
    Out,
    Pretrained,
    Seed,
    Size,
    Speckle,
    Suppression,
    Task,
    Threads,
    Threshold,
    Tiles,
    Transform,
    Void,
)
from netwright.core.errors import InputError, NetwrightError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

_ARCH_HELP = "A preset, an architecture JSON file, a model folder or a run."


def _version(wanted: bool) -> None:
    if wanted:
        print(netwright.__version__)
        raise typer.Exit


@app.callback()
def _root(version: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False) -> None:
    """Labelled images and a time budget in; a front of trained, exported models out."""


@app.command()
def demo(
    budget: Budget = "2m",
    out: Out = None,
    device: Device = "auto",
    threads: Threads = None,
    seed: Seed = 0,
    pretrained: Pretrained = True,
) -> None:
    """Search for detectors on synthetic shop shelves."""
    _run(netwright.demo, locals())


@app.command()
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
    metric: Metric = None,
    loss: Loss = None,
    exclusive: Exclusive = None,
    speckle: Speckle = False,
    transform: Transform = None,
    suppression: Suppression = "auto",
    tiles: Tiles = "auto",
    flips: Flips = "auto",
    device: Device = "auto",
    threads: Threads = None,
    seed: Seed = 0,
    pretrained: Pretrained = True,
) -> None:
    """Search, train and export a front of models."""
    _run(netwright.search, locals())


@app.command()
def train(
    data: Data,
    arch: Annotated[str, Option(help=_ARCH_HELP)],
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
    metric: Metric = None,
    loss: Loss = None,
    exclusive: Exclusive = None,
    speckle: Speckle = False,
    transform: Transform = None,
    suppression: Suppression = "auto",
    tiles: Tiles = "auto",
    flips: Flips = "auto",
    device: Device = "auto",
    threads: Threads = None,
    seed: Seed = 0,
    pretrained: Pretrained = True,
) -> None:
    """Train and export one architecture."""
    _run(netwright.train, locals())


@app.command()
def predict(
    model: ModelPath,
    inputs: Inputs,
    out: Annotated[Path | None, Option(help="Save pictures, and a segmenter's masks, in this folder.")] = None,
    min_score: Annotated[float | None, Option(help="Instead of the threshold chosen on validation data.")] = None,
    heat_map: Annotated[bool, Option("--heat-map", help="Draw the mixture of Gaussians in place of boxes.")] = False,
    csv: Annotated[
        Path | None, Option(help="Save each image's counts of objects or pixels, or its label, in this file.")
    ] = None,
    coco: Annotated[Path | None, Option(help="Save the detections in this file, as COCO results.")] = None,
    image_ids: Annotated[
        Path | None, Option(help="A COCO file with the ids for --coco. By default, file stems.")
    ] = None,
    tiles: Tiles = "auto",
    as_json: Json = False,
) -> None:
    """Run a model on images."""
    from netwright.cli import predicting

    wanted = predicting.Wanted(as_json, out, heat_map, csv, coco, image_ids)
    predicting.predict(netwright.load(model, tiles=tiles), inputs, min_score, wanted)


@app.command()
def verify(
    model: ModelPath,
    a: Annotated[Path, Argument(metavar="A", help="An image.")],
    b: Annotated[Path, Argument(metavar="B", help="Another.")],
    threshold: Threshold = None,
    as_json: Json = False,
) -> None:
    """Say whether two images show one identity."""
    found = netwright.verify(model, a, b, threshold=threshold)
    words = (
        f"{'same' if found.same else 'different'} (similarity {found.similarity:.3f}, threshold {found.threshold:.3f})"
    )
    print(json.dumps(vars(found)) if as_json else words)


@app.command()
def identify(
    model: ModelPath,
    gallery: Annotated[Path, Argument(metavar="GALLERY", help="For each identity, a folder of images or one image.")],
    inputs: Inputs,
    threshold: Threshold = None,
    as_json: Json = False,
) -> None:
    """Say which of a gallery's identities each image shows, or "unknown"."""
    from netwright.cli import predicting

    predicting.identify(netwright.load(model), gallery, inputs, threshold, as_json)


@app.command("eval")
def evaluate(
    model: ModelPath,
    data: Data,
    split: Annotated[str | None, Option(help="train, val, test or all. By default test, or else val.")] = None,
    robustness: Annotated[
        bool, Option("--robustness", help="Also a classifier's accuracy under FGSM and BIM.")
    ] = False,
    epsilon: Annotated[int | None, Option(help="The attacks' strength in grey levels. By default 8.")] = None,
    format: Format = None,
    task: Task = None,
    label_frame: LabelFrame = None,
    group_by: GroupBy = None,
    class_names: ClassNames = None,
    void: Void = None,
    class_depth: ClassDepth = None,
    tiles: Tiles = "auto",
    as_json: Json = False,
) -> None:
    """Score a model on labelled images."""
    from netwright.cli.output import show_fields

    options = _data_options(locals())
    scores = netwright.evaluate(
        netwright.load(model, tiles=tiles), data, split=split, robustness=robustness, epsilon=epsilon, **options
    )
    _print(scores, as_json, show_fields)


@app.command()
def inspect(
    data: Data,
    format: Format = None,
    task: Task = None,
    label_frame: LabelFrame = None,
    group_by: GroupBy = None,
    class_names: ClassNames = None,
    void: Void = None,
    class_depth: ClassDepth = None,
    as_json: Json = False,
) -> None:
    """Say what was read, repaired and skipped, without training."""
    from netwright.cli.output import show_inspection

    _print(netwright.inspect(data, **_data_options(locals())), as_json, show_inspection)


@app.command()
def describe(
    arch: Annotated[str, Argument(metavar="ARCH", help=_ARCH_HELP)],
    classes: Annotated[int | None, Option(help="By default a model's own, or else 80.")] = None,
    size: Size = None,
    task: Task = None,
    as_json: Json = False,
) -> None:
    """Print an architecture with its parameters and multiply-adds."""
    from netwright.cli.output import show_fields

    _print(netwright.describe(arch, classes=classes, size=size, task=task), as_json, show_fields)


app.command()(simulating.speckle)
app.command()(simulating.poses)


def _data_options(arguments: dict[str, Any]) -> dict[str, Any]:
    return {
        name: arguments[name]
        for name in ("format", "task", "label_frame", "group_by", "class_names", "void", "class_depth")
    }


def _run(call: Callable[..., "netwright.Run"], arguments: dict[str, Any]) -> None:
    """A training command's options have the names of its API call's."""
    from netwright.cli.output import show_front
    from netwright.cli.progress import watching

    with watching() as watcher:
        run = call(**arguments, progress=watcher)
    if "data" in arguments:
        show_front(run, arguments["data"])
    else:
        show_front(run, run.path / "data", run.path / "data" / "test")


def _print(result: dict[str, Any], as_json: bool, show: Callable[[dict[str, Any]], None]) -> None:
    if as_json:
        print(json.dumps(result))
    else:
        show(result)


def main() -> None:
    """Typer itself exits with 2 on a wrong option and with 130 on Ctrl-C."""
    try:
        app(prog_name="netwright")
    except (NetwrightError, OSError) as error:
        from netwright.cli.output import printable

        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
