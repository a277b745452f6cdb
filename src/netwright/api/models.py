"""The calls that use a delivered model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from netwright.core.errors import InputError
from netwright.core.files import read_bytes
from netwright.core.options import Data, DataOptions, PathLike
from netwright.runs.folder import model_folder
from netwright.runtime import gallery
from netwright.runtime.card import CARD, GRAPH, Card
from netwright.runtime.model import Model, Source
from netwright.runtime.session import EDGE_RUNTIMES, describe_runtime


def load(path: PathLike, *, threads: int | None = None, tiles: str = "auto", runtime: str | None = None) -> Model:
    """Load a model folder, or the recommended model of a run. `tiles` is "auto", "on" or "off". `runtime` is
    "onnxruntime", "openvino", "cuda", "ncnn" or "litert"; by default, the one that the folder's files are for."""
    folder, converted = model_folder(path), None
    if runtime in EDGE_RUNTIMES and not (card := Card.read(folder / CARD)).export:
        from netwright.api.exporting import float_graph
        from netwright.deploy.conversion import raw_files

        describe_runtime(runtime)
        converted = raw_files(
            float_graph(folder, card) if card.latency.precision == "int8" else read_bytes(folder / GRAPH), runtime
        )
    return Model(folder, threads=threads, tiles=tiles, runtime=runtime, converted=converted)


def evaluate(
    model: Model | PathLike,
    data: Data,
    *,
    split: str | None = None,
    out: PathLike | None = None,
    robustness: bool = False,
    epsilon: int | None = None,
    **options: Unpack[DataOptions],
) -> dict[str, Any]:
    """Score a model on "train", "val", "test" or "all". The default is test, or val if there is no test split, or all
    of a folder without splits. Images that the model was trained on count only in "train" and "all".
    `model` may also be a file of COCO results. `out` is a folder for a page with the figures and the worst images.

    `robustness` adds a classifier's accuracy under attacks of `epsilon` grey levels. It is the one use of torch here.
    """
    from netwright.api.scoring import score, score_results

    folder = None if out is None else Path(out)
    if not isinstance(model, Model) and Path(model).is_file():
        if robustness:
            raise InputError("--robustness needs a model, and not a file of results.")
        return score_results(Path(model), data, split, folder, options)
    return score(loaded(model), data, split, robustness, epsilon, folder, options)


def verify(model: Model | PathLike, a: Source, b: Source, *, threshold: float | None = None) -> gallery.Verification:
    """Whether two images show one identity."""
    return gallery.verify(loaded(model), a, b, threshold)


def identify(
    model: Model | PathLike,
    known: PathLike | Mapping[str, Sequence[Source]],
    images: Source | list[Source],
    *,
    threshold: float | None = None,
    false_match_rate: float | None = None,
) -> Any:
    """An `Identification` for an image, or a list for a list. To embed `known` only once, keep a `Gallery`."""
    found = gallery.Gallery(loaded(model), known, threshold=threshold, false_match_rate=false_match_rate)
    return list(found.stream(images)) if isinstance(images, list | tuple) else found.identify(images)


def loaded(model: Model | PathLike) -> Model:
    return model if isinstance(model, Model) else load(model)
