"""Soft-IoU (arXiv 1904.00853): a head learns how well each predicted box overlaps its object."""

from torch import Tensor
from torch.nn import functional

from netwright.nets.boxes import iou

_LEAST_SCORE = 0.1


def soft_iou_loss(logits: Tensor, boxes: Tensor, objects: Tensor, scores: Tensor) -> Tensor:
    """For the positives' [n] logits, their decoded boxes, their objects' boxes, and their class scores."""
    counted = (scores.detach() > _LEAST_SCORE).float()
    total = functional.binary_cross_entropy_with_logits(logits, iou(boxes.detach(), objects), counted, reduction="sum")
    return total / counted.sum().clamp(min=1)
