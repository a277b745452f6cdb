"""Cross-entropy that leans towards rare classes, and soft Dice, in which every class counts the same."""

import torch
from torch import Tensor
from torch.nn import functional

from netwright.core.images import VOID


def segment_losses(logits: Tensor, labels: Tensor, class_weights: Tensor) -> dict[str, Tensor]:
    """[N, classes, h, w] logits, which are resized to the [N, H, W] labels."""
    classes = logits.shape[1]
    logits = functional.interpolate(logits.float().contiguous(), labels.shape[1:], mode="bilinear")
    labelled = (labels != VOID).float()
    known = labels * labelled.long()
    logs = logits.log_softmax(1)
    own, weights = logs.gather(1, known[:, None])[:, 0], class_weights[known] * labelled
    entropy = -(own * weights).sum() / weights.sum().clamp(min=1e-6)

    truths = torch.bincount(known.flatten(), labelled.flatten(), classes)
    hits = logits.new_zeros(classes).index_add(0, known.flatten(), (own.exp() * labelled).flatten())
    guesses = (logs.exp() * labelled[:, None]).sum((0, 2, 3))
    present = truths > 0
    dice = ((1 - 2 * hits / (truths + guesses + 1)) * present).sum() / present.sum().clamp(min=1)
    return {"class": entropy, "dice": dice}
