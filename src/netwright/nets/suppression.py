"""Non-maximum suppression that is the same in torch and in an exported graph."""

from typing import Any

import torch
import torchvision
from torch import Tensor
from torch.nn import functional


def suppress(boxes: Tensor, scores: Tensor, *, cap: int, overlap: float, floor: float) -> Tensor:
    """[N, n, 4] boxes and their [N, classes, n] scores to [kept, 3] rows of image, class and box.

    Each image and class keeps up to `cap` boxes with scores above `floor` and IoUs of at most `overlap`.
    """
    if torch.compiler.is_exporting():
        return (_as_operator if torch.onnx.is_in_onnx_export() else _at_once)(boxes, scores, cap, overlap, floor)
    return _Suppress.apply(boxes, scores, cap, overlap, floor)


@torch.library.custom_op("netwright::suppress", mutates_args=())
def _as_operator(boxes: Tensor, scores: Tensor, cap: int, overlap: float, floor: float) -> Tensor:
    """One node, which the ONNX exporter translates to NonMaxSuppression."""
    return _Suppress.apply(boxes, scores, cap, overlap, floor)


@_as_operator.register_fake
def _shape(boxes: Tensor, *_: object) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), 3, dtype=torch.long)


def _at_once(boxes: Tensor, scores: Tensor, cap: int, overlap: float, floor: float) -> Tensor:
    """For torch.export, which cannot follow a loop over what was found. Each group's boxes are moved clear of the
    others', which makes it slower."""
    candidates = (scores > floor).nonzero()
    image, label, cell = candidates.unbind(1)
    group, span = image * scores.shape[1] + label, boxes.max() - boxes.min() + 1
    # An exported NMS insists on keeping two boxes or more, so two without area take part, and come last.
    moved = functional.pad(boxes[image, cell].double() + group[:, None] * span.double(), (0, 0, 0, 2))
    order = torchvision.ops.nms(moved, functional.pad(scores[image, label, cell].double(), (0, 2)), overlap)[:-2]
    members = group[order, None] == torch.arange(scores.shape[0] * scores.shape[1])
    return candidates[order[(members.cumsum(0) * members).sum(1) <= cap]]


class _Suppress(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, boxes: Tensor, scores: Tensor, cap: int, overlap: float, floor: float) -> Tensor:
        candidates = (scores > floor).nonzero()
        counts = (candidates[:, 0] * scores.shape[1] + candidates[:, 1]).unique_consecutive(return_counts=True)[1]
        kept = [candidates[:0]]
        for group in candidates.split(counts.tolist()) if len(candidates) else ():
            image, label, cell = group.T
            values = scores[image, label, cell]
            best = values.topk(min(len(values), 10 * cap)).indices  # bounds the time that an untrained model takes
            kept.append(group[best[torchvision.ops.nms(boxes[image, cell][best], values[best], overlap)[:cap]]])
        return torch.cat(kept)

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any, cap: int, overlap: float, floor: float) -> Any:
        limits = (graph.op("Constant", value_t=torch.tensor([value])) for value in (cap, overlap, floor))
        kept = graph.op("NonMaxSuppression", boxes, scores, *limits)
        return kept.setType(boxes.type().with_dtype(torch.int64).with_sizes([None, 3]))
