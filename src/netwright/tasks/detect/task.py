"""Detection as a `Task`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from netwright.core.architecture import Architecture
from netwright.core.images import Size
from netwright.data.augment import Augmenter
from netwright.data.dataset import Role, Sample
from netwright.data.uploading import upload
from netwright.nets.network import Inputs, Network, normalise
from netwright.nets.regions import Regions
from netwright.runtime.card import Thresholds
from netwright.tasks.base import Task, balancing_weights
from netwright.tasks.detect.anchor_losses import retina_loss, two_stage_loss
from netwright.tasks.detect.dense_loss import dense_loss
from netwright.tasks.detect.graph import Suppression, detector_graph
from netwright.tasks.detect.metrics import Objective, Truth, detection_cap
from netwright.tasks.detect.targets import Targets
from netwright.tasks.detect.validator import SUPPRESSIONS, DetectionValidator


class DetectionTask(Task):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        train, validation = self.dataset.split("train"), self.dataset.split("val")
        self._cap = detection_cap(train + validation)
        self._objective = Objective(self.metric, sum(sample.objects for sample in validation) / len(validation))
        self._options = [each for each in SUPPRESSIONS if self.suppression in ("auto", each.method)]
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
        crop, device = self.crop(architecture), augmenter.device
        samples, images, placements = augmenter.crops(samples, self.cache, architecture, crop)
        tables = []
        for i, (sample, placement) in enumerate(zip(samples, placements, strict=True)):
            moved, visible = placement.boxes(sample.boxes)
            table = np.column_stack([moved, np.full(len(moved), i), sample.labels, sample.roles])
            tables.append(table[visible | (sample.roles != Role.OBJECT)])
        table = np.concatenate(tables).astype(np.float32)
        objects, ignored = (upload(table[(table[:, 6] == Role.OBJECT) == wanted], device) for wanted in (True, False))
        generator = torch.Generator().manual_seed(int(augmenter.rng.integers(2**63)))
        boxes, labels, owners = objects[:, :4], objects[:, 5].long(), objects[:, 4].long()
        targets = Targets(boxes, labels, owners, ignored[:, :5], upload(self._class_weights, device), crop, generator)
        return normalise(augmenter.recolour(images)), targets

    def losses(self, network: Network, images: Inputs, targets: Targets, progress: float = 0) -> dict[str, Tensor]:
        if isinstance(network.head, Regions):
            return two_stage_loss(network.head, network.features(images), targets)
        outputs, architecture = network(images), network.architecture
        with torch.autocast(targets.boxes.device.type, enabled=False):
            if architecture.head.kind == "retina":
                return retina_loss(outputs, targets)
            return dense_loss(outputs, targets, architecture.neck.levels)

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
        truth = Truth(samples, self.dataset.classes, self._cap)
        return DetectionValidator(truth, self.cache, self._objective, self._options)
