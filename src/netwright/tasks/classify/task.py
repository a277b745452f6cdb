"""Classification as a `Task`."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn import functional

from netwright.core.architecture import Architecture
from netwright.data.augment import NO_FLIPS, Flips
from netwright.data.dataset import Sample
from netwright.nets.network import Network
from netwright.runtime.session import Infer
from netwright.runtime.whole import CLASSIFIER_OUTPUTS
from netwright.tasks.assessment import Assessment, Case, chosen, resampled_mean
from netwright.tasks.classify.metrics import METRICS
from netwright.tasks.mirroring import Response, lucky
from netwright.tasks.whole import WholeJudge, WholeTask

_SMOOTHING = 0.05


class Classifying(WholeTask):
    metric = METRICS[0]
    output_names: tuple[str, ...] = CLASSIFIER_OUTPUTS

    def loss(self, network: Network, images: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(network(images)[0].float(), targets, label_smoothing=_SMOOTHING)

    def judge(self, samples: Sequence[Sample]) -> ClassJudge:
        return ClassJudge(samples, self._classes, self._cache)


class ClassJudge(WholeJudge):
    def tune(self, network: Network) -> list[None]:
        return [None]

    def assess(self, infer: Infer, architecture: Architecture, choice: None) -> Assessment:
        outputs, cases = self._outputs(infer, architecture), []
        right, own = outputs.argmax(1) == self._labels, outputs[np.arange(len(outputs)), self._labels]
        for worst, i in chosen(1 - own):
            answer = f"{self._classes[outputs[i].argmax()]} {outputs[i].max():.2f}"
            cases.append(Case(worst, self._samples[i], answer, "right" if right[i] else "wrong"))
        return Assessment(float(right.mean()), None, resampled_mean(right), self._recalls(self._labels, right), cases)

    def score(self, network: Network) -> float:
        return self.respond(network, NO_FLIPS).score

    def respond(self, network: Network, mirror: Flips) -> Response:
        outputs, labels = self._in_torch(network, mirror), self._labels
        chance = lucky(np.bincount(labels).max() / len(labels), len(labels))
        return Response(float((outputs.argmax(1) == labels).mean()), chance, labels, outputs)
