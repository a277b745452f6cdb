"""Training batches: random crops at random scales, and colour changes over the whole batch at once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from netwright.core.architecture import Architecture
from netwright.core.images import PADDING, VOID, Pixels, Size
from netwright.core.parts import working_size
from netwright.core.recipe import DEFAULT_RECIPE, Recipe
from netwright.data.cache import ImageCache
from netwright.data.dataset import Sample
from netwright.data.pasting import Piece, paste, paste_at_once
from netwright.data.uploading import upload

_EDGE_BIAS = 0.15  # crops are drawn from beyond the image and pushed back in, or borders would rarely be seen
_VISIBLE = 0.3  # a box with less of its area in the crop is left out
_LARGE_IMAGE = 4_000_000  # pixels
_CPU = torch.device("cpu")
type Foci = Callable[[Sample], NDArray[np.float32]]  # [n, 4] boxes around what a crop should hold


def _boxes(sample: Sample) -> NDArray[np.float32]:
    return sample.boxes


@dataclass(frozen=True)
class Flips:
    horizontal: bool = False
    vertical: bool = False
    barred: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())  # for each way, the classes that must not be flipped

    @property
    def ways(self) -> tuple[bool, bool]:
        return self.horizontal, self.vertical

    def draw(self, sample: Sample, rng: np.random.Generator) -> NDArray[np.bool_]:
        """[2]: whether to flip a training image each way."""
        present = set(sample.labels.tolist())
        return (rng.random(2) < 0.5) & self.ways & [present.isdisjoint(each) for each in self.barred]

    def mirror(self, pixels: Pixels) -> Pixels:
        return pixels[:: -1 if self.vertical else 1, :: -1 if self.horizontal else 1]


NO_FLIPS = Flips()


class Placement(NamedTuple):
    """Where an original's points land in a crop: `point * scale + shift`, if that lies in `window`."""

    scale: NDArray[np.float64]  # [2]; negative along a flipped axis
    shift: NDArray[np.float64]  # [2]
    window: NDArray[np.int64]  # [4]: x1, y1, x2, y2

    def boxes(self, boxes: NDArray[np.float32]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """The boxes moved and clipped, and which of them are visible enough to keep."""
        corners = np.sort(boxes.reshape(-1, 2, 2) * self.scale + self.shift, axis=1)
        low, high = self.window[:2], self.window[2:]
        clipped = corners.clip(low, high)
        whole, seen = ((each[:, 1] - each[:, 0]).prod(1) for each in (corners, clipped))
        return clipped.reshape(-1, 4), seen > _VISIBLE * np.minimum(whole, (high - low).prod() / 2)

    def mask(self, labels: Pixels, crop: Size, stride: int) -> Pixels:
        """The nearest label to the middle of each `stride` x `stride` square of the crop; VOID outside the window."""
        counts = [-(-side // stride) for side in crop]
        points = [(np.arange(count) + 0.5) * side / count for side, count in zip(crop, counts, strict=True)]
        x, y = (
            ((points[i] - self.shift[i]) / self.scale[i]).astype(int).clip(0, labels.shape[1 - i] - 1) for i in (0, 1)
        )
        across, down = ((points[i] >= self.window[i]) & (points[i] <= self.window[i + 2]) for i in (0, 1))
        return np.where(down[:, None] & across, labels[y][:, x], VOID).astype(np.uint8)


@dataclass(frozen=True)
class Augmenter:
    """Draws the random changes of a batch, and makes the batch on `device`."""

    rng: np.random.Generator
    recipe: Recipe = DEFAULT_RECIPE
    flips: Flips = NO_FLIPS
    device: torch.device = _CPU
    cuts: list[tuple[Sample, Placement]] = field(default_factory=list)  # all the crops that it has made

    def crops(
        self, samples: Sequence[Sample], cache: ImageCache, architecture: Architecture, crop: Size, foci: Foci = _boxes
    ) -> tuple[Sequence[Sample], Tensor, list[Placement]]:
        """Crops at about the architecture's scale, and the sample that each is from."""
        if architecture.tiling and math.prod(samples[0].size) > _LARGE_IMAGE:  # slow to decode, and it holds many crops
            samples = [samples[i % max(2, len(samples) // 2)] for i in range(len(samples))]
        sizes = [working_size(sample.size, architecture.size, architecture.tiling) for sample in samples]
        return samples, *self.cut(cache.get(samples), samples, sizes, crop, foci)

    def cut(
        self,
        images: Sequence[Pixels],
        samples: Sequence[Sample],
        sizes: Sequence[Size],
        crop: Size,
        foci: Foci = _boxes,
    ) -> tuple[Tensor, list[Placement]]:
        """[N, H, W, 3] crops of size `crop`, at about the scale at which the images have `sizes`."""
        room, recipe, rng = np.array(crop), self.recipe, self.rng
        pieces, placements = [], []
        for pixels, sample, working in zip(images, samples, sizes, strict=True):
            extent = np.array(pixels.shape[1::-1])
            jitter = np.exp(recipe.scale * rng.uniform(-1, 1) + recipe.stretch * rng.uniform(-1, 1, 2))
            scale = jitter * working / extent
            taken = np.rint(room / scale).clip(1, extent).astype(int)
            start = rng.uniform(-_EDGE_BIAS * taken, extent - taken + _EDGE_BIAS * taken)
            if len(boxes := foci(sample)) and rng.random() < 0.5:  # make sure of one, for sets in which they are rare
                box = boxes[rng.integers(len(boxes))] * np.tile(extent / sample.size, 2)
                start = (box[:2] + box[2:]) / 2 - taken * rng.uniform(0.2, 0.8, 2)
            start = start.clip(0, extent - taken).astype(int)
            size = np.rint(taken * scale).clip(1, room).astype(int)
            corner = rng.integers(room - size + 1)
            flipped = self.flips.draw(sample, rng)
            part = pixels[start[1] : start[1] + taken[1], start[0] : start[0] + taken[0]]
            pieces.append(Piece(part, size, corner, flipped))
            signed = np.where(flipped, -1, 1) * size / taken
            shift = corner + flipped * size - start * signed
            placements.append(Placement(signed * extent / sample.size, shift, np.concatenate([corner, corner + size])))
        self.cuts.extend(zip(samples, placements, strict=True))
        pasted = paste(pieces, crop) if self.device.type == "cpu" else paste_at_once(pieces, crop, self.device)
        return pasted, placements

    def recolour(self, images: Tensor) -> Tensor:
        """Change contrast and brightness. Hue stays, since it often decides the class."""
        draws = self.rng.uniform(-1, 1, (len(images), 1, 1, 1, 2)) * (self.recipe.contrast, self.recipe.brightness)
        contrast, brightness = upload(draws.astype(np.float32), images.device).unbind(4)
        return images.float().mul_(1 + contrast).add_(brightness - PADDING * contrast)
