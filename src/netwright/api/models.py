"""The calls that use a delivered model. They never import torch."""

import os
from typing import TYPE_CHECKING, Any, Unpack

from netwright.core.errors import InputError
from netwright.runs.folder import model_folder
from netwright.runtime.model import Model

if TYPE_CHECKING:
    from netwright.api.inspection import DataOptions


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
    from netwright.tasks.detect.metrics import Truth, detection_cap

    model = model if isinstance(model, Model) else load(model)
    dataset = read_data(data, options)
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
    cap = max(model.card.thresholds.max_detections if model.card.thresholds else 0, detection_cap(samples))
    predictions = model.predict([sample.path for sample in samples], min_score=0)
    scores = Truth(samples, dataset.classes, cap).score(predictions)
    return scores.summary(model.min_score) | {"split": split, "images": len(samples), "notes": len(dataset.notes)}
