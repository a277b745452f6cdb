"""Oriented detection as a `Task`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from netwright.core.architecture import Architecture
from netwright.core.images import Size
from netwright.data.augment import Augmenter
from netwright.data.dataset import Sample
from netwright.data.uploading import upload
from netwright.tasks.detect.graph import Suppression
from netwright.tasks.detect.shaped import FLOOR, ShapedTask
from netwright.tasks.detect.task import Placed
from netwright.tasks.oriented.shapes import OrientedBoxes

_TILT = 0.2  # radians, by which an image that has an up and a down is turned at most


class OrientedTask(ShapedTask):
    regions, copies = 16, 4
    suppressions = tuple(Suppression("nms", overlap, FLOOR) for overlap in (0.35, 0.2, 0.5))

    def wanted(self, crop: Placed, rows: NDArray[np.int64], boxes: object) -> NDArray[np.float64]:
        return cast(OrientedBoxes, crop.sample.shapes).corners[rows]

    def _crops(
        self, samples: Sequence[Sample], architecture: Architecture, size: Size, augmenter: Augmenter
    ) -> tuple[Tensor, list[Placed]]:
        """Each is cut larger, and turned: by any angle if its image may be flipped upside down. Cached features cannot
        follow a turn. An object keeps its whole box, and counts if its centre is in the crop."""
        still, flips, room = self.is_cached(architecture), augmenter.flips, np.array(size)
        side = math.ceil(math.hypot(*size))
        cut = (
            size
            if still
            else (side, side)
            if flips.vertical
            else tuple((room + _TILT * room[::-1]).astype(int).tolist())
        )
        images, crops = super()._crops(samples, architecture, cast(Size, cut), augmenter)
        free = [flips.vertical and set(each.sample.labels.tolist()).isdisjoint(flips.barred[1]) for each in crops]
        angles = augmenter.rng.uniform(-1, 1, len(crops)) * np.where(free, math.pi, _TILT) * (not still)
        turns = np.stack([np.cos(angles), -np.sin(angles), np.sin(angles), np.cos(angles)], 1).reshape(-1, 2, 2)
        for i, ((sample, (scale, shift, window), *_), turn) in enumerate(zip(crops, turns, strict=True)):
            corners = cast(OrientedBoxes, sample.shapes).moved(scale, shift, size).corners
            turned = OrientedBoxes(size, (corners - np.divide(cut, 2)) @ turn + room / 2)
            before, after = corners.mean(1), turned.corners.mean(1)
            visible = ((before >= window[:2]) & (before <= window[2:]) & (after >= 0) & (after < room)).all(1)
            crops[i] = crops[i]._replace(sample=replace(sample, shapes=turned), boxes=turned.boxes, visible=visible)
        if still:
            return images, crops
        maps = np.pad(turns * room / np.array(cut)[:, None], ((0, 0), (0, 0), (0, 1))).astype(np.float32)
        grid = functional.affine_grid(upload(maps, images.device), [len(crops), 3, *size[::-1]], align_corners=False)
        x = functional.grid_sample(images.permute(0, 3, 1, 2).float(), grid, padding_mode="border", align_corners=False)
        return x.permute(0, 2, 3, 1).contiguous(), crops


TASK = OrientedTask
