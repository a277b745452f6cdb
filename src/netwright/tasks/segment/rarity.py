"""Shows training more of the classes that cover few pixels."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from netwright.data.cache import ImageCache
from netwright.data.dataset import Sample

_POINTS = 8  # kept of each rare class in an image
_MOST_REPEATS, _FEWEST_HOLDERS = 5, 8
_SHIFTS, _SHARPNESS = np.linspace(-3, 3, 25), 2
_SHIFT_PRICE = 0.02  # a shift also grows or shrinks every region


class RareClasses:
    """Those with less than `share` of the pixels."""

    def __init__(self, areas: NDArray[np.float64], cache: ImageCache, share: float) -> None:
        self.classes: list[int] = np.flatnonzero(areas < share * areas.sum()).tolist()
        self._cache, self._foci = cache, dict[object, NDArray[np.float32]]()

    def repeats(self, samples: Sequence[Sample]) -> NDArray[np.float64]:
        """An image comes more often, the fewer images share its rarest class (after arXiv 1908.03195)."""
        counts = np.bincount(
            np.concatenate([each.labels for each in samples]), minlength=max(self.classes, default=0) + 1
        )
        factors = np.ones(len(counts))
        factors[self.classes] = np.sqrt(len(samples) / np.maximum(counts[self.classes], 1)).clip(max=_MOST_REPEATS)
        return np.array([factors[each.labels].max(initial=1) for each in samples])

    def foci(self, sample: Sample) -> NDArray[np.float32]:
        """[n, 4]: points of its rare classes, as many for each, as boxes without area."""
        if sample.mask not in self._foci:
            points = [np.zeros((0, 2))]
            for label in np.intersect1d(sample.labels, self.classes):
                (mask,) = self._cache.masks([sample])
                if len(places := np.flatnonzero(mask == label)):
                    some = places[((np.arange(_POINTS) + 0.5) / _POINTS * len(places)).astype(int)]
                    points.append(np.column_stack(np.divmod(some, mask.shape[1])[::-1]) + 0.5)
            self._foci[sample.mask] = np.tile(np.concatenate(points), 2).astype(np.float32)
        return self._foci[sample.mask]


def holders(samples: Sequence[Sample], labels: Sequence[int]) -> dict[int, NDArray[np.bool_]]:
    """Which images hold each class, for the classes that enough of them hold, and most lack."""
    found = {label: np.array([label in each.labels for each in samples]) for label in labels}
    return {label: holds for label, holds in found.items() if _FEWEST_HOLDERS <= holds.sum() <= len(holds) / 2}


def best_shift(margins: NDArray[np.float32], holds: NDArray[np.bool_]) -> float:
    """To add to a class's logit, for the best balanced accuracy over images. It is smoothed, since those are few."""
    agreement = np.tanh(_SHARPNESS * (margins + _SHIFTS[:, None]))
    merit = agreement[:, holds].mean(1) - agreement[:, ~holds].mean(1)
    return float(_SHIFTS[(merit - _SHIFT_PRICE * np.abs(_SHIFTS)).argmax()])
