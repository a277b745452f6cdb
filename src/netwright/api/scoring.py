"""`evaluate`: which images are scored, and what is said of them beside the task's figures."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from netwright.api.figures import Figures
from netwright.api.inspection import read_data
from netwright.core.errors import InputError, NoLabelsError, require_keywords
from netwright.core.files import require_new, write_text
from netwright.core.folders import STORE
from netwright.core.options import Data, DataOptions
from netwright.data.dataset import Dataset, Role
from netwright.data.fingerprint import Fingerprint
from netwright.data.known import Conventions, Known
from netwright.data.provenance import PROVENANCE, Provenance
from netwright.data.readers.choosing import FOLDERS
from netwright.data.readers.tree import split_named
from netwright.runs.folder import MODELS
from netwright.runs.store import Store
from netwright.runtime.model import Model

_PAGE, _SCORES = "evaluation.html", "scores.json"


def score(
    model: Model,
    data: Data,
    split: str | None,
    robustness: bool,
    epsilon: int | None,
    out: Path | None,
    options: DataOptions,
) -> Figures:
    provenance = provenance_of(model.path)
    model.spec.require(robustness=robustness)
    if epsilon is not None and not (robustness and epsilon in range(1, 256)):
        raise InputError("--epsilon belongs to --robustness, and is a whole number of grey levels from 1 to 255.")
    _require_room(out)
    dataset, split, counts = held_out(data_for(model, data, options), split, provenance)
    scores = model.spec.load("evaluate")(model, dataset, split)
    if robustness:
        from netwright.tasks.classify.robustness import score_robustness
        from netwright.training.transfer import delivered_network

        scores |= score_robustness(model, delivered_network(model.path), dataset, split, epsilon or 8)
    labels = {label for sample in dataset.split(split) for label in sample.labels[sample.roles == Role.OBJECT].tolist()}
    present = {dataset.classes[label] for label in labels}
    if unscored := [name for name in model.classes if name not in present]:
        scores["unscored_classes"] = unscored
    return _finished(scores | (counts if provenance else {}), model.path, dataset, split, out)


def score_results(file: Path, data: Data, split: str | None, out: Path | None, options: DataOptions) -> Figures:
    from netwright.tasks.detect.results_file import evaluate

    require_keywords(options, DataOptions)
    _require_room(out)
    dataset = read_data(data, options)
    dataset.spec.require(coco=True)
    dataset, split, _ = held_out(
        dataset, split or (None if dataset.own_validation or "test" in dataset.splits else "all"), None
    )
    return _finished(evaluate(file, dataset, split), file, dataset, split, out)


def _require_room(out: Path | None) -> None:
    if out is None:
        return
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is not a folder. Choose another --out.")
    for name in (_PAGE, _SCORES):
        require_new(out / name, "--out")


def _finished(scores: dict[str, Any], scored: Path, dataset: Dataset, split: str, out: Path | None) -> Figures:
    cases = scores.pop("cases", ())
    figures = Figures(scores, split=split, images=len(dataset.split(split)), notes=len(dataset.notes))
    if out:
        from netwright.report.examples import examples
        from netwright.report.page import write_evaluation

        shown = examples(cases, dataset, lambda sample: sample.read(dataset.pixel_range))
        out.mkdir(parents=True, exist_ok=True)
        title = f"{scored.resolve().name} on {dataset.path.resolve().name}"
        write_evaluation(out / _PAGE, title, dataset.spec, figures, shown)
        write_text(out / _SCORES, json.dumps(figures))
        figures["page"] = str(out / _PAGE)
    return figures


def data_for(model: Model, data: Data, options: DataOptions) -> Dataset:
    """Read as the model's own data was."""
    require_keywords(options, DataOptions)
    card, provenance = model.card, provenance_of(model.path)
    if (task := options.get("task") or card.task) != card.task:
        raise InputError(f"{model.path} is a model for the task {card.task}, not {task}.")
    conventions = provenance.conventions if provenance else Conventions()
    known = Known(card.classes, card.class_ids, card.void, conventions, card.skeleton)
    dataset = read_data(data, options | {"task": task}, known)
    if model.classes and not set(dataset.classes) & set(model.classes):
        raise (NoLabelsError if dataset.format == FOLDERS else InputError)(
            f"{dataset.path} has none of the model's classes. It has {', '.join(dataset.classes[:10])}; "
            f"the model has {', '.join(model.classes[:10])}. Classes are matched by name."
        )
    return dataset


def advice_of(model: Model, command: str) -> Any:
    if not model.spec.advice:
        raise InputError(f"{command} is not for {model.spec.noun}.")
    return model.spec.load("advice")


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


def held_out(
    dataset: Dataset, split: str | None, provenance: Provenance | None, usual: Sequence[str] = ("test", "val", "train")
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
    split = split or next((name for name in usual if name in splits), usual[0])
    asked = replace(dataset, splits=splits).split(split)
    seen = len(trained.intersection(asked))
    counts = {"trained_on": seen, "left_out": 0}
    if split in ("val", "test"):
        splits[split] = [sample for sample in asked if sample not in trained]
        counts = {"trained_on": 0, "left_out": seen if asked else len(trained)}
    dataset = replace(dataset, splits=splits)
    if not any(sample.objects for sample in dataset.split(split)):
        cause = "only images that the model was trained on" if counts["left_out"] else "no labelled objects to score"
        raise InputError(
            f"The {split} split of {dataset.path} has {cause}.{' Choose another --split.' * (len(usual) > 1)}"
        )
    return dataset, split, counts
