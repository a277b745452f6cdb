"""What classification and embedding share: batches of whole images, and a judge's pass over its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from netwright.core.architecture import Architecture
from netwright.data.augment import NO_FLIPS, Flips, jitter_colour
from netwright.data.cache import ImageCache
from netwright.data.dataset import Sample
from netwright.data.warping import stack, warp
from netwright.nets.inputs import prepare
from netwright.nets.network import Network, normalise
from netwright.runtime.session import Infer
from netwright.runtime.tiles import Layout
from netwright.tasks.base import batch_size, in_torch
from netwright.tasks.speckle import FrameBatches


class WholeGraph(nn.Module):
    """[N, H, W, 3] to class probabilities, or to embeddings of unit length."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor]:
        (x,) = self.network(prepare(images, self.network.architecture))
        return (nn.functional.normalize(x) if self.network.architecture.task == "embed" else x.softmax(1),)


class WholeTask:
    def __init__(self, classes: Sequence[str], cache: ImageCache) -> None:
        self._classes, self._cache = classes, cache
        self._frames = FrameBatches(cache.pixel_range, cache.threads)

    def batch(
        self,
        samples: Sequence[Sample],
        architecture: Architecture,
        flips: Flips,
        rng: np.random.Generator,
        device: torch.device,
    ) -> tuple[Tensor, Tensor]:
        labels = torch.from_numpy(labels_of(samples)).to(device)
        if architecture.transform:
            return self._frames.batch(samples, architecture, rng, device), labels
        images = stack(self._cache.get(samples), architecture.size, device)
        images = warp(images, architecture.size, np.array([flips.draw(each, rng) for each in samples]), rng)
        return normalise(jitter_colour(images, rng)), labels

    def graph(self, network: Network, choice: object = None) -> nn.Module:
        return WholeGraph(network).eval()

    def reported(self, merit: float) -> float:
        return merit


class WholeJudge:
    def __init__(self, samples: Sequence[Sample], classes: Sequence[str], cache: ImageCache) -> None:
        self._samples, self._classes, self._cache, self._labels = samples, classes, cache, labels_of(samples)

    def _in_torch(self, network: Network, mirror: Flips = NO_FLIPS) -> NDArray[Any]:
        return self._outputs(in_torch(WholeGraph(network)), network.architecture, batch_size(network), mirror)

    def assemble(self, layout: Layout, outputs: Sequence[Sequence[NDArray[Any]]]) -> object:
        return outputs[0]

    def _recalls(self, labels: NDArray[np.int64], right: NDArray[np.bool_]) -> dict[str, float]:
        hits, counts = np.bincount(labels, right), np.bincount(labels)
        return {self._classes[label]: float(hits[label] / counts[label]) for label in np.flatnonzero(counts).tolist()}

    def _outputs(
        self, infer: Infer, architecture: Architecture, batch: int = 1, flips: Flips = NO_FLIPS
    ) -> NDArray[Any]:
        results = []
        for start in range(0, len(self._samples), batch):
            images = self._cache.get(self._samples[start : start + batch])
            frames = [
                x if x.shape[1::-1] == architecture.size else architecture.fitted(Image.fromarray(x)) for x in images
            ]
            results.append(infer(np.stack([flips.mirror(frame) for frame in frames]))[0])
        return np.concatenate(results)


def labels_of(samples: Sequence[Sample]) -> NDArray[np.int64]:
    return np.concatenate([sample.labels for sample in samples])
