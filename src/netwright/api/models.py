"""The calls that use a delivered model. They never import torch."""

import os
from typing import TYPE_CHECKING, Any, Unpack

from netwright.core.errors import InputError
from netwright.runs.folder import model_folder
from netwright.runtime.model import Model

if TYPE_CHECKING:
    from netwright.api.inspection import DataOptions
    from netwright.data.dataset import Sample


def load(path: str | os.PathLike[str], *, threads: int | None = None, tiles: str = "auto") -> Model:
    """Load a model folder, or the recommended model of a run. `tiles` is "auto", "on" or "off"."""
    return Model(model_folder(path), threads=threads, tiles=tiles)


def evaluate(
    model: Model | str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    split: str | None = None,
    **options: Unpack["DataOptions"],
) -> dict[str, Any]:
    """Score a model on "train", "val", "test" or "all". The default is test, or val if there is no test split."""
    from netwright.api.inspection import read_data
    from netwright.data.masks.tables import table_of

    model = model if isinstance(model, Model) else load(model)
    if (task := options.get("task") or model.card.task) != model.card.task:
        raise InputError(f"{model.path} is a model for the task {model.card.task}, not {task}.")
    dataset = read_data(data, options | {"task": task}, table_of(model.classes, model.card.class_ids, model.card.void))
    if not set(dataset.classes) & set(model.classes):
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
    scores = (_score_masks if task == "segment" else _score_boxes)(model, samples, dataset.classes)
    return scores | {"split": split, "images": len(samples), "notes": len(dataset.notes)}


def _score_boxes(model: Model, samples: list["Sample"], classes: tuple[str, ...]) -> dict[str, Any]:
    from netwright.tasks.detect.metrics import Truth, detection_cap

    cap = max(model.card.thresholds.max_detections if model.card.thresholds else 0, detection_cap(samples))
    predictions = model.predict([sample.path for sample in samples], min_score=0)
    return Truth(samples, classes, cap).score(predictions).summary(model.min_score)


def _score_masks(model: Model, samples: list["Sample"], classes: tuple[str, ...]) -> dict[str, Any]:
    from netwright.tasks.segment.metrics import Confusion

    confusion = Confusion(classes, model.classes)
    for sample, found in zip(samples, model.stream(sample.path for sample in samples), strict=True):
        assert sample.mask
        confusion.add(sample.mask.read(), found.mask)
    return confusion.summary()
