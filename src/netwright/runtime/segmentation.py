"""What a segmenter found in one image."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from netwright.core.images import Pixels
from netwright.runtime.tiles import Layout


@dataclass(frozen=True, eq=False)
class Segmentation:
    mask: Pixels  # [height, width] of the upright original: indices into `classes` and `class_ids`
    classes: Sequence[str]
    class_ids: Sequence[int | str]

    @property
    def pixels(self) -> dict[str, int]:
        """How many each class has."""
        return dict(zip(self.classes, Image.fromarray(self.mask).histogram(), strict=False))

    def to_dict(self) -> dict[str, Any]:
        return {"pixels": +Counter(self.pixels)}

    def describe(self) -> str:
        return ", ".join(f"{n / self.mask.size:.1%} {name}" for name, n in (+Counter(self.pixels)).most_common())

    def to_row(self) -> list[tuple[str, object]]:
        return [("count", self.mask.size), *self.pixels.items()]


def join_masks(layout: Layout, parts: Sequence[Pixels]) -> Pixels:
    """From each tile's mask to one at the original's size. A pixel comes from the tile that it lies deepest in."""
    mask = np.empty(layout.working[::-1], np.uint8)
    for ((left, top, _, _), (x1, y1, x2, y2)), part in zip(layout.tiles, parts, strict=True):
        mask[y1:y2, x1:x2] = part[y1 - top : y2 - top, x1 - left : x2 - left]
    return np.array(Image.fromarray(mask).resize(layout.original, Image.Resampling.NEAREST))
