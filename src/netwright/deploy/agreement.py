"""How far two graphs of one model give the same results."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netwright.core.images import Pixels
from netwright.runtime.card import Card
from netwright.runtime.session import Infer

MEANINGS = {
    "detect": "share of boxes that both find",
    "segment": "share of pixels with the same class",
    "classify": "share of probability in the same class",
    "embed": "cosine between the embeddings",
}
_SAME_BOX, _SAME_SCORE = 0.1, 0.1  # how far a corner may move, as a share of the box's sides; and a score
_Outputs = Sequence[NDArray[Any]]


def agreement(card: Card, original: Infer, other: Infer, inputs: Sequence[Pixels]) -> float | None:
    """Up to 1. None if a detector finds nothing, so that there is nothing to compare."""
    pairs = [(original(each), other(each)) for each in inputs]
    if card.thresholds:
        highest = max(float(found[1].max(initial=0)) for found, _ in pairs)
        least = max(min(card.thresholds.min_score, 0.9 * highest), 1.1 * card.thresholds.graph_score)
        found = np.concatenate([_found(*each, least) for a, b in pairs for each in ((a, b), (b, a))])
        return float(found.mean()) if len(found) else None
    a, b = (np.concatenate([each[0] for each in side]) for side in zip(*pairs, strict=True))
    if card.task == "segment":
        return float((a == b).mean())
    return float((a * b if card.task == "embed" else np.minimum(a, b)).sum(1).mean())


def _found(ours: _Outputs, theirs: _Outputs, least: float) -> NDArray[np.bool_]:
    """Which of our boxes that score `least` they have too."""
    boxes, scores, labels = (each[ours[1] >= least] for each in ours[:3])
    slack = _SAME_BOX * np.tile(boxes[:, 2:] - boxes[:, :2], 2) + 0.5
    near = (np.abs(boxes[:, None] - theirs[0]) <= slack[:, None]).all(2)
    return (near & (labels[:, None] == theirs[2]) & (np.abs(scores[:, None] - theirs[1]) <= _SAME_SCORE)).any(1)
