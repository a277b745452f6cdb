"""What a segmenter found in one image."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from netwright.core.errors import InputError
from netwright.core.images import VOID, Pixels, Size
from netwright.runtime.results import Result
from netwright.runtime.tiles import Layout

_MOST_REGIONS = 1000  # in JSON


class Logits(NamedTuple):
    """As the graph gives them for each tile: [classes, rows, columns], on a coarser grid than its input."""

    layout: Layout
    tiles: Sequence[NDArray[np.float32]]
    slope: float = 1  # of the calibration

    def probabilities(self) -> NDArray[np.float32]:
        """[classes, height, width], at the scale at which the model sees the image."""
        joined = _joined(
            self.layout, [resized(each * np.float32(self.slope), self.layout.frame) for each in self.tiles]
        )
        powers = np.exp(joined - joined.max(0), out=joined)
        return powers / powers.sum(0)


@dataclass(frozen=True, eq=False, repr=False)
class Segmentation(Result):
    mask: Pixels  # [height, width] of the upright original: indices into `classes` and `class_ids`
    classes: Sequence[str]
    class_ids: Sequence[int | str]
    logits: Logits | None = None

    @property
    def pixels(self) -> dict[str, int]:
        """How many each class has."""
        return dict(zip(self.classes, Image.fromarray(self.mask).histogram(), strict=False))

    @cached_property
    def probabilities(self) -> NDArray[np.float32]:
        """[classes, height, width] of the upright original."""
        return resized(self.coarse_probabilities(), self.logits.layout.original if self.logits else (1, 1))

    def coarse_probabilities(self) -> NDArray[np.float32]:
        if self.logits is None:
            raise InputError(
                "This model's graph gives a mask and no probabilities. For one that does, train it on briefly: "
                "netwright train DATA --arch MODEL"
            )
        return self.logits.probabilities()

    @cached_property
    def regions(self) -> list[dict[str, Any]]:
        """The connected areas of each class but the background, largest first."""
        numbers, labels = connected(self.mask)
        found = (each for each in measured(numbers, labels) if each[0] or not is_background(self.classes[0]))
        regions = [{"label": self.classes[label], "area": area, "box": box} for label, area, box in found]
        return sorted(regions, key=lambda each: -each["area"])

    def rows(self) -> list[dict[str, Any]]:
        return self.regions

    def paint(self, image: Image.Image) -> Image.Image:
        from netwright.runtime.drawing import draw_mask

        return draw_mask(image, self)

    def to_dict(self) -> dict[str, Any]:
        return {"pixels": +Counter(self.pixels), "regions": self.regions[:_MOST_REGIONS]}

    def describe(self) -> str:
        return ", ".join(f"{n / self.mask.size:.1%} {name}" for name, n in (+Counter(self.pixels)).most_common())

    def to_row(self) -> list[tuple[str, object]]:
        return [("count", self.mask.size), *self.pixels.items()]


def is_background(name: str) -> bool:
    return name.strip("_").lower() == "background"


def connected(mask: Pixels) -> tuple[NDArray[Any], Pixels]:
    """Each pixel's region, counted from 1, or 0 if it is unlabelled; and each number's class. Corners connect."""
    import cc3d

    numbers, count = cc3d.connected_components(mask + np.uint8(1), connectivity=8, return_N=True, out_dtype=np.uint32)
    labels = np.full(count + 1, VOID, np.uint8)
    labels[numbers] = mask
    return numbers, labels


def measured(numbers: NDArray[np.uint32], labels: Pixels) -> list[tuple[int, int, list[int]]]:
    """Each region's class, area and box."""
    import cc3d

    found: Any = cc3d.statistics(numbers, no_slice_conversion=True)
    boxes = found["bounding_boxes"].astype(int)[:, [2, 0, 3, 1]] + (0, 0, 1, 1)
    return list(zip(labels.tolist(), found["voxel_counts"].tolist(), boxes.tolist(), strict=True))[1:]


def resized(maps: NDArray[np.float32], size: Size) -> NDArray[np.float32]:
    return np.stack([np.asarray(Image.fromarray(each).resize(size, Image.Resampling.BILINEAR)) for each in maps])


def at_size(mask: Pixels, size: Size) -> Pixels:
    return np.array(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))


def join_masks(layout: Layout, parts: Sequence[Pixels]) -> Pixels:
    """From each tile's mask to one at the original's size."""
    return at_size(_joined(layout, parts), layout.original)


def _joined(layout: Layout, parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """[..., height, width] at the working size. A pixel comes from the tile that it lies deepest in."""
    whole = np.empty((*parts[0].shape[:-2], *layout.working[::-1]), parts[0].dtype)
    for ((left, top, _, _), (x1, y1, x2, y2)), part in zip(layout.tiles, parts, strict=True):
        whole[..., y1:y2, x1:x2] = part[..., y1 - top : y2 - top, x1 - left : x2 - left]
    return whole
