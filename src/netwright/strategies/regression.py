"""Gaussian-process regression over the traits of architectures."""

import itertools
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_NOISES = (1e-3, 1e-2, 1e-1)
_INTERACTIONS = (0.03, 0.3)
_TRENDS = (0.5, 4.0)


def distances(rows: Sequence[Mapping[str, Hashable]], known: int) -> Floats:
    """[rows, known], from 0 to 1: the mean over the traits that vary of how far each row lies from each of the first
    `known`. Numbers are as far apart as their ranks, and other values are alike or not."""
    total, varying = np.zeros((len(rows), known)), 0
    for name in dict.fromkeys(itertools.chain.from_iterable(rows)):
        column = [row.get(name) for row in rows]
        values: list[Hashable] = list(dict.fromkeys(column))
        if len(values) > 1:
            ordered = all(isinstance(value, int | float) for value in values)
            codes = {value: code for code, value in enumerate(sorted(values) if ordered else values)}  # type: ignore[type-var]
            places = np.array([codes[value] for value in column])
            gaps = np.abs(places[:, None] - places[:known])
            total += gaps / (len(values) - 1) if ordered else gaps > 0
            varying += 1
    return total / max(varying, 1)


def predict(apart: Floats, targets: Floats, trend: Floats | None = None) -> tuple[Floats, Floats]:
    """The mean and deviation for each row of `apart`, from the `targets` of the first few.

    A target is taken to be a sum of one effect for each trait, their interactions, and a smooth function of `trend`.
    Their weights are the likeliest of a few.
    """
    known, centre, spread = len(targets), targets.mean(), targets.std() or 1.0
    y = (targets - centre) / spread
    parts, own = [1 - apart, np.exp(-4 * apart), np.ones_like(apart)], np.ones((3, len(apart)))
    if trend is not None:
        z = (trend - trend.mean()) / (trend.std() or 1.0)
        parts[2] = 1 + np.outer(z, z[:known]) + np.exp(-0.125 * (z[:, None] - z[:known]) ** 2)
        own[2] = 2 + z**2
    among = np.stack([part[:known] for part in parts])

    def fit(setting: tuple[float, float, float]) -> tuple[float, float, Floats, Floats]:
        weights = np.array([1, *setting[1:]])
        factor = np.linalg.cholesky(np.tensordot(weights, among, 1) + setting[0] * np.eye(known))
        amplitude = max(float((np.linalg.solve(factor, y) ** 2).mean()), 1e-3)
        return known * np.log(amplitude) / 2 + np.log(factor.diagonal()).sum(), amplitude, weights, factor

    settings = itertools.product(_NOISES, _INTERACTIONS, _TRENDS)
    _, amplitude, weights, factor = min(map(fit, settings), key=lambda each: each[0])
    inverse = np.linalg.inv(factor)
    whitened = np.tensordot(weights, np.stack(parts), 1) @ inverse.T
    variance = np.maximum(weights @ own - (whitened**2).sum(1), 1e-9)
    return centre + spread * (whitened @ (inverse @ y)), spread * np.sqrt(amplitude * variance)
