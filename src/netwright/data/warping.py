"""Training batches of whole images: one random affine map for each, applied to all at once."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from netwright.core.images import Pixels, Size
from netwright.data.uploading import upload

_TURN, _SCALE, _STRETCH, _SHEAR, _SHIFT = 0.15, 0.12, 0.1, 0.12, 0.12  # half-ranges; the image runs from -1 to 1


def stack(images: Sequence[Pixels], size: Size, device: torch.device) -> Tensor:
    """[N, 3, H, W], no larger than `size`. Small images of one size stay small, and are enlarged as they are warped."""

    def resized(batch: Pixels) -> Tensor:
        x = torch.from_numpy(batch).permute(0, 3, 1, 2)
        return functional.interpolate(x, size[::-1], mode="bilinear", antialias=True)

    if any(image.shape != images[0].shape for image in images):
        return upload(torch.cat([resized(np.array(image[None])) for image in images]), device).float()
    batch = np.stack(images)
    small = batch.shape[1] <= size[1] and batch.shape[2] <= size[0]
    return upload(torch.from_numpy(batch).permute(0, 3, 1, 2) if small else resized(batch), device).float()


def warp(
    images: Tensor, size: Size, flipped: NDArray[np.bool_], rng: np.random.Generator, strength: float = 1
) -> Tensor:
    """[N, H, W, 3] at `size`. `flipped` is [N, 2]: whether each is mirrored across, and down."""
    turn, scale, stretch, shear, x, y = strength * rng.uniform(-1, 1, (6, len(images)))
    across, down = (np.exp(_SCALE * scale + sign * _STRETCH * stretch) for sign in (1, -1))
    rows = [[across, _SHEAR * shear - _TURN * turn, _SHIFT * x], [_TURN * turn, down, _SHIFT * y]]
    maps = upload(
        (np.moveaxis(np.array(rows), 2, 0) * np.where(flipped, -1, 1)[..., None]).astype(np.float32), images.device
    )
    grid = functional.affine_grid(maps, [len(images), 3, size[1], size[0]], align_corners=False)
    warped = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return warped.permute(0, 2, 3, 1).contiguous()
