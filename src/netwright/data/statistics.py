"""What the training labels say about the networks worth trying."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from netwright.core.images import VOID
from netwright.data.dataset import Role, Sample

RARE_SHARE = 0.05  # of the pixels, under which a class of masks is rare
_COMMON = 0.3  # a share of the images
_SURVEYED_PIXELS = 30_000_000
_Sizes = tuple[float, float, float, tuple[float, ...]]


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
    areas: tuple[float, ...] = ()  # each class's share of the masks, or of the images, in some unit
    mixed: bool = False  # whether portrait and landscape images are both common

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> Self:
        sizes = np.array([sample.size for sample in samples])
        measure = _of_masks if samples[0].mask else _of_boxes if any(len(s.boxes) for s in samples) else _of_images
        small, large, longest, areas = measure(samples)
        # Among frames of one area, the median aspect ratio maximises the images' mean log scale.
        aspects = sizes[:, 0] / sizes[:, 1]
        aspect, mixed = float(np.median(aspects)), min(np.mean(aspects > 1.1), np.mean(aspects < 0.9)) >= _COMMON
        side, crowd = round(np.quantile(sizes.max(1), 0.75)), max(sample.objects for sample in samples)
        return cls(
            aspect, side, float(small), float(large), float(longest), crowd, int(sizes.max()), areas, bool(mixed)
        )


def _of_images(samples: Sequence[Sample]) -> _Sizes:
    return 1, 1, 1, tuple(np.bincount([sample.labels[0] for sample in samples]).tolist())


def _of_boxes(samples: Sequence[Sample]) -> _Sizes:
    labels = np.concatenate([s.labels[s.roles == Role.OBJECT] for s in samples])
    sides = np.concatenate([(s.boxes[:, 2:] - s.boxes[:, :2])[s.roles == Role.OBJECT] / max(s.size) for s in samples])
    weights = 1 / np.maximum(np.bincount(labels), 10)[labels]  # a class with a stray box or two counts for less
    small, large = np.quantile(np.sqrt(sides.prod(1)), [0.15, 0.9], weights=weights, method="inverted_cdf")
    return small, large, float(np.quantile(sides.max(1), 0.98, weights=weights, method="inverted_cdf")), ()


def _of_masks(samples: Sequence[Sample]) -> _Sizes:
    """A class's size is its regions' thickness: four times their area over their outline, which is a square's side.
    A rare class's is at most twice that in its median image, or a few large patches would hide its specks."""
    count = int(np.clip(_SURVEYED_PIXELS / math.prod(samples[0].size), 4, 100))
    one_of_each = {label: sample for sample in samples for label in sample.labels.tolist()}
    surveyed = dict.fromkeys([*samples[:: -(-len(samples) // count)], *list(one_of_each.values())[:count]])
    each_area, each_outline = np.stack([_areas_and_outlines(sample) for sample in surveyed], 1)
    areas, outlines = each_area.sum(0), each_outline.sum(0)
    present = np.flatnonzero(areas)
    thickness = np.minimum(4 * areas[present] / np.maximum(outlines[present], 1e-9), 1)
    small, large = np.quantile(thickness, [0.15, 0.9], method="inverted_cdf")
    if (specks := (each_outline > 0) & (areas < RARE_SHARE * areas.sum())).any():
        small = min(small, 2 * np.median(4 * each_area[specks] / each_outline[specks]))
    return small, large, min(large, 4 * small), tuple(areas[: present[-1] + 1].tolist())


def _areas_and_outlines(sample: Sample) -> NDArray[np.float64]:
    """[2, classes], with the image's longer side as the unit."""
    assert sample.mask
    mask, side = sample.mask.read(), max(sample.size)
    neighbours = (mask[1:], mask[:-1]), (mask[:, 1:], mask[:, :-1])
    outlines = np.bincount(np.concatenate([x[a != b] for a, b in neighbours for x in (a, b)]), minlength=VOID + 1)
    return np.stack([np.array(Image.fromarray(mask).histogram()) / side**2, outlines / side])[:, :VOID]
