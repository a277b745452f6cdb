"""Detection as a `Task`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from netwright.core.architecture import Architecture
from netwright.core.images import Size
from netwright.data.augment import Augmenter, Placement
from netwright.data.dataset import Role, Sample
from netwright.data.uploading import upload
from netwright.nets.network import Inputs, Network, normalise
from netwright.nets.regions import Regions
from netwright.runtime.card import Thresholds
from netwright.runtime.shapes import reader
from netwright.tasks.base import Task, balancing_weights
from netwright.tasks.detect.anchor_losses import retina_loss, two_stage_loss
from netwright.tasks.detect.dense_loss import dense_loss
from netwright.tasks.detect.graph import Suppression, detector_graph
from netwright.tasks.detect.metrics import Objective, Truth, detection_cap
from netwright.tasks.detect.targets import Targets
from netwright.tasks.detect.validator import SUPPRESSIONS, DetectionValidator


class Placed(NamedTuple):
    """A sample's objects in a crop."""

    sample: Sample
    placement: Placement
    boxes: NDArray[np.float64]
    visible: NDArray[np.bool_]


class DetectionTask(Task):
    suppressions: tuple[Suppression, ...] = SUPPRESSIONS
    validating: type[DetectionValidator] = DetectionValidator

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        train, validation = self.dataset.split("train"), self.dataset.split("val")
        self._cap = detection_cap(train + validation)
        self._objective = Objective(self.metric, sum(sample.objects for sample in validation) / len(validation))
        self._options = [each for each in self.suppressions if self.suppression in ("auto", each.method)]
        counts = np.bincount(np.concatenate([s.labels for s in train]), minlength=self.num_classes)
        self._class_weights = balancing_weights(counts, 25)

    def crop(self, architecture: Architecture) -> Size:
        """It holds the largest objects, with surroundings if those are cheap. Small crops mean more steps."""
        least = self.recipe.least_crop
        longest = self.statistics.longest * architecture.side(self.statistics.image_side)
        return self._square_crop(max(least, min(1.5 * longest, max(1.5 * least, longest))), architecture)

    def batch(
        self, samples: Sequence[Sample], architecture: Architecture, augmenter: Augmenter
    ) -> tuple[Tensor, Targets]:
        images, crops = self._crops(samples, architecture, size := self.crop(architecture), augmenter)
        targets = self._targets(crops, size, augmenter)
        return normalise(augmenter.recolour(images)), targets

    def _crops(
        self, samples: Sequence[Sample], architecture: Architecture, size: Size, augmenter: Augmenter
    ) -> tuple[Tensor, list[Placed]]:
        samples, images, placements = augmenter.crops(samples, self.cache, architecture, size)
        pairs = zip(samples, placements, strict=True)
        return images, [Placed(sample, placement, *placement.boxes(sample.boxes)) for sample, placement in pairs]

    def _targets(self, crops: Sequence[Placed], size: Size, augmenter: Augmenter) -> Targets:
        tables, device = [], augmenter.device
        for i, (sample, _, moved, visible) in enumerate(crops):
            table = np.column_stack([moved, np.full(len(moved), i), sample.labels, sample.roles])
            tables.append(table[visible | (sample.roles != Role.OBJECT)])
        table = np.concatenate(tables).astype(np.float32)
        objects, ignored = (upload(table[(table[:, 6] == Role.OBJECT) == wanted], device) for wanted in (True, False))
        generator = torch.Generator().manual_seed(int(augmenter.rng.integers(2**63)))
        boxes, labels, owners = objects[:, :4], objects[:, 5].long(), objects[:, 4].long()
        return Targets(boxes, labels, owners, ignored[:, :5], upload(self._class_weights, device), size, generator)

    def losses(self, network: Network, images: Inputs, targets: Targets, progress: float = 0) -> dict[str, Tensor]:
        if isinstance(network.head, Regions):
            levels, maps = network.fork(images)
            return two_stage_loss(network.head, levels, targets) | self._shape_losses(network, maps, targets)
        (outputs, maps), architecture = network.split(network(images)), network.architecture
        losses = self._shape_losses(network, maps, targets)
        with torch.autocast(targets.boxes.device.type, enabled=False):
            if architecture.head.kind == "retina":
                return retina_loss(outputs, targets) | losses
            return dense_loss(outputs, targets, architecture.neck.levels) | losses

    def _shape_losses(self, network: Network, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        return {}

    @staticmethod
    def build_graph(network: Network, classes: int, thresholds: Thresholds | None = None) -> nn.Module:
        if thresholds is None:
            return detector_graph(network, classes, 300)
        suppression = Suppression(thresholds.suppression, thresholds.nms_iou, thresholds.graph_score)
        return detector_graph(network, classes, thresholds.max_detections, suppression)

    def graph(self, network: Network, choice: Suppression | None = None) -> nn.Module:
        return detector_graph(network, len(self.dataset.classes), self._cap, choice or self._options[0])

    def reported(self, fitness: float) -> float:
        return self._objective.reported(fitness)

    def validator(self, samples: Sequence[Sample]) -> DetectionValidator:
        truth, read = Truth(samples, self.dataset.classes, self._cap), reader(self.dataset.spec, self.dataset.skeleton)
        return self.validating(truth, self.cache, self._objective, self._options, read)
