"""The losses of RetinaNet, the RPN and the R-CNN heads."""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import sigmoid_focal_loss

from netwright.nets.anchors import Spread, clipped, decode, encode
from netwright.nets.proposals import Guesses
from netwright.nets.regions import Regions
from netwright.tasks.detect.guided_loss import location_loss, shape_loss
from netwright.tasks.detect.soft_iou import soft_iou_loss
from netwright.tasks.detect.targets import IGNORED, Targets, match, sample


def retina_loss(outputs: list[Tensor], targets: Targets) -> dict[str, Tensor]:
    logits, offsets, anchors, *overlaps = outputs
    matches = match(anchors.expand_as(offsets), targets, 0.5, 0.4, rescue=True)
    image, anchor = (matches >= 0).nonzero(as_tuple=True)
    objects = matches[image, anchor]
    wanted = torch.zeros_like(logits)
    wanted[image, anchor, targets.labels[objects]] = 1
    class_loss = (sigmoid_focal_loss(logits, wanted).sum(2) * targets.weights(matches)).sum()
    box_loss = (offsets[image, anchor] - encode(targets.boxes[objects], anchors[anchor])).abs().sum(1)
    count = max(1, len(objects))
    losses = {"class": class_loss / count, "box": (box_loss * targets.weights(objects)).sum() / count}
    if overlaps:
        boxes, scores = decode(offsets[image, anchor], anchors[anchor]), logits[image, anchor, targets.labels[objects]]
        losses["soft_iou"] = soft_iou_loss(
            overlaps[0][image, anchor, 0], boxes, targets.boxes[objects], scores.sigmoid()
        )
    return losses


def two_stage_loss(head: Regions, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
    guesses = head.rpn(maps)
    loss = _proposal_loss(guesses, head.rpn.spread, targets)
    if guesses.locations is not None:
        loss = loss + location_loss(guesses.locations, head.rpn, maps, targets)
        loss = loss + shape_loss(guesses.anchors, head.rpn, maps, targets)
    losses, boxes = {"proposals": loss}, head.rpn.propose(guesses, maps)
    usable = torch.ones_like(boxes[..., 0], dtype=torch.bool)
    truth, present = _padded(targets, len(boxes))
    for number, stage in enumerate(head.stages):
        # The labels' own boxes give a stage objects to learn from before any proposal is good enough.
        boxes, usable = torch.cat([truth, boxes], 1), torch.cat([present, usable], 1)
        matches = match(boxes, targets, stage.overlap, stage.overlap).masked_fill_(~usable, IGNORED)
        places = sample(matches, head.spec.samples, 0.25, targets.generator)
        images = torch.arange(len(boxes), device=boxes.device)[:, None].expand_as(places)
        boxes, matches = boxes[images, places].flatten(0, 1), matches[images, places].flatten()
        logits, offsets = stage(head.pool(maps, boxes, images.flatten()))

        (rows,) = (matches >= 0).nonzero(as_tuple=True)
        labels = targets.labels[matches[rows]]
        wanted = (matches + 1).index_put((rows,), labels + 1)  # 0 for the background, and -1 for no verdict
        class_loss = functional.cross_entropy(logits, wanted, ignore_index=-1, reduction="none")
        own = offsets[rows, labels.clamp(max=offsets.shape[1] - 1)]
        box_loss = (own - encode(targets.boxes[matches[rows]], boxes[rows], stage.spread)).abs().sum(1)
        total = (class_loss.index_add(0, rows, box_loss) * targets.weights(matches)).sum()
        losses[f"stage_{number + 1}"] = 0.5**number * total / (matches != IGNORED).sum().clamp(min=1)

        boxes = clipped(decode(offsets[:, 0].detach(), boxes, stage.spread), maps[0], head.strides[0])
        boxes, usable = boxes.unflatten(0, places.shape), places >= truth.shape[1]
    return losses


def _proposal_loss(guesses: Guesses, spread: Spread, targets: Targets) -> Tensor:
    anchors = guesses.anchors.detach()
    matches = match(anchors, targets, 0.7, 0.3, rescue=True)
    places = sample(matches, 256, 0.5, targets.generator)
    chosen, where = matches.gather(1, places), (matches >= 0).nonzero(as_tuple=True)
    class_loss = functional.binary_cross_entropy_with_logits(
        guesses.logits.gather(1, places), (chosen >= 0).float(), targets.weights(chosen), reduction="sum"
    )
    box_loss = (guesses.offsets[where] - encode(targets.boxes[matches[where]], anchors[where], spread)).abs().sum(1)
    return (class_loss + (box_loss * targets.weights(matches[where])).sum()) / (chosen != IGNORED).sum().clamp(min=1)


def _padded(targets: Targets, batch: int) -> tuple[Tensor, Tensor]:
    """The labels' boxes as [N, most in an image, 4], and which of those places are filled."""
    counts = torch.bincount(targets.images, minlength=batch)
    present = torch.arange(int(counts.max()), device=counts.device) < counts[:, None]
    return targets.boxes.new_zeros(*present.shape, 4).index_put_((present,), targets.boxes), present
