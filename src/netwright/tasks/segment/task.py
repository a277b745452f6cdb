"""Segmentation as a `Task`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from netwright.core.architecture import Architecture
from netwright.core.images import VOID, Pixels, Size
from netwright.data.augment import NO_FLIPS, Augmenter, Flips
from netwright.data.cache import ImageCache
from netwright.data.dataset import Sample
from netwright.data.statistics import RARE_SHARE
from netwright.data.unlabelled import PredictedMask
from netwright.data.uploading import upload
from netwright.nets.network import Inputs, Network, normalise
from netwright.runtime.card import Calibration
from netwright.runtime.segmentation import Logits, Segmentation, at_size, join_masks
from netwright.runtime.session import Infer
from netwright.runtime.tiles import Layout, Tile
from netwright.tasks.assessment import Assessment, Case, chosen, resampling
from netwright.tasks.base import Labeller, Task, Validator, balancing_weights, batch_size, in_torch
from netwright.tasks.calibration import fit_temperature
from netwright.tasks.mirroring import Response
from netwright.tasks.segment.loss import segment_losses
from netwright.tasks.segment.metrics import Confusion, Findings, remark
from netwright.tasks.segment.rarity import RareClasses, best_shift, holders
from netwright.tasks.viewing import view

_CROP_SHARE, _CROP_MARGIN = 0.375, 32  # a crop's least share of the image's side, and what context adds to the usual
_CALIBRATED_IMAGES, _CALIBRATED_PIXELS = 8, 1500  # the second in each
_LABEL_STRIDE = 2  # the loss looks at one point in this many pixels each way


class SegmentationTask(Task):
    @cached_property
    def _areas(self) -> NDArray[np.float64]:
        return np.pad(self.statistics.areas, (0, self.num_classes - len(self.statistics.areas)))

    @cached_property
    def _class_weights(self) -> Tensor:
        return balancing_weights(self._areas, 100)

    @cached_property
    def _rarity(self) -> RareClasses:
        return RareClasses(self._areas, self.cache, RARE_SHARE * self.recipe.favour_rare)

    def repeats(self, samples: Sequence[Sample]) -> NDArray[np.float64]:
        return self._rarity.repeats(samples)

    def crop(self, architecture: Architecture) -> Size:
        side = max(self.recipe.least_crop + _CROP_MARGIN, _CROP_SHARE * architecture.side(self.statistics.image_side))
        return self._square_crop(side, architecture)

    def batch(
        self, samples: Sequence[Sample], architecture: Architecture, augmenter: Augmenter
    ) -> tuple[Tensor, Tensor]:
        crop = self.crop(architecture)
        samples, images, placements = augmenter.crops(samples, self.cache, architecture, crop, self._rarity.foci)
        masks = zip(self.cache.masks(samples), placements, strict=True)
        labels = np.stack([placement.mask(mask, crop, _LABEL_STRIDE) for mask, placement in masks])
        return normalise(augmenter.recolour(images)), upload(labels, images.device).long()

    def losses(self, network: Network, images: Inputs, targets: Tensor, progress: float = 0) -> dict[str, Tensor]:
        return segment_losses(
            network(images)[0], targets, upload(self._class_weights, targets.device), self._rarity.classes
        )

    @staticmethod
    def build_graph(network: Network, classes: int, thresholds: object = None) -> nn.Module:
        return SegmenterGraph(network).eval()

    def validator(self, samples: Sequence[Sample]) -> SegmentationValidator:
        return SegmentationValidator(samples, self.dataset.classes, self.cache, self._rarity.classes)


class SegmenterGraph(nn.Module):
    """[N, H, W, 3] to the class of each pixel, and the coarser logits that it comes from."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        (logits,) = self.network(normalise(images))
        (width, height), head = self.network.architecture.size, self.network.architecture.head
        assert head.kind == "mask"
        fine = functional.interpolate(logits, (height // head.grain, width // head.grain), mode="bilinear")
        mask = fine.argmax(1, keepdim=True).to(torch.uint8)
        return (mask if head.grain == 1 else functional.interpolate(mask, (height, width)))[:, 0], logits


class SegmentationValidator(Validator):
    def __init__(
        self, samples: Sequence[Sample], classes: Sequence[str], cache: ImageCache, rare: Sequence[int] = ()
    ) -> None:
        self._samples, self._classes, self._cache, self._rare = samples, classes, cache, rare

    @torch.no_grad()
    def tune(self, network: Network) -> list[None]:
        """Shifts the logits of rare classes, so that they are found in the images that have them, and in no others."""
        head, holds = network.get_submodule("head.logits"), holders(self._samples, self._rare)
        if holds:
            margins, bias = self._margins(network, list(holds)), head.get_parameter("bias")
            bias.data = bias.data.clone()  # it was a view of the shared weights
            for (label, truth), column in zip(holds.items(), margins.T, strict=True):
                bias[label] += best_shift(column, truth)
        return [None]

    def _margins(self, network: Network, labels: list[int]) -> NDArray[np.float32]:
        """[images, labels]: by how much each class leads all others, where it does so most."""
        device, architecture = next(network.parameters()).device, network.architecture

        def infer(images: Pixels) -> NDArray[np.float32]:
            (logits,) = network(normalise(torch.from_numpy(images).to(device)))
            first, second = logits.topk(2, 1).values.split(1, 1)
            return (logits[:, labels] - torch.where(logits[:, labels] == first, second, first)).cpu().numpy()

        def most(maps: NDArray[np.float32], tile: Tile) -> NDArray[np.float32]:
            columns, rows = np.ceil(np.multiply(maps.shape[:0:-1], tile.size) / architecture.size).astype(int)
            return maps[:, :rows, :columns].max((1, 2))

        images = view(self._samples, self._cache, architecture, infer, batch_size(network), NO_FLIPS)
        return np.array(
            [
                np.max([most(maps[place], tile) for (maps, place), tile in zip(tiles, layout.tiles, strict=True)], 0)
                for layout, tiles in images
            ]
        )

    def respond(self, network: Network, mirror: Flips) -> Response:
        confusion = self._confusion(
            in_torch(SegmenterGraph(network)),
            network.architecture,
            batch_size(network),
            mirror,
            Confusion(self._classes, self._classes),
        )
        labels, shares = confusion.regions()
        return Response(confusion.summary()["miou"], 1 / len(np.unique(labels)), labels, shares)

    def assess(self, infer: Infer, architecture: Architecture, choice: None) -> Assessment:
        findings, cases = self._confusion(infer, architecture, 1, NO_FLIPS, Findings(self._classes, self._classes)), []
        errors, figures = findings.errors(), findings.figures()
        for worst, i in chosen(errors):
            (mask,) = self._masks([self._samples[i]], infer, architecture, 1, NO_FLIPS)
            found = Segmentation(mask, self._classes, self._classes)
            cases.append(Case(worst, self._samples[i], found, remark(errors[i])))
        resamples, calibration = findings.resampled(resampling(len(errors))), self._calibration(infer, architecture)
        return Assessment(figures["miou"], None, resamples, figures["class_iou"], cases, figures, calibration)

    def _calibration(self, infer: Infer, architecture: Architecture) -> Calibration:
        """On pixels spread evenly over a few images."""
        some, rows, labels = self._samples[: 1 if architecture.tiling else _CALIBRATED_IMAGES], [], []
        views = view(some, self._cache, architecture, infer, 1, NO_FLIPS)
        for truth, (layout, tiles) in zip(self._cache.masks(some), views, strict=True):
            found = Logits(layout, [logits[place] for (_, logits), place in tiles]).probabilities()
            truth = at_size(truth, layout.working).ravel()
            places = np.flatnonzero(truth != VOID)[:: 1 + len(truth) // _CALIBRATED_PIXELS]
            rows.append(found.reshape(len(found), -1)[:, places].T)
            labels.append(truth[places])
        return fit_temperature(np.concatenate(rows), np.concatenate(labels))

    def labeller(self, network: Network) -> tuple[float, Labeller]:
        infer, batch = in_torch(SegmenterGraph(network)), batch_size(network)

        def label(samples: Sequence[Sample]) -> list[Sample]:
            masks = self._masks(samples, infer, network.architecture, batch, NO_FLIPS)
            found = ((PredictedMask.of(mask), np.flatnonzero(np.bincount(mask.ravel()))) for mask in masks)
            return [
                replace(sample, mask=mask, labels=labels, roles=np.zeros_like(labels))
                for sample, (mask, labels) in zip(samples, found, strict=True)
            ]

        return self.score(network), label

    def assemble(self, layout: Layout, outputs: Sequence[Sequence[NDArray[Any]]]) -> Pixels:
        return join_masks(layout, [masks[0] for masks, _ in outputs])

    def _confusion[Kind: Confusion](
        self, infer: Infer, architecture: Architecture, batch: int, flips: Flips, confusion: Kind
    ) -> Kind:
        masks = self._masks(self._samples, infer, architecture, batch, flips)
        for sample, mask in zip(self._samples, masks, strict=True):
            confusion.add(self._cache.masks([sample])[0], mask)
        return confusion

    def _masks(
        self, samples: Sequence[Sample], infer: Infer, architecture: Architecture, batch: int, flips: Flips
    ) -> Iterator[Pixels]:
        for layout, tiles in view(samples, self._cache, architecture, infer, batch, flips):
            yield flips.mirror(join_masks(layout, [masks[place] for (masks, _), place in tiles]))
