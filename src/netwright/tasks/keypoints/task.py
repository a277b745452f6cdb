"""Pose estimation as a `Task`."""

from typing import cast

import numpy as np
from numpy.typing import NDArray

from netwright.tasks.detect.analysis import matched
from netwright.tasks.detect.metrics import Scores
from netwright.tasks.detect.shaped import ShapedTask
from netwright.tasks.detect.task import Placed
from netwright.tasks.detect.validator import DetectionValidator
from netwright.tasks.keypoints.shapes import Keypoints

_LEAST_SCORE = 0.1  # of a detection that is evidence on flips


class _Validator(DetectionValidator):
    def _evidence(self, scores: Scores) -> float:
        """Labels may have a left and a right point without saying so, and among many points AP would hardly show it. So
        it is scaled by the share of objects in which the worst point lies nearer to its own label than to others."""
        right, counts = np.zeros((2, len(cast(Keypoints, scores.truth.samples[0].shapes).names)))
        for image in matched(scores.truth, [each.above(_LEAST_SCORE) for each in scores.predictions]):
            found = cast(Keypoints, image.found.shapes).keypoints[image.right, :, None, :2]
            truth = cast(Keypoints, image.sample.shapes).keypoints[image.targets[image.right], None, :, :2]
            distances = np.nan_to_num(np.square(found - truth).sum(3), nan=np.inf)
            own = distances.diagonal(axis1=1, axis2=2)
            right += (np.isfinite(own) & (own <= distances.min(2))).sum(0)
            counts += np.isfinite(own).sum(0)
        return scores.ap * float(((right + 1) / (counts + 1)).min())


class KeypointsTask(ShapedTask):
    validating = _Validator

    def wanted(self, crop: Placed, rows: NDArray[np.int64], boxes: object) -> NDArray[np.float64]:
        """A point outside the crop is unlabelled."""
        scale, shift, window = crop.placement
        points = cast(Keypoints, crop.sample.shapes)[rows].moved(scale, shift, (0, 0)).keypoints
        inside = ((points[..., :2] >= window[:2] - 1) & (points[..., :2] <= window[2:] + 1)).all(2, keepdims=True)
        return np.where(inside, points, (np.nan, np.nan, 0))


TASK = KeypointsTask
