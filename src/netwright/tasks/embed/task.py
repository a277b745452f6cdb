"""Embedding as a `Task`."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from netwright.core.architecture import Architecture
from netwright.data.augment import Flips
from netwright.data.cache import ImageCache
from netwright.data.dataset import Sample
from netwright.nets.exclusive import separability
from netwright.nets.network import Network
from netwright.nets.whole_heads import Embedder
from netwright.runtime.card import Matching
from netwright.runtime.impostors import impostor_cosines
from netwright.runtime.session import Infer
from netwright.runtime.whole import EMBEDDER_OUTPUTS
from netwright.tasks.assessment import Assessment, Case, chosen, resampled_mean
from netwright.tasks.embed import metrics
from netwright.tasks.mirroring import Response, lucky
from netwright.tasks.whole import WholeJudge, WholeTask, labels_of

_MOST_SEPARATED = 12_000  # classes, beyond which separability is taken over an even sample


class Embedding(WholeTask):
    output_names: tuple[str, ...] = EMBEDDER_OUTPUTS

    def __init__(self, training: Sequence[Sample], classes: Sequence[str], cache: ImageCache, metric: str) -> None:
        super().__init__(classes, cache)
        self.metric, self.identities = metric, torch.from_numpy(np.unique(labels_of(training)))

    def loss(self, network: Network, images: Tensor, targets: Tensor) -> Tensor:
        labels = torch.searchsorted(self.identities.to(targets.device), targets)
        return cast(Embedder, network.head).identities(network(images)[0], labels, network.backbone.progress)

    def judge(self, samples: Sequence[Sample]) -> IdentityJudge:
        return IdentityJudge(samples, self._classes, self._cache, self.metric)


class IdentityJudge(WholeJudge):
    """Mirrored images are matched against upright ones, so a flip is safe only if it keeps the identity."""

    def __init__(self, samples: Sequence[Sample], classes: Sequence[str], cache: ImageCache, metric: str) -> None:
        super().__init__(sorted(samples, key=lambda sample: str(sample.path)), classes, cache)  # as `eval` does
        self._metric, self._pairs = metric, metrics.draw_pairs(self._labels)

    def score(self, network: Network) -> float:
        return self._merit(self._in_torch(network))

    def respond(self, network: Network, mirror: Flips) -> Response:
        upright, labels = self._in_torch(network), self._labels
        mirrored = self._in_torch(network, mirror) if any(mirror.ways) else upright
        chance = lucky(((np.bincount(labels) / len(labels)) ** 2).sum(), len(labels))
        return Response(metrics.recall_at_1(upright, labels, mirrored), chance, labels, None)

    def tune(self, network: Network) -> list[tuple[float, float]]:
        weight = cast(Embedder, network.head).identities.weight
        some = (
            torch.arange(0, len(weight), len(weight) // 2000, device=weight.device)
            if len(weight) > _MOST_SEPARATED
            else None
        )
        return [separability(weight, some)]

    def assess(self, infer: Infer, architecture: Architecture, choice: tuple[float, float]) -> Assessment:
        embeddings, labels, cases = self._outputs(infer, architecture), self._labels, []
        scores, same = self._pairs.scores(embeddings), self._pairs.same
        verify = metrics.best_threshold(scores, same)
        identify = max(verify, metrics.open_set_threshold(embeddings, labels))
        queries = np.flatnonzero(metrics.are_queries(labels))
        nearest = metrics.nearest_others(embeddings)[queries]
        right, cosines = labels[nearest] == labels[queries], (embeddings[nearest] * embeddings[queries]).sum(1)
        for worst, i in chosen(np.where(right, -cosines, 2 + cosines)):
            remark = f"its nearest image is {'right' if right[i] else 'wrong'}, at a cosine of {cosines[i]:.2f}"
            name = self._classes[labels[nearest[i]]]
            cases.append(Case(worst, self._samples[queries[i]], name, remark, self._samples[nearest[i]]))
        return Assessment(
            self._merit(embeddings),
            Matching(
                verify=verify, identify=identify, separability=choice, impostors=impostor_cosines(embeddings, labels)
            ),
            resampled_mean(right if self._metric == "recall_at_1" else metrics.ten_fold_verdicts(scores, same)),
            self._recalls(labels[queries], right),
            cases,
        )

    def _merit(self, embeddings: NDArray[Any]) -> float:
        if self._metric == "recall_at_1":
            return metrics.recall_at_1(embeddings, self._labels)
        return metrics.ten_fold_accuracy(self._pairs.scores(embeddings), self._pairs.same)
