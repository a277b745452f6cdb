"""The whole detector as one module, from uint8 pixels to final boxes. It is what is scored and what is exported."""

from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

from netwright.nets.boxes import iou
from netwright.nets.dense_head import cell_table, decode_boxes, grid_shapes
from netwright.nets.network import Network, normalise

GRAPH_SCORE = 0.02  # lower scores add little AP and much suppression
NMS_IOU = 0.55
_VOTE_IOU = 0.6


class DetectorGraph(nn.Module):
    """[N, H, W, 3] to `runtime.detections.OUTPUTS`."""

    cells: Tensor
    neighbours: Tensor

    def __init__(self, network: Network, classes: int, cap: int) -> None:
        super().__init__()
        self.network, self._classes, self._cap = network, classes, cap
        size, strides = network.architecture.size, network.architecture.neck.levels
        device = next(network.parameters()).device
        self.register_buffer("cells", cell_table(size, strides, device))
        self.register_buffer("neighbours", _neighbours(grid_shapes(size, strides)).to(device))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        classes, count = self._classes, int(self.cells.shape[0])
        levels = [
            level.reshape(-1, int(level.shape[1]), int(level.shape[2]) * int(level.shape[3]))
            for level in self.network(normalise(images))
        ]
        logits, sides = torch.cat(levels, 2).split([classes, int(levels[0].shape[1]) - classes], 1)
        scores = logits.sigmoid()  # [N, classes, cells]
        boxes = decode_boxes(sides, self.cells).transpose(1, 2)  # [N, cells, 4]
        image, label, cell = _Suppress.apply(boxes, scores, self._cap).unbind(1)

        # Each kept box moves to the score-weighted mean of those in the 3 x 3 cells around it that agree with it.
        # That gains as much as a vote among all boxes, at a cost that does not grow with their number.
        around = self.neighbours.index_select(1, cell)  # [9, kept], the cell itself first
        votes = scores.reshape(-1)[around + (image * classes + label) * count]
        voters = boxes.reshape(-1, 4)[around + image * count].permute(2, 0, 1)  # [4, 9, kept]: long rows vectorise
        weights = votes * votes * (iou(voters, voters[:, :1], dim=0) > _VOTE_IOU) + self._own_vote()
        return ((voters * weights).sum(1) / weights.sum(0)).transpose(0, 1), votes[0], label, image

    def _own_vote(self) -> Tensor:
        """Keeps a box without area, which does not even overlap itself, from dividing by zero."""
        return torch.tensor([[1e-9]] + [[0.0]] * 8, device=self.cells.device)


def _neighbours(shapes: list[tuple[int, int]]) -> Tensor:
    """[9, cells]: each cell's own number, and then those around it. At a border, the nearest cell stands in."""
    tables, first = [], 0
    for columns, rows in shapes:
        numbers = torch.arange(columns * rows, dtype=torch.float32).view(1, 1, rows, columns)
        tables.append(functional.unfold(functional.pad(numbers, (1, 1, 1, 1), "replicate"), 3)[0].long() + first)
        first += columns * rows
    return torch.cat(tables, 1).roll(-4, 0)


class _Suppress(torch.autograd.Function):
    """ONNX's NonMaxSuppression: [kept, 3] rows of image, class and cell, with up to `cap` for each image and class."""

    @staticmethod
    def forward(_: Any, boxes: Tensor, scores: Tensor, cap: int) -> Tensor:
        candidates = (scores > GRAPH_SCORE).nonzero()
        counts = (candidates[:, 0] * scores.shape[1] + candidates[:, 1]).unique_consecutive(return_counts=True)[1]
        kept = [candidates[:0]]
        for group in candidates.split(counts.tolist()) if len(candidates) else ():
            image, label, cell = group.T
            values = scores[image, label, cell]
            best = values.topk(min(len(values), 10 * cap)).indices  # bounds the time that an untrained model takes
            kept.append(group[best[torchvision.ops.nms(boxes[image, cell][best], values[best], NMS_IOU)[:cap]]])
        return torch.cat(kept)

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any, cap: int) -> Any:
        limits = (graph.op("Constant", value_t=torch.tensor([value])) for value in (cap, NMS_IOU, GRAPH_SCORE))
        kept = graph.op("NonMaxSuppression", boxes, scores, *limits)
        return kept.setType(boxes.type().with_dtype(torch.int64).with_sizes([None, 3]))
