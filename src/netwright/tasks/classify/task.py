"""Classification as a `Task`."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from netwright.core.architecture import Architecture
from netwright.data.dataset import Sample
from netwright.nets.network import Network
from netwright.runtime.whole import CLASSIFIER_OUTPUTS
from netwright.tasks.base import Infer
from netwright.tasks.classify.metrics import METRICS
from netwright.tasks.whole import WholeJudge, WholeTask

_SMOOTHING = 0.05


class Classifying(WholeTask):
    metric = METRICS[0]
    output_names: tuple[str, ...] = CLASSIFIER_OUTPUTS

    def loss(self, network: Network, images: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(network(images)[0].float(), targets, label_smoothing=_SMOOTHING)

    def judge(self, samples: Sequence[Sample]) -> "ClassJudge":
        return ClassJudge(samples, self._cache)


class ClassJudge(WholeJudge):
    def tune(self, network: Network) -> list[None]:
        return [None]

    def calibrate(self, infer: Infer, architecture: Architecture, choice: None) -> tuple[float, None]:
        outputs = self._outputs(infer, architecture)
        return self._merit(outputs, outputs), None

    def _merit(self, outputs: NDArray[Any], mirrored: NDArray[Any]) -> float:
        return float((mirrored.argmax(1) == self._labels).mean())
