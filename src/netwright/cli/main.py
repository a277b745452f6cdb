"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import io
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import netwright
from netwright.cli import deploying, improving, simulating, training
from netwright.cli.options import ARCH_HELP, Data, Inputs, Json, ModelPath, Runtime, Size, Threshold, Tiles, taking
from netwright.core.errors import InputError, NetwrightError
from netwright.core.options import DataOptions

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _version(wanted: bool) -> None:
    if wanted:
        print(netwright.__version__)
        raise typer.Exit


@app.callback()
def _root(version: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False) -> None:
    """Labelled images and a time budget in; a front of trained, exported models out."""


for _command in (training.demo, training.search, training.train, training.resume):
    app.command()(_command)


@app.command()
def predict(
    model: ModelPath,
    inputs: Inputs,
    out: Annotated[Path | None, Option(help="Save pictures, and a segmenter's masks, in this folder.")] = None,
    min_score: Annotated[float | None, Option(help="Instead of the threshold chosen on validation data.")] = None,
    heat_map: Annotated[bool, Option("--heat-map", help="Draw the mixture of Gaussians in place of boxes.")] = False,
    csv: Annotated[Path | None, Option(help="Save each image's counts, or its label, in this file.")] = None,
    coco: Annotated[Path | None, Option(help="Save the detections in this file, as COCO results.")] = None,
    image_ids: Annotated[Path | None, Option(help="A COCO file with ids for --coco. By default, file stems.")] = None,
    labels: Annotated[Path | None, Option(help="Save the images and results as a data set in this new folder.")] = None,
    format: Annotated[str | None, Option(help="Of a detector's --labels: coco (the default), yolo or labelme.")] = None,
    track: Annotated[bool, Option("--track", help="Follow objects from frame to frame, and count them.")] = False,
    line: Annotated[str | None, Option(metavar="X1,Y1,X2,Y2", help="Count the tracks that cross this line.")] = None,
    tiles: Tiles = "auto",
    runtime: Runtime = None,
    as_json: Json = False,
) -> None:
    """Run a model on images, videos, a camera or a stream."""
    from netwright.cli import predicting

    wanted = predicting.Wanted(as_json, out, heat_map, csv, coco, image_ids, labels, format, track, line)
    predicting.predict(netwright.load(model, tiles=tiles, runtime=runtime), inputs, min_score, wanted)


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
    figures = f"(similarity {found.similarity:.3f}, threshold {found.threshold:.3f})"
    print(json.dumps(vars(found)) if as_json else f"{'same' if found.same else 'different'} {figures}")


@app.command()
def identify(
    model: ModelPath,
    gallery: Annotated[Path, Argument(metavar="GALLERY", help="For each identity, a folder of images or one image.")],
    inputs: Inputs,
    threshold: Threshold = None,
    false_match_rate: Annotated[float | None, Option(help="The share of strangers named. By default 0.02.")] = None,
    as_json: Json = False,
) -> None:
    """Say which of a gallery's identities each image shows, or "unknown"."""
    from netwright.cli import predicting

    predicting.identify(netwright.load(model), gallery, inputs, threshold, false_match_rate, as_json)


app.command("eval")(improving.evaluate)
app.command()(improving.tune)
app.command()(improving.review)


@app.command()
@taking(DataOptions)
def inspect(
    data: Data,
    sheet: Annotated[Path | None, Option(help="Draw labelled samples of each split in this PNG or JPEG file.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Say what was read, repaired and skipped, without training."""
    from netwright.cli.output import show, show_inspection

    show(netwright.inspect(data, sheet=sheet, **options), as_json, show_inspection)


@app.command()
def describe(
    arch: Annotated[str, Argument(metavar="ARCH", help=ARCH_HELP)],
    classes: Annotated[int | None, Option(help="By default a model's own, or else 80.")] = None,
    size: Size = None,
    task: Annotated[str | None, Option(help="Give it the usual head of this task.")] = None,
    as_json: Json = False,
) -> None:
    """Print an architecture with its parameters and multiply-adds."""
    from netwright.cli.output import show, show_fields

    show(netwright.describe(arch, classes=classes, size=size, task=task), as_json, show_fields)


@app.command()
def weights(
    names: Annotated[
        list[str] | None, Argument(help="Backbones or teachers. By default, all that auto may use.")
    ] = None,
    only_list: Annotated[bool, Option("--list", help="Download nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Download and list pretrained weights, so that later searches need no network."""
    from netwright.cli.output import show, show_weights

    show({"weights": netwright.weights(names or (), download=not only_list)}, as_json, show_weights)


for _other in (deploying.report, deploying.export, deploying.serve, deploying.profile, deploying.bench):
    app.command()(_other)
app.command()(simulating.speckle)
app.command()(simulating.poses)


def main() -> None:
    """Typer itself exits with 2 on a wrong option and with 130 on Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a pipe's encoding lacks most letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="netwright")
    except ModuleNotFoundError as error:
        sys.exit(f"error: this needs {error.name}, which an install for inference lacks. Install all of Netwright.")
    except (NetwrightError, OSError) as error:
        from netwright.cli.output import printable

        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
