"""`evaluate`: which images are scored, and what is said of them beside the task's figures."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from netwright.api.inspection import read_data
from netwright.core.errors import InputError, require_keywords
from netwright.core.folders import STORE
from netwright.core.options import Data, DataOptions
from netwright.data.dataset import Dataset, Role
from netwright.data.fingerprint import Fingerprint
from netwright.data.known import Conventions, Known
from netwright.data.provenance import PROVENANCE, Provenance
from netwright.data.readers.tree import split_named
from netwright.runs.folder import MODELS
from netwright.runs.store import Store
from netwright.runtime.model import Model


def score(
    model: Model, data: Data, split: str | None, robustness: bool, epsilon: int | None, options: DataOptions
) -> dict[str, Any]:
    require_keywords(options, DataOptions)
    card, provenance = model.card, provenance_of(model.path)
    if (task := options.get("task") or card.task) != card.task:
        raise InputError(f"{model.path} is a model for the task {card.task}, not {task}.")
    model.spec.require(robustness=robustness)
    if epsilon is not None and not (robustness and epsilon in range(1, 256)):
        raise InputError("--epsilon belongs to --robustness, and is a whole number of grey levels from 1 to 255.")
    known = Known(card.classes, card.class_ids, card.void, provenance.conventions if provenance else Conventions())
    dataset = read_data(data, options | {"task": task}, known)
    if model.classes and not set(dataset.classes) & set(model.classes):
        raise InputError(
            f"{dataset.path} has none of the model's classes. It has {', '.join(dataset.classes[:10])}; "
            f"the model has {', '.join(model.classes[:10])}. Classes are matched by name."
        )
    dataset, split, counts = _held_out(dataset, split, provenance)
    samples = dataset.split(split)
    if not any(sample.objects for sample in samples):
        cause = "only images that the model was trained on" if counts["left_out"] else "no labelled objects to score"
        raise InputError(f"The {split} split of {dataset.path} has {cause}. Choose another --split.")
    scores = model.spec.load("evaluate")(model, dataset, split)
    if robustness:
        from netwright.tasks.classify.robustness import score_robustness
        from netwright.training.transfer import delivered_network

        scores |= score_robustness(model, delivered_network(model.path), dataset, split, epsilon or 8)
    present = {
        dataset.classes[label] for sample in samples for label in sample.labels[sample.roles == Role.OBJECT].tolist()
    }
    unscored = [name for name in model.classes if name not in present]
    counts = counts if provenance else {}
    scored = {"split": split, "images": len(samples), **counts, "notes": len(dataset.notes)}
    return scores | ({"unscored_classes": unscored} if unscored else {}) | scored


def provenance_of(model: Path) -> Provenance | None:
    """A model folder that was saved without it may still lie in its run."""
    if (model / PROVENANCE).exists():
        return Provenance.read(model / PROVENANCE)
    home = model.resolve().parent
    if home.name != MODELS or not (home.parent / STORE).is_file():
        return None
    store = Store(home.parent)
    fingerprint = store.value("fingerprint", Fingerprint)
    return Provenance.of(store.fact("request")["options"], fingerprint) if fingerprint else None


def _held_out(
    dataset: Dataset, split: str | None, provenance: Provenance | None
) -> tuple[Dataset, str, dict[str, int]]:
    """The data and its split to score; and the images trained on that it has, and that were left out of it."""
    splits = dict(dataset.splits)
    trained = provenance.among(dataset.split("all")) if provenance else set()
    if not dataset.own_validation:
        pool = sorted(splits.get("train", []) + splits.get("val", []), key=lambda sample: str(sample.path))
        if trained:  # the run's own split, whatever options and rules made it
            splits["train"], splits["val"] = ([s for s in pool if (s in trained) == side] for side in (True, False))
        elif "test" not in splits and (provenance or split_named(dataset.path.resolve().name) not in (None, "train")):
            split = split or "all"
    split = split or next(name for name in ("test", "val", "train") if name in splits)
    asked = replace(dataset, splits=splits).split(split)
    seen = len(trained.intersection(asked))
    if split not in ("val", "test"):
        return replace(dataset, splits=splits), split, {"trained_on": seen, "left_out": 0}
    splits[split] = [sample for sample in asked if sample not in trained]
    counts = {"trained_on": 0, "left_out": seen if asked else len(trained)}
    return replace(dataset, splits=splits), split, counts
