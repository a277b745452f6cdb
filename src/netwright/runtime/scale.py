"""A large image may be a sharper picture of a model's usual scene, or a wider one. The detections tell which."""

from collections.abc import Sequence

import numpy as np

from netwright.runtime.card import LargeImages
from netwright.runtime.detections import Detections
from netwright.runtime.tiles import Layout, Tile

_PROBES = 5  # tiles that are looked at before a large image is cut up
_WITNESSES = 3  # the best detections, by which a view is judged


def probes(layout: Layout) -> set[Tile]:
    return {layout.tiles[int((i + 0.5) * len(layout.tiles) / _PROBES)] for i in range(_PROBES)}


def certainty(views: Sequence[Detections], known: LargeImages, min_score: float) -> float:
    """How sure the model is of objects of the size that it knows, times their share of all that it finds."""
    boxes, scores = np.concatenate([each.boxes for each in views]), np.concatenate([each.scores for each in views])
    sides, (low, high) = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1)), known.object_sides
    sure, usual = scores >= min_score, (sides >= low) & (sides <= high)
    best = np.sort(scores[sure & usual])[-_WITNESSES:]
    return float(best.mean() * usual[sure].mean()) if len(best) else 0.0
