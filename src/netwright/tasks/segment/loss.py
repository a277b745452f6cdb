"""Cross-entropy that leans towards rare classes, and soft Dice, in which every class counts the same."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from netwright.core.images import VOID
from netwright.data.uploading import upload

_PRESENCE_WEIGHT = 0.3


def segment_losses(
    logits: Tensor, labels: Tensor, class_weights: Tensor, rare: Sequence[int] = ()
) -> dict[str, Tensor]:
    """[N, classes, h, w] logits, which are resized to the [N, H, W] labels."""
    classes = logits.shape[1]
    logits = functional.interpolate(logits.float().contiguous(), labels.shape[1:], mode="bilinear")
    labelled = (labels != VOID).float()
    known = labels * labelled.long()
    logs = logits.log_softmax(1)
    own, weights = logs.gather(1, known[:, None])[:, 0], class_weights[known] * labelled
    entropy = -(own * weights).sum() / weights.sum().clamp(min=1e-6)

    truths = logits.new_zeros(classes).index_add(0, known.flatten(), labelled.flatten())
    hits = logits.new_zeros(classes).index_add(0, known.flatten(), (own.exp() * labelled).flatten())
    found = logs.exp() * labelled[:, None]
    guesses = found.sum((0, 2, 3))
    present = truths > 0
    dice = ((1 - 2 * hits / (truths + guesses + 1)) * present).sum() / present.sum().clamp(min=1)
    losses = {"class": entropy, "dice": dice}
    return losses | (_by_image(found, labels, upload(list(rare), labels.device)) if rare else {})


def _by_image(found: Tensor, labels: Tensor, rare: Tensor) -> dict[str, Tensor]:
    """For the rare classes. A speck in one image counts as much as a large patch in another, and so
    does a false speck in an image that has none."""
    found, wanted = found[:, rare], (labels[:, None] == rare[:, None, None]).float()
    overlap, total, occurs = (found * wanted).sum((2, 3)), (found + wanted).sum((2, 3)), wanted.amax((2, 3))
    dice = ((1 - 2 * overlap / (total + 1)) * occurs).sum() / occurs.sum().clamp(min=1)
    right = torch.where(occurs > 0, (found * wanted).amax((2, 3)), 1 - found.amax((2, 3)))
    return {"rare": dice, "presence": -_PRESENCE_WEIGHT * (right + 1e-3).log().mean()}
