"""Embedding as a `Task`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from netwright.core.architecture import Architecture
from netwright.data.augment import Flips
from netwright.data.dataset import Sample
from netwright.data.uploading import upload
from netwright.nets.exclusive import separability
from netwright.nets.image_level_heads import Embedder
from netwright.nets.network import Inputs, Network
from netwright.runtime.card import Matching
from netwright.runtime.impostors import impostor_cosines
from netwright.runtime.session import Infer
from netwright.tasks.assessment import Assessment, Case, chosen, resampled_mean
from netwright.tasks.embed import metrics
from netwright.tasks.image_level import ImageLevelGraph, ImageLevelTask, ImageLevelValidator, labels_of
from netwright.tasks.mirroring import Response, lucky

_MOST_SEPARATED = 12_000  # classes, beyond which separability is taken over an even sample


class EmbeddingTask(ImageLevelTask):
    @cached_property
    def _identities(self) -> Tensor:
        return torch.from_numpy(np.unique(labels_of(self.dataset.split("train"))))

    @property
    def num_classes(self) -> int:
        return len(self._identities)

    def losses(self, network: Network, images: Inputs, targets: Tensor, progress: float = 0) -> dict[str, Tensor]:
        labels = torch.searchsorted(upload(self._identities, targets.device), targets)
        return {"identity": cast(Embedder, network.head).identities(network(images)[0], labels, progress)}

    @staticmethod
    def build_graph(network: Network, classes: int, thresholds: object = None) -> nn.Module:
        return ImageLevelGraph(network, nn.functional.normalize).eval()

    def validator(self, samples: Sequence[Sample]) -> EmbeddingValidator:
        return EmbeddingValidator(self, samples)


class EmbeddingValidator(ImageLevelValidator):
    """Mirrored images are matched against upright ones, so a flip is safe only if it keeps the identity."""

    def __init__(self, task: EmbeddingTask, samples: Sequence[Sample]) -> None:
        super().__init__(task, sorted(samples, key=lambda sample: str(sample.path)))  # as `eval` does
        self._metric, self._pairs = task.metric, metrics.draw_pairs(self.labels)

    def score(self, network: Network) -> float:
        return self._fitness(self.in_torch(network))

    def respond(self, network: Network, mirror: Flips) -> Response:
        upright, labels = self.in_torch(network), self.labels
        mirrored = self.in_torch(network, mirror) if any(mirror.ways) else upright
        chance = lucky(((np.bincount(labels) / len(labels)) ** 2).sum(), len(labels))
        return Response(metrics.recall_at_1(upright, labels, mirrored), chance, labels, None)

    def tune(self, network: Network) -> list[tuple[float, float]]:
        weight = cast(Embedder, network.head).identities.weight
        many = len(weight) > _MOST_SEPARATED
        some = torch.arange(0, len(weight), len(weight) // 2000, device=weight.device) if many else None
        return [separability(weight, some)]

    def assess(self, infer: Infer, architecture: Architecture, choice: tuple[float, float]) -> Assessment:
        embeddings, labels, cases = self.outputs(infer, architecture), self.labels, []
        scores, same = self._pairs.scores(embeddings), self._pairs.same
        verify = metrics.best_threshold(scores, same)
        identify = max(verify, metrics.open_set_threshold(embeddings, labels))
        queries = np.flatnonzero(metrics.are_queries(labels))
        nearest = metrics.nearest_others(embeddings)[queries]
        right, cosines = labels[nearest] == labels[queries], (embeddings[nearest] * embeddings[queries]).sum(1)
        for worst, i in chosen(np.where(right, -cosines, 2 + cosines)):
            remark = f"its nearest image is {'right' if right[i] else 'wrong'}, at a cosine of {cosines[i]:.2f}"
            name = self.task.dataset.classes[labels[nearest[i]]]
            cases.append(Case(worst, self.samples[int(queries[i])], name, remark, self.samples[int(nearest[i])]))
        return Assessment(
            self._fitness(embeddings),
            Matching(
                verify=verify, identify=identify, separability=choice, impostors=impostor_cosines(embeddings, labels)
            ),
            resampled_mean(right if self._metric == "recall_at_1" else metrics.ten_fold_verdicts(scores, same)),
            self._recalls(labels[queries], right),
            cases,
        )

    def _fitness(self, embeddings: NDArray[Any]) -> float:
        if self._metric == "recall_at_1":
            return metrics.recall_at_1(embeddings, self.labels)
        return metrics.ten_fold_accuracy(self._pairs.scores(embeddings), self._pairs.same)
