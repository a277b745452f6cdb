"""Each task's figures for a delivered model on one split."""

from typing import Any

import numpy as np

from netwright.core.errors import InputError
from netwright.data.dataset import Dataset
from netwright.runtime.model import Model
from netwright.tasks.classify import metrics as classify
from netwright.tasks.detect.metrics import Truth, detection_cap
from netwright.tasks.embed import metrics as embed
from netwright.tasks.segment.metrics import Confusion

_MOST_ATTACKED, _ATTACK_BATCH = 1000, 32  # images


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
