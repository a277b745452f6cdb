"""Tells whether an input is like those that a classifier was validated on."""

import io
import math
import zipfile
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from netwright.core.errors import InputError
from netwright.core.files import SINGLE, read_bytes
from netwright.core.images import Pixels

FAMILIARITY = "familiarity.npz"
_MOST_IMAGES, _FEWEST_IMAGES, _RANK, _FOLDS = 400, 20, 64, 5
_SHRINKAGE = 0.01  # of the whole variance, added in every direction
_DOUBT = 0.15  # the power of the classifier's own doubt, beside the distance
_KEPT = 0.975  # the share of familiar images that are to pass
_MARGINS = np.log([2, 1.3])  # by which contrast and roughness may lie outside the range that was seen


class Familiarity(NamedTuple):
    """An input is strange if its features lie far from the others', by Mahalanobis' distance (arXiv 1807.03888) on
    vectors of unit length, and all the more if the classifier is unsure. So is one that is far flatter or noisier."""

    mean: NDArray[np.float32]
    basis: NDArray[np.float16]  # the directions in which features vary, each scaled by how much that excuses
    most: float
    textures: NDArray[np.float64]  # [2, 2]: the least and the most of `texture`

    @classmethod
    def of(cls, features: NDArray[np.float32], scores: NDArray[np.float32], textures: NDArray[np.float64]) -> Self:
        """The limit comes from images that the distance was not fitted to."""
        bounds = np.stack([textures.min(0) - _MARGINS, textures.max(0) + _MARGINS])
        features, scores = features[:_MOST_IMAGES], scores[:_MOST_IMAGES]
        if len(features) < _FEWEST_IMAGES:
            return cls(*_fit(features), math.inf, bounds)
        folds = np.arange(len(features)) % _FOLDS
        held = np.concatenate(
            [
                cls(*_fit(features[folds != i]), 0, bounds).strangeness(features[folds == i], scores[folds == i])
                for i in range(_FOLDS)
            ]
        )
        return cls(*_fit(features), float(np.quantile(held, _KEPT, method="higher")), bounds)

    def strangeness(self, features: NDArray[np.float32], scores: NDArray[np.float32]) -> NDArray[Any]:
        """Of [n, features] and [n, classes], as the graph gives them."""
        offsets = _unit(features) - self.mean
        distances = (offsets**2).sum(1) - ((offsets @ self.basis.T) ** 2).sum(1)
        return np.log(distances.clip(1e-6)) + _DOUBT * np.log(1.02 - scores.max(1))

    def knows(self, frame: Pixels, features: NDArray[np.float32], scores: NDArray[np.float32]) -> bool:
        (low, high), found = self.textures, texture(frame)
        return bool(found[0] >= low[0] and found[1] <= high[1] and self.strangeness(features, scores)[0] <= self.most)

    def to_bytes(self) -> bytes:
        np.savez(stream := io.BytesIO(), **self._asdict())
        return stream.getvalue()

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with np.load(io.BytesIO(read_bytes(path, SINGLE))) as saved:
                return cls(saved["mean"], saved["basis"].astype(np.float32), float(saved["most"]), saved["textures"])
        except ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile:
            raise InputError(f"{path} is damaged. Copy the whole model folder again.") from None


def texture(frame: Pixels) -> NDArray[np.float64]:
    """The logarithms of an input's contrast, and of the share of it that lies between neighbouring pixels."""
    rows = frame[:: max(1, len(frame) // 32), :, 1].astype(np.float32)
    contrast = float(rows.std()) + 0.5
    return np.log([contrast, (float(np.abs(np.diff(rows)).mean()) + 0.01) / contrast])


def _fit(features: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.float16]]:
    offsets = (unit := _unit(features)) - unit.mean(0)
    squares, mixes = np.linalg.eigh(offsets @ offsets.T)
    floor = _SHRINKAGE * squares.sum() + 1e-9
    basis = mixes[:, -_RANK:].T @ offsets / np.sqrt(squares[-_RANK:, None].clip(0) + floor)
    return unit.mean(0), basis.astype(np.float16)


def _unit(features: NDArray[np.float32]) -> NDArray[np.float32]:
    return features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-9)
