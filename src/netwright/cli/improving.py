"""The commands that show where a model fails, and act on it."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import netwright
from netwright.cli.options import Data, Json, ModelPath, Runtime, Tiles, taking
from netwright.core.options import DataOptions

_SHOWN = 20  # rows of a review


@taking(DataOptions)
def evaluate(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model folder, a run, or a file of COCO results.")],
    data: Data,
    split: Annotated[str | None, Option(help="train, val, test or all. By default, what is held out.")] = None,
    out: Annotated[
        Path | None, Option(help="Save a page with the figures and the worst images in this folder.")
    ] = None,
    robustness: Annotated[bool, Option("--robustness", help="Also attack a classifier with FGSM and BIM.")] = False,
    epsilon: Annotated[int | None, Option(help="The attacks' strength in grey levels. By default 8.")] = None,
    tiles: Tiles = "auto",
    runtime: Runtime = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Score a model on labelled images."""
    from netwright.cli.output import show, show_figures

    loaded = model if model.is_file() else netwright.load(model, tiles=tiles, runtime=runtime)
    scores = netwright.evaluate(loaded, data, split=split, out=out, robustness=robustness, epsilon=epsilon, **options)
    show(scores, as_json, show_figures)


@taking(DataOptions)
def tune(
    model: ModelPath,
    data: Data,
    recall: Annotated[float | None, Option(help="The share of each class that is to be found.")] = None,
    precision: Annotated[float | None, Option(help="The share of each class's answers that is to be right.")] = None,
    classes: Annotated[list[str] | None, Option("--class", help="Only this class. It can be repeated.")] = None,
    out: Annotated[Path | None, Option(help="A new folder for the model. By default, NAME-tuned.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Save a copy of a model with thresholds for a recall or a precision."""
    from netwright.cli.output import show, show_tuning

    found = netwright.tune(model, data, recall=recall, precision=precision, classes=classes or (), out=out, **options)
    show(found, as_json, lambda _: show_tuning(found, data))


@taking(DataOptions)
def review(model: ModelPath, data: Data, as_json: Json = False, **options: Any) -> None:
    """Rank likely mistakes in the labels or, without labels, the images most worth labelling."""
    from netwright.cli.output import show_review

    rows = netwright.review(model, data, **options)
    if as_json:
        print(*map(json.dumps, rows), sep="\n")
    else:
        show_review(rows[:_SHOWN], len(rows))
