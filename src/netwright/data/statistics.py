"""What the training labels say about the networks worth trying."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from netwright.data.dataset import Role, Sample


@dataclass(frozen=True)
class Statistics:
    """Object sizes are fractions of their image's longer side. Each class weighs the same in them, as it does in AP."""

    aspect: float  # width over height of the frame that wastes least
    image_side: int  # the longer side that three quarters of the images do not exceed
    small: float  # the 15th percentile of the square root of the area
    large: float  # the 90th percentile of the same
    longest: float  # the 98th percentile of the longer side
    crowd: int = 0  # the most objects in one image
    largest_side: int = 0  # of any image

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> Self:
        sizes = np.array([sample.size for sample in samples])
        labels = np.concatenate([s.labels[s.roles == Role.OBJECT] for s in samples])
        sides = np.concatenate(
            [(s.boxes[:, 2:] - s.boxes[:, :2])[s.roles == Role.OBJECT] / max(s.size) for s in samples]
        )
        weights = 1 / np.maximum(np.bincount(labels), 10)[labels]  # a class with a stray box or two counts for less
        small, large = np.quantile(np.sqrt(sides.prod(1)), [0.15, 0.9], weights=weights, method="inverted_cdf")
        longest = np.quantile(sides.max(1), 0.98, weights=weights, method="inverted_cdf")
        # Among frames of one area, the median aspect ratio maximises the images' mean log scale.
        aspect = float(np.median(sizes[:, 0] / sizes[:, 1]))
        side, crowd = round(np.quantile(sizes.max(1), 0.75)), max(sample.objects for sample in samples)
        return cls(aspect, side, float(small), float(large), float(longest), crowd, int(sizes.max()))
