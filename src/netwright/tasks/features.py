"""A frozen foundation model's features. They cost many training steps each, so each image's are worked out once."""

import itertools
import math
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from netwright.core.images import fitted_size
from netwright.data.augment import Placement
from netwright.data.cache import ImageCache
from netwright.data.dataset import Sample
from netwright.data.uploading import upload
from netwright.nets.foundation import JOINED_STRIDE, FoundationNet
from netwright.nets.network import Network, normalise
from netwright.runtime.tiles import graph_inputs

_PIXELS_AT_ONCE = 300_000


class FeatureCache:
    """For the one foundation model of a run. Once there is no time for more, it is `full`, and training keeps to the
    images that it has."""

    def __init__(self, images: ImageCache) -> None:
        self._images, self._arrays, self.full = images, images.arrays, False

    def __contains__(self, sample: Sample) -> bool:
        return ("features", sample.path) in self._arrays

    @torch.no_grad()
    def get(self, network: Network, samples: Sequence[Sample]) -> Tensor:
        """[N, channels, rows, columns], of the images as the network sees them in use."""
        device, architecture = next(network.backbone.parameters()).device, network.architecture
        missing, fresh = [each for each in dict.fromkeys(samples) if each not in self], {}
        count = max(1, int(network.batch_share * _PIXELS_AT_ONCE / math.prod(architecture.size)))
        for some in itertools.batched(missing, count, strict=False):
            images = map(Image.fromarray, self._images.get(some))
            frames = [next(graph_inputs(architecture, x, each.size)[1]) for x, each in zip(images, some, strict=True)]
            x = normalise(torch.from_numpy(np.concatenate(frames)).to(device))
            features = cast(FoundationNet, network.backbone).encode(x).half().cpu().numpy()
            for sample, array in zip(some, features, strict=True):
                fresh[sample] = array
                self._arrays.keep(("features", sample.path), array)
        arrays = [fresh[each] if each in fresh else self._arrays["features", each.path] for each in samples]
        return upload(np.stack(arrays), device).float()

    def whole_maps(self, network: Network, samples: Sequence[Sample]) -> list[Tensor]:
        """What a classifier's or an embedder's backbone would give."""
        return cast(FoundationNet, network.backbone).finish(torch.empty(0), self.get(network, samples))

    def crop_maps(self, network: Network, crops: Tensor, cuts: Sequence[tuple[Sample, Placement]]) -> list[Tensor]:
        """The same for crops. Each of their cells takes the whole image's features under its middle."""
        frame, grids = network.architecture.size, []
        cells = ((np.arange(-(-side // JOINED_STRIDE)) + 0.5) * JOINED_STRIDE for side in crops.shape[:1:-1])
        points = np.stack(np.meshgrid(*cells), 2)
        for sample, placement in cuts:
            share = np.divide(fitted_size(sample.size, frame), frame) / sample.size
            grids.append(2 * share * (points - placement.shift) / placement.scale - 1)
        features = self.get(network, [sample for sample, _ in cuts])
        grid = upload(np.stack(grids, dtype=np.float32), features.device)
        features = functional.grid_sample(features, grid, padding_mode="border", align_corners=False)
        return cast(FoundationNet, network.backbone).finish(crops, features)
