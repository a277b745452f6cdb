"""The calls that use a delivered model."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from netwright.core.errors import InputError
from netwright.runs.folder import model_folder
from netwright.runtime import gallery
from netwright.runtime.model import Model, Source

if TYPE_CHECKING:
    from netwright.api.inspection import DataOptions

PathLike = str | os.PathLike[str]


def load(path: PathLike, *, threads: int | None = None, tiles: str = "auto", runtime: str = "onnxruntime") -> Model:
    """Load a model folder, or the recommended model of a run. `tiles` is "auto", "on" or "off", and `runtime`
    is "onnxruntime", "openvino" or "cuda"."""
    return Model(model_folder(path), threads=threads, tiles=tiles, runtime=runtime)


def evaluate(
    model: Model | PathLike,
    data: PathLike,
    *,
    split: str | None = None,
    robustness: bool = False,
    epsilon: int | None = None,
    **options: Unpack[DataOptions],
) -> dict[str, Any]:
    """Score a model on "train", "val", "test" or "all". The default is test, or val if there is no test split.

    `robustness` adds a classifier's accuracy under attacks of `epsilon` grey levels. It is the one use of torch here.
    """
    from netwright.api.inspection import read_data
    from netwright.api.scoring import SCORERS, score_robustness
    from netwright.data.masks.tables import table_of

    model = _loaded(model)
    if (task := options.get("task") or model.card.task) != model.card.task:
        raise InputError(f"{model.path} is a model for the task {model.card.task}, not {task}.")
    if robustness and task != "classify":
        raise InputError(f"--robustness is for classifiers, and the task of {model.path} is {task}.")
    if epsilon is not None and not (robustness and epsilon in range(1, 256)):
        raise InputError("--epsilon belongs to --robustness, and is a whole number of grey levels from 1 to 255.")
    dataset = read_data(data, options | {"task": task}, table_of(model.classes, model.card.class_ids, model.card.void))
    if task != "embed" and not set(dataset.classes) & set(model.classes):
        raise InputError(
            f"{data} has none of the model's classes. It has {', '.join(dataset.classes[:10])}; "
            f"the model has {', '.join(model.classes[:10])}. Classes are matched by name."
        )
    split = split or next(name for name in ("test", "val", "train") if name in dataset.splits)
    samples = dataset.split(split)
    if not any(sample.objects for sample in samples):
        raise InputError(
            f"The {split} split of {data} has no labelled objects to score against. Choose another --split."
        )
    scores = SCORERS[task](model, dataset, split)
    if robustness:
        scores |= score_robustness(model, dataset, split, epsilon or 8)
    return scores | {"split": split, "images": len(samples), "notes": len(dataset.notes)}


def verify(model: Model | PathLike, a: Source, b: Source, *, threshold: float | None = None) -> gallery.Verification:
    """Whether two images show one identity."""
    return gallery.verify(_loaded(model), a, b, threshold)


def identify(
    model: Model | PathLike,
    known: PathLike | Mapping[str, Sequence[Source]],
    images: Source | list[Source],
    *,
    threshold: float | None = None,
) -> Any:
    """An `Identification` for an image, or a list for a list. To embed `known` only once, keep a `Gallery`."""
    found = gallery.Gallery(_loaded(model), known, threshold=threshold)
    return list(found.stream(images)) if isinstance(images, list | tuple) else found.identify(images)


def _loaded(model: Model | PathLike) -> Model:
    return model if isinstance(model, Model) else load(model)
