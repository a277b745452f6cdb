"""Scores detectors on one fixed list of images."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from netwright.core.architecture import Architecture
from netwright.core.images import letterbox
from netwright.data.augment import Flips
from netwright.data.cache import ImageCache
from netwright.nets.network import Network
from netwright.runtime.card import Thresholds
from netwright.runtime.detections import Detections
from netwright.tasks.base import Infer, batch_size, in_torch
from netwright.tasks.detect.graph import GRAPH_SCORE, NMS_IOU, detector_graph
from netwright.tasks.detect.metrics import Scores, Truth

_NO_FLIPS = Flips()


class DetectionJudge:
    def __init__(self, truth: Truth, cache: ImageCache) -> None:
        self._truth, self._cache = truth, cache

    def score(self, network: Network, mirrors: Sequence[Flips] = (_NO_FLIPS,)) -> list[float]:
        infer = in_torch(detector_graph(network, len(self._truth.classes), self._truth.cap))
        return [self.scores(infer, network.architecture, batch_size(network), flips).ap for flips in mirrors]

    def calibrate(self, infer: Infer, architecture: Architecture) -> tuple[float, Thresholds]:
        scores = self.scores(infer, architecture)
        min_score = max(scores.best_threshold, GRAPH_SCORE)
        return scores.ap, Thresholds(
            min_score=min_score, graph_score=GRAPH_SCORE, nms_iou=NMS_IOU, max_detections=self._truth.cap
        )

    def scores(self, infer: Infer, architecture: Architecture, batch: int = 1, flips: Flips = _NO_FLIPS) -> Scores:
        classes, axes, size = self._truth.classes, [axis for axis in (0, 1) if flips[axis]], architecture.size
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
