"""What classification and embedding share: batches of whole images, and a validator's pass over its own."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from netwright.core.architecture import Architecture
from netwright.core.images import Pixels
from netwright.data.augment import NO_FLIPS, Augmenter, Flips
from netwright.data.dataset import Sample
from netwright.data.uploading import upload
from netwright.data.warping import stack, warp
from netwright.nets.inputs import prepare
from netwright.nets.network import Network, normalise
from netwright.runtime.session import Infer
from netwright.tasks.base import Task, Validator, batch_size, in_torch
from netwright.tasks.speckle import FrameBatches


class ImageLevelGraph(nn.Module):
    """[N, H, W, 3] to one row for each image: the head's, after `activation`."""

    def __init__(self, network: Network, activation: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.network, self._activation = network, activation

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self._activation(self.network(prepare(images, self.network.architecture))[0]),)


class ImageLevelTask(Task):
    """Its targets are each image's index into the data set's classes."""

    @cached_property
    def _frames(self) -> FrameBatches:
        return FrameBatches(self.cache.pixel_range, self.cache.threads)

    def batch(
        self, samples: Sequence[Sample], architecture: Architecture, augmenter: Augmenter
    ) -> tuple[Tensor, Tensor]:
        rng, device = augmenter.rng, augmenter.device
        labels = upload(labels_of(samples), device)
        if self.is_cached(architecture):
            return torch.empty(0), labels
        if architecture.transform:
            return self._frames.batch(samples, architecture, rng, device), labels
        images = stack(self.cache.get(samples), architecture.size, device)
        flipped = np.array([augmenter.flips.draw(each, rng) for each in samples])
        return normalise(augmenter.recolour(warp(images, architecture.size, flipped, rng, self.recipe.warp))), labels


class ImageLevelValidator(Validator):
    def __init__(self, task: Task, samples: Sequence[Sample]) -> None:
        self.task, self.samples, self.labels = task, samples, labels_of(samples)

    def in_torch(self, network: Network, mirror: Flips = NO_FLIPS) -> NDArray[Any]:
        return self.outputs(in_torch(self.task.graph(network)), network.architecture, batch_size(network), mirror)

    def _recalls(self, labels: NDArray[np.int64], right: NDArray[np.bool_]) -> dict[str, float]:
        hits, counts = np.bincount(labels, right), np.bincount(labels)
        return {
            self.task.dataset.classes[label]: float(hits[label] / counts[label])
            for label in np.flatnonzero(counts).tolist()
        }

    def outputs(
        self, infer: Infer, architecture: Architecture, batch: int = 1, flips: Flips = NO_FLIPS
    ) -> NDArray[Any]:
        batches = (self.frames(self.samples[i : i + batch], architecture) for i in range(0, len(self.samples), batch))
        return np.concatenate([infer(np.stack(list(map(flips.mirror, each))))[0] for each in batches])

    def frames(self, samples: Sequence[Sample], architecture: Architecture) -> Iterator[Pixels]:
        for some in itertools.batched(samples, 64, strict=False):
            for x in self.task.cache.get(some):
                yield x if x.shape[1::-1] == architecture.size else architecture.fitted(Image.fromarray(x))


def labels_of(samples: Sequence[Sample]) -> NDArray[np.int64]:
    return np.concatenate([sample.labels for sample in samples])
