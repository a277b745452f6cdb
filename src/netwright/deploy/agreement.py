"""How far two graphs of one model give the same results."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netwright.runtime.card import Card
from netwright.runtime.shapes import reader

_SAME_BOX, _SAME_SCORE = 0.1, 0.1  # how far a corner may move, as a share of the box's sides; and a score
_SAME_SHAPE = 0.7  # the least overlap
_Outputs = Sequence[NDArray[Any]]
type _Pairs = Sequence[tuple[_Outputs, _Outputs]]  # of two graphs, for each input


def of_boxes(card: Card, pairs: _Pairs) -> float | None:
    """None if the detector finds nothing, so that there is nothing to compare."""
    assert card.thresholds
    highest = max(float(found[1].max(initial=0)) for found, _ in pairs)
    least = max(min(card.thresholds.min_score, 0.9 * highest), 1.1 * card.thresholds.graph_score)
    found = np.concatenate([_found(card, *each, least) for a, b in pairs for each in ((a, b), (b, a))])
    return float(found.mean()) if len(found) else None


def of_masks(card: Card, pairs: _Pairs) -> float:
    return float(np.mean([a[0] == b[0] for a, b in pairs]))


def of_probabilities(card: Card, pairs: _Pairs) -> float:
    return float(np.mean([np.minimum(a[0], b[0]).sum() for a, b in pairs]))


def of_embeddings(card: Card, pairs: _Pairs) -> float:
    return float(np.mean([(a[0] * b[0]).sum() for a, b in pairs]))


def _found(card: Card, ours: _Outputs, theirs: _Outputs, least: float) -> NDArray[np.bool_]:
    """Which of our boxes that score `least` they have too."""
    boxes, scores, labels, _, *values = (each[ours[1] >= least] for each in ours)
    slack = _SAME_BOX * np.tile(boxes[:, 2:] - boxes[:, :2], 2) + 0.5
    near = (np.abs(boxes[:, None] - theirs[0]) <= slack[:, None]).all(2)
    if read := reader(card.architecture.spec, card.skeleton):
        a, b = read(values[0], boxes, card.input_size), read(theirs[4], theirs[0], card.input_size)
        crowds = np.zeros(len(theirs[0]), bool)
        empty = a.overlaps(a, np.zeros(len(boxes), bool)).diagonal() == 0
        near &= (a.overlaps(b, crowds) >= _SAME_SHAPE) | empty[:, None]
    return (near & (labels[:, None] == theirs[2]) & (np.abs(scores[:, None] - theirs[1]) <= _SAME_SCORE)).any(1)
