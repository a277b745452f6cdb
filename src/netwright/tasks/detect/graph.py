"""The whole detector as one module, from uint8 pixels to final boxes. It is what is scored and what is exported."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from netwright.nets.anchors import decode
from netwright.nets.boxes import iou
from netwright.nets.dense_head import cell_table, decode_boxes, grid_shapes
from netwright.nets.network import Network, normalise
from netwright.nets.suppression import suppress

GRAPH_SCORE = 0.02  # lower scores add little AP and much suppression
NMS_IOU = 0.55
_VOTE_IOU = 0.6


Outputs = tuple[Tensor, Tensor, Tensor, Tensor]  # `runtime.detections.OUTPUTS`


def detector_graph(network: Network, classes: int, cap: int) -> nn.Module:
    """A module from [N, H, W, 3] to `Outputs`, with up to `cap` boxes for each image and class."""
    kind = {"dense": _DenseGraph, "retina": _RetinaGraph, "rcnn": _RegionGraph}[network.architecture.head.kind]
    return kind(network, classes, cap).eval()


class _Graph(nn.Module):
    def __init__(self, network: Network, classes: int, cap: int) -> None:
        super().__init__()
        self.network, self._classes, self._cap = network, classes, cap

    def _suppress(self, boxes: Tensor, scores: Tensor) -> tuple[Tensor, ...]:
        return suppress(boxes, scores, cap=self._cap, overlap=NMS_IOU, floor=GRAPH_SCORE).unbind(1)


class _RetinaGraph(_Graph):
    def forward(self, images: Tensor) -> Outputs:
        logits, offsets, anchors = self.network(normalise(images))
        boxes, scores = decode(offsets, anchors), logits.transpose(1, 2).sigmoid()
        image, label, anchor = self._suppress(boxes, scores)
        return boxes[image, anchor], scores[image, label, anchor], label, image


class _RegionGraph(_Graph):
    def forward(self, images: Tensor) -> Outputs:
        boxes, scores = self.network(normalise(images))
        # Each class has boxes of its own, so each is suppressed as if it were an image.
        count = int(scores.shape[1])
        boxes = boxes.expand(-1, -1, self._classes, -1).transpose(1, 2).reshape(-1, count, 4)
        scores = scores.transpose(1, 2).reshape(-1, 1, count)
        group, _, region = self._suppress(boxes, scores)
        return boxes[group, region], scores[:, 0][group, region], group % self._classes, group // self._classes


class _DenseGraph(_Graph):
    cells: Tensor
    neighbours: Tensor

    def __init__(self, network: Network, classes: int, cap: int) -> None:
        super().__init__(network, classes, cap)
        size, strides = network.architecture.size, network.architecture.neck.levels
        device = next(network.parameters()).device
        self.register_buffer("cells", cell_table(size, strides, device))
        self.register_buffer("neighbours", _neighbours(grid_shapes(size, strides)).to(device))

    def forward(self, images: Tensor) -> Outputs:
        classes, count = self._classes, int(self.cells.shape[0])
        levels = [
            level.reshape(-1, int(level.shape[1]), int(level.shape[2]) * int(level.shape[3]))
            for level in self.network(normalise(images))
        ]
        logits, sides = torch.cat(levels, 2).split([classes, int(levels[0].shape[1]) - classes], 1)
        scores = logits.sigmoid()  # [N, classes, cells]
        boxes = decode_boxes(sides, self.cells).transpose(1, 2)  # [N, cells, 4]
        image, label, cell = self._suppress(boxes, scores)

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
