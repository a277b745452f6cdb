"""Detection as a `Task`."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from netwright.core.architecture import Architecture
from netwright.core.images import Size, letterbox
from netwright.data.augment import Flips, crop_batch, jitter_colour
from netwright.data.cache import ImageCache
from netwright.data.dataset import Dataset, Role, Sample
from netwright.data.statistics import Statistics
from netwright.nets.network import Network, normalise
from netwright.runtime.card import Thresholds
from netwright.runtime.detections import OUTPUTS, Detections
from netwright.tasks.base import Infer
from netwright.tasks.detect.graph import GRAPH_SCORE, NMS_IOU, DetectorGraph
from netwright.tasks.detect.loss import Targets, dense_loss
from netwright.tasks.detect.metrics import Scores, Truth, detection_cap

_NO_FLIPS = Flips()


class Detection:
    metric = "ap"
    output_names: tuple[str, ...] = OUTPUTS

    def __init__(self, dataset: Dataset, statistics: Statistics, cache: ImageCache, least_crop: int) -> None:
        self._dataset, self._longest, self._cache, self._least_crop = dataset, statistics.longest, cache, least_crop
        train = dataset.split("train")
        self._cap = detection_cap(train + dataset.split("val"))
        # AP weighs classes alike; the loss goes half way, so that a very rare class cannot drown the others.
        counts = np.bincount(np.concatenate([s.labels for s in train]), minlength=len(dataset.classes))
        weights = np.maximum(counts, counts.max() / 25) ** -0.5
        self._class_weights = torch.from_numpy(weights * counts.sum() / (weights @ counts)).float()

    def batch(
        self,
        samples: Sequence[Sample],
        architecture: Architecture,
        flips: Flips,
        rng: np.random.Generator,
        device: torch.device,
    ) -> tuple[Tensor, tuple[Targets, Size]]:
        # A crop only needs to hold the largest objects with some surroundings. Small crops mean more steps.
        side = max(self._least_crop, 16 * math.ceil(1.5 * self._longest * max(architecture.size) / 16))
        crop = min(side, architecture.size[0]), min(side, architecture.size[1])
        images, placements = crop_batch(self._cache.get(samples), samples, architecture.size, crop, flips, rng)
        tables = []
        for i, (sample, placement) in enumerate(zip(samples, placements, strict=True)):
            boxes, visible = placement.boxes(sample.boxes)
            table = np.column_stack([boxes, np.full(len(boxes), i), sample.labels, sample.roles])
            tables.append(table[visible | (sample.roles != Role.OBJECT)])
        table = np.concatenate(tables).astype(np.float32)
        objects, ignored = (
            torch.from_numpy(table[(table[:, 6] == Role.OBJECT) == wanted]).to(device) for wanted in (True, False)
        )
        targets = Targets(objects[:, :4], objects[:, 5].long(), objects[:, 4].long(), ignored[:, :5])
        return normalise(jitter_colour(images.to(device), rng)), (targets, crop)

    def loss(self, outputs: list[Tensor], targets: tuple[Targets, Size], architecture: Architecture) -> Tensor:
        return dense_loss(outputs, targets[0], architecture, targets[1], self._class_weights.to(outputs[0].device))

    def graph(self, network: Network) -> nn.Module:
        return DetectorGraph(network, len(self._dataset.classes), self._cap).eval()

    def judge(self, samples: Sequence[Sample]) -> "DetectionJudge":
        return DetectionJudge(Truth(samples, self._dataset.classes, self._cap), self._cache)


class DetectionJudge:
    def __init__(self, truth: Truth, cache: ImageCache) -> None:
        self._truth, self._cache = truth, cache

    def score(self, infer: Infer, size: Size, batch: int, flips: Flips = _NO_FLIPS) -> float:
        return self._scores(infer, size, batch, flips).ap

    def calibrate(self, infer: Infer, size: Size) -> tuple[float, Thresholds]:
        scores = self._scores(infer, size, 1, _NO_FLIPS)
        min_score = max(scores.best_threshold, GRAPH_SCORE)
        return scores.ap, Thresholds(
            min_score=min_score, graph_score=GRAPH_SCORE, nms_iou=NMS_IOU, max_detections=self._truth.cap
        )

    def _scores(self, infer: Infer, size: Size, batch: int, flips: Flips) -> Scores:
        classes, axes = self._truth.classes, [axis for axis in (0, 1) if flips[axis]]
        predictions = []
        for start in range(0, len(self._truth.samples), batch):
            samples = self._truth.samples[start : start + batch]
            images = [np.flip(pixels, tuple(1 - axis for axis in axes)) for pixels in self._cache.get(samples)]
            frames, fitted = zip(*(letterbox(Image.fromarray(pixels), size) for pixels in images), strict=True)
            outputs = infer(np.stack(frames))
            for i, sample in enumerate(samples):
                found = Detections.from_outputs(outputs, i, fitted[i], sample.size, classes, classes)
                for axis in axes:
                    found.boxes[:, [axis, axis + 2]] = sample.size[axis] - found.boxes[:, [axis + 2, axis]]
                predictions.append(found)
        return self._truth.score(predictions)
