"""Training for detectors whose boxes carry shapes. As in Mask R-CNN, the branch learns apart from the head, here on
labelled boxes that are moved a little."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from netwright.core.images import Size
from netwright.data.augment import Augmenter
from netwright.data.dataset import Role
from netwright.data.uploading import upload
from netwright.nets.network import Network
from netwright.tasks.detect.branch import Branch, Regions
from netwright.tasks.detect.targets import Targets
from netwright.tasks.detect.task import DetectionTask, Placed
from netwright.tasks.detect.validator import SUPPRESSIONS

FLOOR = 0.04  # the least score, above a plain detector's since each box takes more work
_JITTER = 0.05  # the deviation of a box's side from its place, as a share of the box's extent


class ShapedTask(DetectionTask):
    suppressions = tuple(each._replace(floor=FLOOR) for each in SUPPRESSIONS if each.method == "nms")
    regions, copies = 6, 3  # at most: for each image of a batch, and of one object

    @abstractmethod
    def wanted(self, crop: Placed, rows: NDArray[np.int64], boxes: NDArray[np.float64]) -> NDArray[Any]:
        """What the branch should make of `boxes`, which lie near those objects of a crop."""

    def _targets(self, crops: Sequence[Placed], size: Size, augmenter: Augmenter) -> Targets:
        rng, tables, wanted = augmenter.rng, [], []
        objects = [np.flatnonzero(each.visible & (each.sample.roles == Role.OBJECT)) for each in crops]
        share = min(self.copies, self.regions * len(crops) / max(1, sum(map(len, objects))))
        for i, (crop, rows) in enumerate(zip(crops, objects, strict=True)):
            rows = rows.repeat((share + rng.random(len(rows))).astype(int))
            boxes = crop.boxes[rows]
            boxes = boxes + np.tile(boxes[:, 2:] - boxes[:, :2], 2) * rng.normal(0, _JITTER, boxes.shape)
            tables.append(np.column_stack([boxes, crop.sample.labels[rows], np.full(len(rows), i)]))
            wanted.append(self.wanted(crop, rows, boxes))
        table, values = (upload(np.concatenate(each, dtype=np.float32), augmenter.device) for each in (tables, wanted))
        shapes = Regions(table[:, :4], table[:, 4].long(), table[:, 5].long()), values
        return super()._targets(crops, size, augmenter)._replace(shapes=shapes)

    def _shape_losses(self, network: Network, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        regions, wanted = targets.shapes
        with torch.autocast(wanted.device.type, enabled=False):
            losses = cast(Branch, network.branch).losses(maps, regions, wanted)
        weights = targets.class_weights[regions.labels]
        return {name: each @ weights / weights.sum().clamp(min=1e-6) for name, each in losses.items()}
