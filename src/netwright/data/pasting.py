"""Resizes pieces of images and puts each on a grey canvas, with the filter of `core.images.fit`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from netwright.core.images import PADDING, Pixels, Size
from netwright.data.uploading import upload


class Piece(NamedTuple):
    pixels: Pixels
    size: NDArray[np.int64]  # on the canvas; like the rest, [2]: across and down
    corner: NDArray[np.int64]
    flipped: NDArray[np.bool_]


def paste(pieces: Sequence[Piece], canvas: Size) -> Tensor:
    """[N, H, W, 3], one by one on the CPU, where torch's filter is several times faster than Pillow's."""
    batch = torch.full((len(pieces), canvas[1], canvas[0], 3), PADDING, dtype=torch.uint8)
    for image, (pixels, (width, height), (left, top), flipped) in zip(batch.numpy(), pieces, strict=True):
        part = torch.from_numpy(pixels.copy())[None].permute(0, 3, 1, 2)
        part = functional.interpolate(part, (int(height), int(width)), mode="bilinear", antialias=True)
        part = part[0].permute(1, 2, 0).flip([1 - axis for axis in (0, 1) if flipped[axis]])
        image[top : top + height, left : left + width] = part.numpy()
    return batch


def paste_at_once(pieces: Sequence[Piece], canvas: Size, device: torch.device) -> Tensor:
    """The same as two matrix products for the whole batch, which suits a GPU."""
    extents = np.array([piece.pixels.shape[1::-1] for piece in pieces])
    sources = torch.empty((len(pieces), *extents.max(0)[::-1], 3), dtype=torch.uint8, pin_memory=device.type == "cuda")
    for source, piece, (width, height) in zip(sources.numpy(), pieces, extents, strict=True):
        source[:height, :width] = piece.pixels  # what lies beyond it gets no weight
    table = np.array([(extent, *piece[1:]) for piece, extent in zip(pieces, extents, strict=True)], np.float32)
    columns, rows = upload(table, device).permute(2, 1, 0)[..., None, None]
    across, down = _weights(columns, canvas[0], sources.shape[2]), _weights(rows, canvas[1], sources.shape[1])
    x = upload(sources, device).float() - PADDING
    return torch.einsum("nyh,nhwc,nxw->nyxc", down, x, across).add_(PADDING).contiguous()


def _weights(table: Tensor, outputs: int, inputs: int) -> Tensor:
    """[N, outputs, inputs] along one axis. An output that its piece does not cover has none."""
    extent, size, corner, flipped = table
    places = torch.arange(outputs, device=table.device)[:, None] + 0.5 - corner
    sources, step = torch.arange(inputs, device=table.device) + 0.5, extent / size
    centres = torch.where(flipped > 0, size - places, places) * step
    weights = (1 - (sources - centres).abs() / step.clamp(min=1)).relu_() * (sources < extent)
    return weights * (((places > 0) & (places < size)) / weights.sum(2, keepdim=True).clamp(min=1e-6))
