"""Deformable convolution (arXiv 1703.06211)."""

import numpy as np
import torch
import torchvision
from torch import Tensor
from torch.nn import functional


class DeformableConv2d(torchvision.ops.DeformConv2d):  # type: ignore[misc]
    """torchvision's 3 x 3 operator, with padding 1 and no bias.

    Off the GPU it is spelt as a bilinear lookup and a 1 x 1 convolution. That exports to standard ONNX operators, and
    trains several times faster than torchvision's CPU kernel.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)

    def forward(self, x: Tensor, offsets: Tensor) -> Tensor:
        """`offsets` is [N, groups * 9 * 2, h, w]: for each group of channels and each tap, a step down and right."""
        if x.is_cuda:
            return super().forward(x, offsets)
        channels, rows, columns = map(int, x.shape[1:])
        groups = int(offsets.shape[1]) // 18
        down, right, row, column = np.meshgrid((-1, 0, 1), (-1, 0, 1), range(rows), range(columns), indexing="ij")
        taps = torch.tensor(np.stack([column + right, row + down], -1).reshape(9, rows, columns, 2) + 0.5).float()
        steps = offsets.float().reshape(-1, 9, 2, rows, columns)
        points = taps + torch.stack([steps[:, :, 1], steps[:, :, 0]], -1)
        grid = (points * torch.tensor([2 / columns, 2 / rows]) - 1).reshape(-1, 9 * rows, columns, 2)
        seen = functional.grid_sample(
            x.float().reshape(-1, channels // groups, rows, columns), grid, align_corners=False
        )
        return torch.conv2d(seen.reshape(-1, channels * 9, rows, columns), self.weight.reshape(-1, channels * 9, 1, 1))
