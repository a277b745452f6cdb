"""Instance segmentation as a `Task`."""

from typing import cast

import numpy as np
from numpy.typing import NDArray

from netwright.tasks.detect.shaped import ShapedTask
from netwright.tasks.detect.task import Placed
from netwright.tasks.instances.shapes import Masks, cell_middles, widened


class InstancesTask(ShapedTask):
    def wanted(self, crop: Placed, rows: NDArray[np.int64], boxes: NDArray[np.float64]) -> NDArray[np.bool_]:
        """What lies outside the crop is no part of a mask."""
        (scale, shift, window), points = crop.placement, cell_middles(widened(boxes))
        original = np.where((points >= window[:2]) & (points <= window[2:]), (points - shift) / scale, -1)
        return cast(Masks, crop.sample.shapes)[rows].at(original[..., 0], original[..., 1])


TASK = InstancesTask
