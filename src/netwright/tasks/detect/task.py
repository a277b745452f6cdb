"""Detection as a `Task`."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from netwright.core.architecture import Architecture
from netwright.data.augment import Flips, crop_samples, jitter_colour
from netwright.data.cache import ImageCache
from netwright.data.dataset import Dataset, Role, Sample
from netwright.data.statistics import Statistics
from netwright.nets.network import Network, normalise
from netwright.nets.regions import Regions
from netwright.runtime.detections import OUTPUTS
from netwright.tasks.base import balancing_weights
from netwright.tasks.detect.anchor_losses import retina_loss, two_stage_loss
from netwright.tasks.detect.dense_loss import dense_loss
from netwright.tasks.detect.graph import Suppression, detector_graph
from netwright.tasks.detect.judge import SUPPRESSIONS, DetectionJudge
from netwright.tasks.detect.metrics import Objective, Truth, detection_cap
from netwright.tasks.detect.targets import Targets


class Detection:
    output_names: tuple[str, ...] = OUTPUTS

    def __init__(
        self,
        dataset: Dataset,
        statistics: Statistics,
        cache: ImageCache,
        least_crop: int,
        *,
        metric: str = "ap",
        suppression: str = "auto",
    ) -> None:
        self._dataset, self._statistics, self._cache, self._least_crop = dataset, statistics, cache, least_crop
        train, validation = dataset.split("train"), dataset.split("val")
        self._cap = detection_cap(train + validation)
        self.metric = metric
        self._objective = Objective(metric, sum(sample.objects for sample in validation) / len(validation))
        self._options = [each for each in SUPPRESSIONS if suppression in ("auto", each.method)]
        counts = np.bincount(np.concatenate([s.labels for s in train]), minlength=len(dataset.classes))
        self._class_weights = balancing_weights(counts, 25)

    def batch(
        self,
        samples: Sequence[Sample],
        architecture: Architecture,
        flips: Flips,
        rng: np.random.Generator,
        device: torch.device,
    ) -> tuple[Tensor, Targets]:
        # A crop only needs to hold the largest objects with some surroundings. Small crops mean more steps.
        longest = self._statistics.longest * architecture.side(self._statistics.image_side)
        side = max(self._least_crop, 1.5 * longest)
        samples, images, placements = crop_samples(samples, self._cache, architecture, side, flips, rng, device)
        crop = images.shape[2], images.shape[1]
        tables = []
        for i, (sample, placement) in enumerate(zip(samples, placements, strict=True)):
            moved, visible = placement.boxes(sample.boxes)
            table = np.column_stack([moved, np.full(len(moved), i), sample.labels, sample.roles])
            tables.append(table[visible | (sample.roles != Role.OBJECT)])
        table = np.concatenate(tables).astype(np.float32)
        objects, ignored = (
            torch.from_numpy(table[(table[:, 6] == Role.OBJECT) == wanted]).to(device) for wanted in (True, False)
        )
        generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
        boxes, labels, owners = objects[:, :4], objects[:, 5].long(), objects[:, 4].long()
        targets = Targets(boxes, labels, owners, ignored[:, :5], self._class_weights.to(device), crop, generator)
        return normalise(jitter_colour(images, rng)), targets

    def loss(self, network: Network, images: Tensor, targets: Targets) -> Tensor:
        if isinstance(network.head, Regions):
            return two_stage_loss(network.head, network.features(images), targets)
        outputs, architecture = network(images), network.architecture
        with torch.autocast(images.device.type, enabled=False):
            if architecture.head.kind == "retina":
                return retina_loss(outputs, targets)
            return dense_loss(outputs, targets, architecture.neck.levels)

    def graph(self, network: Network, choice: Suppression | None = None) -> nn.Module:
        return detector_graph(network, len(self._dataset.classes), self._cap, choice or self._options[0])

    def reported(self, merit: float) -> float:
        return self._objective.reported(merit)

    def judge(self, samples: Sequence[Sample]) -> DetectionJudge:
        truth = Truth(samples, self._dataset.classes, self._cap)
        return DetectionJudge(truth, self._cache, self._objective, self._options)
