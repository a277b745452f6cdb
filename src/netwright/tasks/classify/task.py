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
from netwright.nets.network import Inputs, Network
from netwright.runtime.session import Infer
from netwright.tasks.assessment import Assessment, Case, chosen, resampled_mean
from netwright.tasks.base import Labeller
from netwright.tasks.image_level import ImageLevelGraph, ImageLevelTask, ImageLevelValidator
from netwright.tasks.mirroring import Response, lucky

_SMOOTHING = 0.05
_SURE = 0.5  # the probability from which an answer serves as a label


class ClassificationTask(ImageLevelTask):
    def losses(self, network: Network, images: Inputs, targets: Tensor, progress: float = 0) -> dict[str, Tensor]:
        return {"class": functional.cross_entropy(network(images)[0].float(), targets, label_smoothing=_SMOOTHING)}

    @staticmethod
    def build_graph(network: Network, classes: int, thresholds: object = None) -> nn.Module:
        return ImageLevelGraph(network, lambda logits: logits.softmax(1)).eval()

    def validator(self, samples: Sequence[Sample]) -> ClassificationValidator:
        return ClassificationValidator(self, samples)


class ClassificationValidator(ImageLevelValidator):
    def assess(self, infer: Infer, architecture: Architecture, choice: None) -> Assessment:
        outputs, cases = self.outputs(infer, architecture), []
        right, own = outputs.argmax(1) == self.labels, outputs[np.arange(len(outputs)), self.labels]
        for worst, i in chosen(1 - own):
            answer = f"{self.task.dataset.classes[outputs[i].argmax()]} {outputs[i].max():.2f}"
            cases.append(Case(worst, self.samples[i], answer, "right" if right[i] else "wrong"))
        return Assessment(float(right.mean()), None, resampled_mean(right), self._recalls(self.labels, right), cases)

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
