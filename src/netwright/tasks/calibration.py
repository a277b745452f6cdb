"""Fits scores to how often they are right, and thresholds to a recall or a precision."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netwright.runtime.card import Calibration, logit

_SLOPES = np.geomspace(0.25, 4, 33)
_BINS = 10
_PRIOR = 2.0  # holds a fit to few examples near the identity


def fit_logistic(scores: NDArray[Any], right: NDArray[np.bool_]) -> Calibration:
    """Platt's scaling, by Newton's method."""
    x, identity = np.column_stack([logit(scores), np.ones(len(scores))]), np.array([1.0, 0.0])
    weights = identity.copy()
    for _ in range(30):
        p = 1 / (1 + np.exp(-(x @ weights).clip(-30, 30)))
        curvature = x.T * (p * (1 - p)) @ x + _PRIOR * np.eye(2)
        weights -= np.linalg.solve(curvature, x.T @ (p - right) + _PRIOR * (weights - identity)).clip(-0.5, 0.5)
    return Calibration(slope=float(weights[0].clip(*_SLOPES[[0, -1]])), offset=float(weights[1]))


def fit_temperature(probabilities: NDArray[Any], labels: NDArray[Any]) -> Calibration:
    """The power of [n, classes] that makes the labels likeliest (arXiv 1706.04599)."""
    rows = np.arange(len(labels))[:: 1 + probabilities.size // 200_000]
    logs, labels = np.log(probabilities[rows].clip(1e-30)), labels[rows]
    logs -= logs.max(1, keepdims=True)
    own = logs[np.arange(len(rows)), labels].clip(-30)
    losses = [(np.log(np.exp(s * logs).sum(1)) - s * own).sum() + _PRIOR * math.log(s) ** 2 / 2 for s in _SLOPES]
    return Calibration(slope=float(_SLOPES[np.argmin(losses)]))


def calibration_error(scores: NDArray[Any], right: NDArray[np.bool_]) -> float:
    """The mean gap between score and share right, over ten bins of equal width."""
    bins = np.minimum(scores * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, scores - right.astype(float))).sum() / max(1, len(scores)))


def for_recall(scores: NDArray[Any], total: int, recall: float) -> float:
    """From the scores at which some of `total` things are found. As in conformal prediction, one more thing is counted
    than there are, so that the recall is to be expected on new data too."""
    wanted = min(math.ceil(recall * (total + 1) - 1e-9), len(scores))
    return float(np.sort(scores)[-wanted]) if wanted else 0.0


def for_precision(scores: NDArray[Any], right: NDArray[np.bool_], precision: float) -> float:
    """The lowest threshold that gives it or, if none does, that gives the most."""
    order = np.argsort(-scores, kind="stable")
    last = np.append(np.diff(scores[order]) < 0, True)[: len(order)]  # of equal scores
    reached = (right[order].cumsum() / np.arange(1, len(order) + 1))[last]
    return float(scores[order][last][reached >= min(precision, reached.max())][-1]) if right.any() else 1.0
