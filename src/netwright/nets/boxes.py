"""Box overlap. Boxes are [..., 4]: x1, y1, x2, y2, and their leading axes broadcast."""

import torch
from torch import Tensor


def iou(a: Tensor, b: Tensor, *, generalised: bool = False, dim: int = -1) -> Tensor:
    """Intersection over union. The generalised form subtracts the empty share of the box around both.

    `dim` is the axis of the four coordinates.
    """
    (a_low, a_high), (b_low, b_high) = a.split(2, dim), b.split(2, dim)

    def area(sides: Tensor) -> Tensor:
        width, height = sides.split(1, dim)
        return width * height

    overlap = area((torch.minimum(a_high, b_high) - torch.maximum(a_low, b_low)).relu())
    union = area(a_high - a_low) + area(b_high - b_low) - overlap + 1e-6
    result = overlap / union
    if generalised:
        hull = area(torch.maximum(a_high, b_high) - torch.minimum(a_low, b_low)) + 1e-6
        result = result - (hull - union) / hull
    return result.select(dim, 0)
