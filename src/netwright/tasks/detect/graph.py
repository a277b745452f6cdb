"""The whole detector as one module, from uint8 pixels to final boxes. It is what is scored and what is exported."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from netwright.nets.anchors import decode
from netwright.nets.boxes import iou
from netwright.nets.dense_head import cell_table, decode_boxes, grid_shapes
from netwright.nets.merger.merge import em_merge
from netwright.nets.network import Network, normalise
from netwright.nets.suppression import suppress
from netwright.tasks.detect.branch import Branch

_VOTE_IOU = 0.6
Outputs = tuple[Tensor, ...]  # boxes, scores, labels, image indices, and any shapes


class Suppression(NamedTuple):
    method: Literal["nms", "em-merger"] = "nms"
    overlap: float = 0.55  # of two boxes with a higher IoU, the weaker goes
    floor: float = 0.02  # lower scores add little AP and much work


class Candidates(NamedTuple):
    boxes: Tensor  # [N, n, 4]
    scores: Tensor  # [N, classes, n]
    overlaps: Tensor | None = None  # [N, 1, n]: Soft-IoU's estimates
    maps: Sequence[Tensor] = ()  # a branch's

    @property
    def ranking(self) -> Tensor:
        return self.scores if self.overlaps is None else self.scores * self.overlaps

    def above(self, floor: float) -> Outputs:
        """What a `Merger` takes: boxes, scores, weights, and groups that count the classes of each image in turn."""
        classes, count, scores = int(self.scores.shape[1]), int(self.scores.shape[2]), self.ranking.reshape(-1)
        found = (scores > floor).nonzero()[:, 0]
        group, scores = found // count, scores[found]
        rows = group // classes * count + found % count
        weights = scores.clone() if self.overlaps is None else self.overlaps.reshape(-1)[rows]
        return self.boxes.reshape(-1, 4)[rows], scores, weights, group


class Merger(NamedTuple):
    """EM-Merger. It is the same for all the models of a run, so it need be exported only once."""

    classes: int
    cap: int
    overlap: float

    def __call__(self, boxes: Tensor, scores: Tensor, weights: Tensor, groups: Tensor) -> Outputs:
        boxes, scores, groups = em_merge(boxes, scores, weights, groups, overlap=self.overlap, cap=self.cap)
        return boxes, scores, groups % self.classes, groups // self.classes


class DetectorGraph(nn.Module, ABC):
    """[N, H, W, 3] to `Outputs`, with up to `cap` boxes for each image and class."""

    def __init__(self, network: Network, classes: int, cap: int, suppression: Suppression) -> None:
        super().__init__()
        self.network, self._classes, self._cap, self.suppression = network, classes, cap, suppression

    def forward(self, images: Tensor) -> Outputs:
        return self.select(self.candidates(images), self.suppression)

    def candidates(self, images: Tensor) -> Candidates:
        outputs, maps = self.network.split(self.network(normalise(images)))
        return self._decoded(outputs)._replace(maps=maps)

    @abstractmethod
    def _decoded(self, outputs: list[Tensor]) -> Candidates: ...

    def select(self, candidates: Candidates, suppression: Suppression) -> Outputs:
        if suppression.method == "em-merger":
            return self.merger(suppression)(*candidates.above(suppression.floor))
        boxes, scores, branch = candidates.boxes, candidates.ranking, cast(Branch | None, self.network.branch)
        overlap = branch.box_overlap(suppression.overlap) if branch else suppression.overlap
        image, label, place = suppress(boxes, scores, cap=self._cap, overlap=overlap, floor=suppression.floor).unbind(1)
        found = *self._kept(boxes, scores, image, label, place), *self._owners(image, label)
        return branch.finish(candidates.maps, found, suppression.overlap) if branch else found

    def merger(self, suppression: Suppression) -> Merger:
        return Merger(self._classes, self._cap, suppression.overlap)

    def _owners(self, image: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        """The class and the image of each kept box."""
        return label, image

    def _kept(
        self, boxes: Tensor, scores: Tensor, image: Tensor, label: Tensor, place: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The boxes and scores that NMS chose."""
        return boxes[image, place], scores[image, label, place]


def detector_graph(network: Network, classes: int, cap: int, suppression: Suppression | None = None) -> DetectorGraph:
    kinds: dict[str, type[DetectorGraph]] = {"dense": _DenseGraph, "retina": _RetinaGraph, "rcnn": _RegionGraph}
    return kinds[network.architecture.head.kind](network, classes, cap, suppression or Suppression()).eval()


class _RetinaGraph(DetectorGraph):
    def _decoded(self, outputs: list[Tensor]) -> Candidates:
        logits, offsets, anchors, *overlaps = outputs
        scores, *estimates = (each.transpose(1, 2).sigmoid() for each in (logits, *overlaps))
        return Candidates(decode(offsets, anchors), scores, estimates[0] if estimates else None)


class _RegionGraph(DetectorGraph):
    """Each class has boxes of its own, so each is treated as if it were an image."""

    def _decoded(self, outputs: list[Tensor]) -> Candidates:
        boxes, scores = outputs
        count = int(scores.shape[1])
        boxes = boxes.expand(-1, -1, self._classes, -1).transpose(1, 2).reshape(-1, count, 4)
        return Candidates(boxes, scores.transpose(1, 2).reshape(-1, 1, count))

    def _owners(self, image: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        return image % self._classes, image // self._classes


class _DenseGraph(DetectorGraph):
    cells: Tensor
    neighbours: Tensor

    def __init__(self, network: Network, classes: int, cap: int, suppression: Suppression) -> None:
        super().__init__(network, classes, cap, suppression)
        size, strides = network.architecture.size, network.architecture.neck.levels
        device = next(network.parameters()).device
        self.register_buffer("cells", cell_table(size, strides, device))
        self.register_buffer("neighbours", _neighbours(grid_shapes(size, strides)).to(device))

    def _decoded(self, outputs: list[Tensor]) -> Candidates:
        levels = [
            level.reshape(-1, int(level.shape[1]), int(level.shape[2]) * int(level.shape[3])) for level in outputs
        ]
        extra = [1] * self.network.architecture.soft_iou
        logits, sides, *overlaps = (torch.cat(levels, 2) if len(levels) > 1 else levels[0]).split(
            [self._classes, int(levels[0].shape[1]) - self._classes - sum(extra), *extra], 1
        )
        boxes = decode_boxes(sides, self.cells).transpose(1, 2)
        return Candidates(boxes, logits.sigmoid(), overlaps[0].sigmoid() if overlaps else None)

    def _kept(
        self, boxes: Tensor, scores: Tensor, image: Tensor, label: Tensor, place: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each kept box moves to the score-weighted mean of those in the 3 x 3 cells around it that agree with it.
        That gains as much as a vote among all boxes, at a cost that does not grow with their number."""
        around, count = (
            self.neighbours.to(place.device).index_select(1, place),
            int(self.cells.shape[0]),
        )  # [9, kept], itself first
        votes = scores.reshape(-1)[around + (image * self._classes + label) * count]
        voters = boxes.reshape(-1, 4)[around + image * count].permute(2, 0, 1)  # [4, 9, kept]: long rows vectorise
        weights = votes * votes * (iou(voters, voters[:, :1], dim=0) > _VOTE_IOU) + self._own_vote(votes.device)
        return ((voters * weights).sum(1) / weights.sum(0)).transpose(0, 1), votes[0]

    def _own_vote(self, device: torch.device) -> Tensor:
        """Keeps a box without area, which does not even overlap itself, from dividing by zero."""
        return torch.tensor([[1e-9]] + [[0.0]] * 8, device=device)


def _neighbours(shapes: list[tuple[int, int]]) -> Tensor:
    """[9, cells]: each cell's own number, and then those around it. At a border, the nearest cell stands in."""
    tables, first = [], 0
    for columns, rows in shapes:
        numbers = torch.arange(columns * rows, dtype=torch.float32).view(1, 1, rows, columns)
        tables.append(functional.unfold(functional.pad(numbers, (1, 1, 1, 1), "replicate"), 3)[0].long() + first)
        first += columns * rows
    return torch.cat(tables, 1).roll(-4, 0)
