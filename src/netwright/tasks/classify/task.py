"""Classification as a `Task`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from netwright.core.architecture import Architecture
from netwright.data.augment import Flips
from netwright.data.dataset import Sample
from netwright.nets.inputs import prepare
from netwright.nets.layers import averaged
from netwright.nets.network import Inputs, Network
from netwright.runtime.familiarity import FAMILIARITY, Familiarity, texture
from netwright.runtime.image_level import Classification
from netwright.runtime.session import Infer
from netwright.tasks.assessment import FEW, Assessment, resampled_mean
from netwright.tasks.base import Labeller
from netwright.tasks.calibration import fit_temperature
from netwright.tasks.classify.metrics import analyse
from netwright.tasks.image_level import ImageLevelTask, ImageLevelValidator
from netwright.tasks.mirroring import Response, lucky

_SMOOTHING = 0.05
_SURE = 0.5  # the probability from which an answer serves as a label


class ClassificationTask(ImageLevelTask):
    def losses(self, network: Network, images: Inputs, targets: Tensor, progress: float = 0) -> dict[str, Tensor]:
        return {"class": functional.cross_entropy(network(images)[0].float(), targets, label_smoothing=_SMOOTHING)}

    @staticmethod
    def build_graph(network: Network, classes: int, thresholds: object = None) -> nn.Module:
        return ClassifierGraph(network).eval()

    def validator(self, samples: Sequence[Sample]) -> ClassificationValidator:
        return ClassificationValidator(self, samples)


class ClassifierGraph(nn.Module):
    """[N, H, W, 3] to each class's probability, and the features that those come from."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.network.features(prepare(images, self.network.architecture))
        return self.network.head(maps)[0].softmax(1), averaged(maps).mean((2, 3))


class ClassificationValidator(ImageLevelValidator):
    def assess(self, infer: Infer, architecture: Architecture, choice: None) -> Assessment:
        frames = (each[None] for each in self.frames(self.samples, architecture))
        rows = [(*(output[0].copy() for output in infer(frame)), texture(frame[0])) for frame in frames]
        scores, features, textures = map(np.stack, zip(*rows, strict=True))
        calibration, classes = fit_temperature(scores, self.labels), self.task.dataset.classes
        answers = [Classification(each, classes, classes, int(each.argmax())) for each in calibration.of_shares(scores)]
        figures, cases = analyse(self.samples, classes, answers, FEW)
        del figures["unknown"], figures["known_accuracy"]  # these very images define what is known
        right, files = (
            scores.argmax(1) == self.labels,
            {FAMILIARITY: Familiarity.of(features, scores, textures).to_bytes()},
        )
        recalls = figures["class_recall"]
        return Assessment(float(right.mean()), None, resampled_mean(right), recalls, cases, figures, calibration, files)

    def labeller(self, network: Network) -> tuple[float, Labeller]:
        @torch.no_grad()
        def label(samples: Sequence[Sample]) -> list[Sample]:
            if self.task.is_cached(network.architecture):  # distillation needs the same features
                outputs = network(self.task.features.whole_maps(network, samples))[0].softmax(1).cpu().numpy()
            else:
                outputs = ClassificationValidator(self.task, samples).in_torch(network)
            return [
                replace(sample, labels=np.array([row.argmax()]), roles=np.zeros(1, np.int64))
                for sample, row in zip(samples, outputs, strict=True)
                if row.max() > _SURE
            ]

        return self.score(network), label

    def respond(self, network: Network, mirror: Flips) -> Response:
        outputs, labels = self.in_torch(network, mirror), self.labels
        chance = lucky(np.bincount(labels).max() / len(labels), len(labels))
        return Response(float((outputs.argmax(1) == labels).mean()), chance, labels, outputs)
