"""`evaluate`: which images are scored, and each task's figures on them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from netwright.api.inspection import DataOptions, read_data
from netwright.core.errors import InputError, require_keywords
from netwright.core.folders import STORE
from netwright.data.dataset import Dataset, Role
from netwright.data.fingerprint import Fingerprint
from netwright.data.known import Conventions, Known
from netwright.data.provenance import PROVENANCE, Provenance
from netwright.data.readers.tree import split_named
from netwright.runs.folder import MODELS
from netwright.runs.store import Store
from netwright.runtime.model import Model
from netwright.tasks.classify import metrics as classify
from netwright.tasks.detect.metrics import Truth, detection_cap
from netwright.tasks.embed import metrics as embed
from netwright.tasks.segment.metrics import Confusion

_MOST_ATTACKED, _ATTACK_BATCH = 1000, 32  # images


def score(
    model: Model, data: Path, split: str | None, robustness: bool, epsilon: int | None, options: DataOptions
) -> dict[str, Any]:
    require_keywords(options, DataOptions)
    card, provenance = model.card, provenance_of(model.path)
    if (task := options.get("task") or card.task) != card.task:
        raise InputError(f"{model.path} is a model for the task {card.task}, not {task}.")
    if robustness and task != "classify":
        raise InputError(f"--robustness is for classifiers, and the task of {model.path} is {task}.")
    if epsilon is not None and not (robustness and epsilon in range(1, 256)):
        raise InputError("--epsilon belongs to --robustness, and is a whole number of grey levels from 1 to 255.")
    known = Known(card.classes, card.class_ids, card.void, provenance.conventions if provenance else Conventions())
    dataset = read_data(data, options | {"task": task}, known)
    if model.classes and not set(dataset.classes) & set(model.classes):
        raise InputError(
            f"{data} has none of the model's classes. It has {', '.join(dataset.classes[:10])}; "
            f"the model has {', '.join(model.classes[:10])}. Classes are matched by name."
        )
    dataset, split, counts = _held_out(dataset, split, provenance)
    samples = dataset.split(split)
    if not any(sample.objects for sample in samples):
        cause = "only images that the model was trained on" if counts["left_out"] else "no labelled objects to score"
        raise InputError(f"The {split} split of {data} has {cause}. Choose another --split.")
    scores = SCORERS[task](model, dataset, split)
    if robustness:
        scores |= score_robustness(model, dataset, split, epsilon or 8)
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


def _score_boxes(model: Model, dataset: Dataset, split: str) -> dict[str, Any]:
    samples = dataset.split(split)
    cap = max(model.card.thresholds.max_detections if model.card.thresholds else 0, detection_cap(samples))
    predictions = model.predict([sample.path for sample in samples], min_score=0)
    return Truth(samples, dataset.classes, cap).score(predictions).summary(model.min_score)


def _score_masks(model: Model, dataset: Dataset, split: str) -> dict[str, Any]:
    samples, confusion = dataset.split(split), Confusion(dataset.classes, model.classes)
    for sample, found in zip(samples, model.stream(sample.path for sample in samples), strict=True):
        assert sample.mask
        confusion.add(sample.mask.read(), found.mask)
    return confusion.summary()


def _score_classes(model: Model, dataset: Dataset, split: str) -> dict[str, Any]:
    samples = dataset.split(split)
    answers = [found.label for found in model.stream(sample.source for sample in samples)]
    return classify.summary([dataset.classes[sample.labels[0]] for sample in samples], answers, model.classes)


def _score_identities(model: Model, dataset: Dataset, split: str) -> dict[str, Any]:
    listed, count = dataset.pairs.get(split, []), len(dataset.split(split))
    places = {s: i for i, s in enumerate(dict.fromkeys([*dataset.split(split), *(s for p in listed for s in p[:2])]))}
    labels = np.array([sample.labels[0] for sample in places][:count])
    if not embed.can_be_scored(labels):
        raise InputError(f"The {split} split of {dataset.path} needs two identities, and two images of one of them.")
    embeddings = np.stack([found.embedding for found in model.stream(sample.source for sample in places)])
    pairs = embed.draw_pairs(labels)
    if listed:
        pairs = embed.Pairs(*map(np.array, zip(*((places[a], places[b], same) for a, b, same in listed), strict=True)))
    scores, matching = pairs.scores(embeddings), model.card.matching
    assert matching
    return {
        "accuracy": embed.ten_fold_accuracy(scores, pairs.same),
        "recall_at_1": embed.recall_at_1(embeddings[:count], labels),
        "tar_at_far": embed.true_accept_rates(embeddings, labels, pairs if listed else None),
        "threshold": matching.verify,
        "accuracy_at_threshold": float(((scores >= matching.verify) == pairs.same).mean()),
        "separability": dict(zip(("mean", "std"), matching.separability, strict=True)),
        "identities": len(set(labels.tolist())),
        "pairs": len(scores),
    }


SCORERS = {"detect": _score_boxes, "segment": _score_masks, "classify": _score_classes, "embed": _score_identities}


def score_robustness(model: Model, dataset: Dataset, split: str, epsilon: int) -> dict[str, Any]:
    """Gradients come from the torch weights, and the answers from model.onnx."""
    import torch

    from netwright.tasks.classify.robustness import BIM_STEPS, attack
    from netwright.training.transfer import delivered_network

    network = delivered_network(model.path)
    numbers = {name: i for i, name in enumerate(model.classes)}
    samples = [sample for sample in dataset.split(split) if dataset.classes[sample.labels[0]] in numbers]
    samples = [samples[i] for i in np.random.default_rng(0).permutation(len(samples))[:_MOST_ATTACKED]]
    attacks = {"clean": (0, 0), "fgsm": (epsilon, 1), "bim": (max(1, round(epsilon / 4)), BIM_STEPS)}
    right = dict.fromkeys(attacks, 0)
    for start in range(0, len(samples), _ATTACK_BATCH):
        some = samples[start : start + _ATTACK_BATCH]
        images = torch.from_numpy(np.stack([model.card.architecture.fitted(model.read(s.source)) for s in some]))
        labels = [numbers[dataset.classes[sample.labels[0]]] for sample in some]
        for name, (step, steps) in attacks.items():
            moved = attack(network, images, torch.tensor(labels), epsilon, step, steps).numpy()
            right[name] += int(np.equal([found.scores.argmax() for found in model.stream(moved)], labels).sum())
    accuracies = {name: count / max(1, len(samples)) for name, count in right.items()}
    return {"robustness": accuracies | {"epsilon": epsilon, "images": len(samples)}}
