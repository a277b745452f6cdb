"""The dense head's loss, with task-aligned assignment (TOOD, arXiv 2108.07755).

Each object considers only the 5 x 5 cells around its centre on each level, so time and memory grow with the number
of objects rather than with objects times cells.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from netwright.core.images import Size
from netwright.data.uploading import upload
from netwright.nets.boxes import iou
from netwright.nets.dense_head import cell_table, decode_boxes, grid_shapes
from netwright.tasks.detect.soft_iou import soft_iou_loss
from netwright.tasks.detect.targets import Targets

_RADIUS = 2
_POSITIVES = 10  # cells for each object, at most
_SCORE_POWER, _IOU_POWER = 0.5, 4
_BOX_WEIGHT, _BINS_WEIGHT = 5.0, 1.0


class Matches(NamedTuple):
    """The same number for each object, so that no shape depends on a value. Those that it did not win have no share."""

    rows: Tensor  # [positives]: cells, numbered through the whole batch
    objects: Tensor  # [positives]
    quality: Tensor  # [positives]: the class score to aim for
    share: Tensor  # [positives]: sums to 1 over an object's cells


def dense_loss(maps: list[Tensor], targets: Targets, strides: tuple[int, ...]) -> dict[str, Tensor]:
    class_weights, size = targets.class_weights, targets.size
    classes = len(class_weights)
    cells = cell_table(size, strides, maps[0].device)
    outputs = torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps], 1).flatten(0, 1).float()
    logits, end = outputs[:, :classes], classes + (outputs.shape[1] - classes) // 4 * 4  # of the sides
    rows, objects, quality, share = assign(outputs.detach()[:, :end], classes, cells, size, strides, targets)
    labels, boxes = targets.labels[objects], targets.boxes[objects]

    wanted = (
        logits.new_zeros(logits.numel()).scatter_reduce_(0, rows * classes + labels, quality, "amax").view_as(logits)
    )
    class_loss = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none") @ class_weights
    if len(targets.ignored):
        counted = targets.counted(cells[:, :2].expand(len(maps[0]), -1, -1))
        class_loss = class_loss * (counted.flatten() | (wanted.amax(1) > 0))

    positives = outputs[rows]
    sides, centres = positives[:, classes:end], cells[rows % len(cells)]
    bins = torch.arange(sides.shape[1] // 4, device=sides.device)
    distances = torch.cat([centres[:, :2] - boxes[:, :2], boxes[:, 2:] - centres[:, :2]], 1) / centres[:, 2:]
    nearest = (1 - (distances.clamp(0, len(bins) - 1)[..., None] - bins).abs()).relu()  # split between two bins
    bins_loss = -(sides.unflatten(1, (4, len(bins))).log_softmax(2) * nearest).sum(2).mean(1)
    predicted = decode_boxes(sides.T, centres).T
    box_loss = 1 - iou(predicted, boxes, generalised=True)
    # With many classes, a softmax tells them apart long before the rare positives of the sigmoids do. With few, it
    # only distorts the scores.
    naming = min(1.0, max(0.0, math.log2(classes / 8) / 3)) * functional.cross_entropy(
        positives[:, :classes], labels, reduction="none"
    )
    # Every object weighs the same here. Weighing by quality would starve those that are not yet found.
    weights = share * class_weights[labels]
    weights = weights / weights.sum().clamp(min=1e-6)
    losses = {
        "class": class_loss.sum() / quality.sum().clamp(min=1) + naming @ weights,
        "box": (_BOX_WEIGHT * box_loss + _BINS_WEIGHT * bins_loss) @ weights,
    }
    if end < outputs.shape[1]:
        scores = logits.detach()[rows, labels].sigmoid() * (share > 0)
        losses["soft_iou"] = soft_iou_loss(positives[:, end], predicted, boxes, scores)
    return losses


def assign(
    outputs: Tensor, classes: int, cells: Tensor, size: Size, strides: tuple[int, ...], targets: Targets
) -> Matches:
    """`outputs` is [batch * cells, channels]. A cell that several objects want goes to the one it overlaps most."""
    nearby, usable = _nearby_cells(targets.boxes, size, strides)
    rows = nearby + targets.images[:, None] * len(cells)
    seen = outputs[rows.flatten()]
    boxes = decode_boxes(seen[:, classes:].T, cells[nearby.flatten()]).T.unflatten(0, rows.shape)
    overlap = iou(boxes, targets.boxes[:, None]).clamp(min=1e-4) * usable
    scores = outputs[rows, targets.labels[:, None]].sigmoid().clamp(min=1e-6)
    alignment, best = (scores**_SCORE_POWER * overlap**_IOU_POWER).topk(_POSITIVES, 1)
    rows, overlap = rows.gather(1, best), overlap.gather(1, best)
    top = overlap.new_zeros(len(outputs)).scatter_reduce_(0, rows.flatten(), overlap.flatten(), "amax")
    won = (overlap >= top[rows]) & (overlap > 0)
    alignment = alignment * won
    relative = alignment / alignment.amax(1, keepdim=True).clamp(min=1e-30)
    quality = relative * (overlap * won).amax(1, keepdim=True)
    share = relative / relative.sum(1, keepdim=True).clamp(min=1)
    objects = torch.arange(len(rows), device=rows.device)[:, None].expand_as(rows)
    return Matches(*(each.flatten() for each in (rows, objects, quality, share)))


def _nearby_cells(boxes: Tensor, size: Size, strides: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """[objects, candidates] cell numbers, and which lie in the box. The centre's own cell always counts."""
    steps = torch.arange(-_RADIUS, _RADIUS + 1, device=boxes.device)
    low, high = boxes[:, :2, None], boxes[:, 2:, None]
    numbers, usable, first = [], [], 0
    for stride, (columns, rows) in zip(strides, grid_shapes(size, strides), strict=True):
        last = upload([[columns - 1], [rows - 1]], boxes.device)
        index = torch.minimum(((low + high) / (2 * stride)).long(), last) + steps  # [objects, 2, steps]
        centre = (index + 0.5) * stride
        inside = ((centre > low) & (centre < high)) | (steps == 0)
        index = torch.minimum(index.clamp(min=0), last)
        numbers.append((first + index[:, 1, :, None] * columns + index[:, 0, None, :]).flatten(1))
        usable.append((inside[:, 1, :, None] & inside[:, 0, None, :]).flatten(1))
        first += columns * rows
    return torch.cat(numbers, 1), torch.cat(usable, 1)
