"""Training batches: random crops at random scales, and colour changes over the whole batch at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from netwright.core.images import PADDING, Pixels, Size
from netwright.data.dataset import Sample

_SCALE, _STRETCH = 0.25, 0.1  # half-ranges, in natural logarithms
_EDGE_BIAS = 0.15  # crops are drawn from beyond the image and pushed back in, or borders would rarely be seen
_VISIBLE = 0.3  # a box with less of its area in the crop is left out
_CONTRAST, _BRIGHTNESS = 0.2, 24


class Flips(NamedTuple):
    horizontal: bool = False
    vertical: bool = False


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


def crop_batch(
    images: Sequence[Pixels],
    samples: Sequence[Sample],
    sizes: Sequence[Size],
    crop: Size,
    flips: Flips,
    rng: np.random.Generator,
) -> tuple[Tensor, list[Placement]]:
    """[N, H, W, 3] crops of size `crop`, at about the scale at which the images have `sizes`."""
    batch = np.full((len(images), crop[1], crop[0], 3), PADDING, np.uint8)
    room = np.array(crop)
    placements = []
    for canvas, pixels, sample, working in zip(batch, images, samples, sizes, strict=True):
        extent = np.array(pixels.shape[1::-1])
        jitter = np.exp(rng.uniform(-_SCALE, _SCALE) + rng.uniform(-_STRETCH, _STRETCH, 2))
        scale = jitter * working / extent
        taken = np.rint(room / scale).clip(1, extent).astype(int)
        start = rng.uniform(-_EDGE_BIAS * taken, extent - taken + _EDGE_BIAS * taken)
        if len(sample.boxes) and rng.random() < 0.5:  # make sure of an object, for sets in which they are rare
            box = sample.boxes[rng.integers(len(sample.boxes))] * np.tile(extent / sample.size, 2)
            start = (box[:2] + box[2:]) / 2 - taken * rng.uniform(0.2, 0.8, 2)
        start = start.clip(0, extent - taken).astype(int)
        size = np.rint(taken * scale).clip(1, room).astype(int)
        corner = rng.integers(room - size + 1)
        flipped = (rng.random(2) < 0.5) & flips
        part = torch.from_numpy(pixels[start[1] : start[1] + taken[1], start[0] : start[0] + taken[0]].copy())
        # The same filter as `core.images.fit`; torch's is vectorised, and several times faster than Pillow's.
        part = functional.interpolate(
            part[None].permute(0, 3, 1, 2), size[::-1].tolist(), mode="bilinear", antialias=True
        )
        part = part[0].permute(1, 2, 0).flip([1 - axis for axis in (0, 1) if flipped[axis]])
        canvas[corner[1] : corner[1] + size[1], corner[0] : corner[0] + size[0]] = part.numpy()
        signed = np.where(flipped, -1, 1) * size / taken
        shift = corner + flipped * size - start * signed
        placements.append(Placement(signed * extent / sample.size, shift, np.concatenate([corner, corner + size])))
    return torch.from_numpy(batch), placements


def jitter_colour(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Change contrast and brightness, on the images' device. Hue stays, since it often decides the class."""
    contrast, brightness = torch.from_numpy(rng.uniform(-1, 1, (2, len(images), 1, 1, 1)).astype(np.float32)).to(
        images.device
    )
    return images.float().mul_(1 + _CONTRAST * contrast).add_(_BRIGHTNESS * brightness - PADDING * _CONTRAST * contrast)
