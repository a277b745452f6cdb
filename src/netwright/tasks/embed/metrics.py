"""Verification and retrieval. Embeddings have unit length, and no step holds all their similarities at once."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netwright.core.errors import InputError
from netwright.data.dataset import Dataset
from netwright.runtime.model import Model

FALSE_ACCEPT_RATES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
_PAIRS, _FOLDS = 3000, 10  # of each kind, as LFW has
_CELLS = 4_000_000  # similarities at one time
_BINS = 1 << 16  # over cosines from -1 to 1
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


class Pairs(NamedTuple):
    """Indices of images, in the order in which they fall into folds."""

    first: Ints
    second: Ints
    same: Bools

    def scores(self, embeddings: Floats) -> Floats:
        return np.einsum("ij,ij->i", embeddings[self.first], embeddings[self.second])


def can_be_scored(labels: Ints) -> bool:
    counts = np.unique(labels, return_counts=True)[1]
    return len(counts) > 1 and bool(counts.max() > 1)


def draw_pairs(labels: Ints) -> Pairs:
    """As many of one identity as of two, in turn, without repeats. They depend only on which images belong together."""
    rng, order = np.random.default_rng(0), np.argsort(labels, kind="stable")
    _, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
    start, count = starts.repeat(counts), counts.repeat(counts)
    a = rng.choice(np.flatnonzero(count > 1), 4 * _PAIRS)
    genuine = a, start[a] + (a - start[a] + rng.integers(1, count[a])) % count[a]
    a = rng.integers(len(labels), size=4 * _PAIRS)
    impostor = a, (start[a] + rng.integers(count[a], len(labels))) % len(labels)
    kinds = [rng.permutation(np.unique(np.sort(each, axis=0).T, axis=0)) for each in (genuine, impostor)]
    each = min(_PAIRS, *map(len, kinds))
    first, second = order[np.stack([kind[:each] for kind in kinds], 1).reshape(-1, 2)].T
    return Pairs(first, second, labels[first] == labels[second])


def best_threshold(scores: Floats, same: Bools) -> float:
    """The most accurate. Of several, the middle one; each lies half way between two scores."""
    order = np.argsort(scores)
    edges = np.concatenate([[-1.0001], scores[order], [1.0001]])
    gains = np.concatenate([[0], np.where(same[order], -1, 1).cumsum()])  # from rejecting the lowest so many
    gains = np.where(edges[1:] > edges[:-1], gains, -len(scores) - 1)
    best = np.flatnonzero(gains == gains.max())
    place = best[len(best) // 2]
    return float(edges[place] + edges[place + 1]) / 2


def ten_fold_verdicts(scores: Floats, same: Bools) -> Bools:
    """Which pairs are judged rightly. Each of ten consecutive folds has the best threshold for the other nine."""
    folds = np.array_split(np.arange(len(scores)), min(_FOLDS, len(scores)))
    thresholds = [best_threshold(np.delete(scores, fold), np.delete(same, fold)) for fold in folds]
    return (scores >= np.repeat(thresholds, list(map(len, folds)))) == same


def ten_fold_accuracy(scores: Floats, same: Bools) -> float:
    folds = np.array_split(ten_fold_verdicts(scores, same), min(_FOLDS, len(scores)))
    return float(np.mean([fold.mean() for fold in folds]))


def nearest_others(embeddings: Floats, queries: Floats | None = None) -> Ints:
    nearest = np.empty(len(embeddings), np.int64)
    for rows in _chunks(len(embeddings)):
        similarities = (embeddings if queries is None else queries)[rows] @ embeddings.T
        similarities[np.arange(len(rows)), rows] = -np.inf
        nearest[rows] = similarities.argmax(1)
    return nearest


def are_queries(labels: Ints) -> Bools:
    """An identity's only image is none."""
    return np.bincount(labels)[labels] > 1


def recall_at_1(embeddings: Floats, labels: Ints, queries: Floats | None = None) -> float:
    """How often an image's nearest other has its identity."""
    return float((labels[nearest_others(embeddings, queries)] == labels)[are_queries(labels)].mean())


def true_accept_rates(embeddings: Floats, labels: Ints, pairs: Pairs | None = None) -> dict[str, float]:
    """At each false accept rate that the impostor pairs are enough to resolve: over `pairs`, or else over all."""
    counts = np.zeros(2 * _BINS + 1, np.int64)  # impostors, genuine pairs, and a last place for what does not count

    def places(scores: Floats, same: Bools) -> NDArray[np.int32]:
        return ((scores + 1) * (_BINS / 2)).astype(np.int32).clip(0, _BINS - 1) + same * np.int32(_BINS)

    if pairs:
        counts += np.bincount(places(pairs.scores(embeddings), pairs.same), minlength=len(counts))
    for rows in () if pairs else _chunks(len(labels)):
        block = places(embeddings[rows] @ embeddings[rows[0] :].T, labels[rows, None] == labels[rows[0] :])
        block[np.tril_indices(len(rows))] = 2 * _BINS
        counts += np.bincount(block.ravel(), minlength=len(counts))
    impostors, genuine = (np.append(0, each[::-1].cumsum()) for each in counts[:-1].reshape(2, _BINS))
    return {
        f"{rate:g}": float(genuine[np.searchsorted(impostors, allowed, "right") - 1] / genuine[-1])
        for rate in FALSE_ACCEPT_RATES
        if (allowed := math.floor(rate * impostors[-1] + 1e-9))
    }


def open_set_threshold(embeddings: Floats, labels: Ints) -> float:
    """With a gallery of one image for each identity, the best at both accepting a query's own and, were that missing,
    refusing the nearest other."""
    _, entries, places = np.unique(labels, return_index=True, return_inverse=True)
    own, other = np.empty((2, len(labels)))
    for rows in _chunks(len(labels)):
        similarities, at = embeddings[rows] @ embeddings[entries].T, (np.arange(len(rows)), places[rows])
        own[rows], similarities[at] = similarities[at], -1
        other[rows] = similarities.max(1)
    own, other = np.delete(own, entries), np.delete(other, entries)
    return best_threshold(np.concatenate([own, other]), np.arange(2 * len(own)) < len(own))


def _chunks(count: int) -> Iterator[Ints]:
    step = max(1, _CELLS // count)
    return (np.arange(start, min(start + step, count)) for start in range(0, count, step))


def evaluate(model: Model, dataset: Dataset, split: str) -> dict[str, Any]:
    listed, count = dataset.pairs.get(split, []), len(dataset.split(split))
    places = {s: i for i, s in enumerate(dict.fromkeys([*dataset.split(split), *(s for p in listed for s in p[:2])]))}
    labels = np.array([sample.labels[0] for sample in places][:count])
    if not can_be_scored(labels):
        raise InputError(f"The {split} split of {dataset.path} needs two identities, and two images of one of them.")
    embeddings = np.stack([found.embedding for found in model.stream(sample.source for sample in places)])
    pairs = draw_pairs(labels)
    if listed:
        pairs = Pairs(*map(np.array, zip(*((places[a], places[b], same) for a, b, same in listed), strict=True)))
    scores, matching = pairs.scores(embeddings), model.card.matching
    assert matching
    return {
        "accuracy": ten_fold_accuracy(scores, pairs.same),
        "recall_at_1": recall_at_1(embeddings[:count], labels),
        "tar_at_far": true_accept_rates(embeddings, labels, pairs if listed else None),
        "threshold": matching.verify,
        "accuracy_at_threshold": float(((scores >= matching.verify) == pairs.same).mean()),
        "separability": dict(zip(("mean", "std"), matching.separability, strict=True)),
        "identities": len(set(labels.tolist())),
        "pairs": len(scores),
    }
