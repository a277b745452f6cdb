"""Pairs one image's detections with its labelled objects."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from netwright.data.dataset import Role, Sample
from netwright.runtime.detections import Detections

HIT = 0.5
_MOST_PAIRS = 2_000_000


class Pairs(NamedTuple):
    """Every detection and labelled box that overlap, by the detection's score and then from the largest overlap."""

    detections: NDArray[np.int64]
    boxes: NDArray[np.int64]
    overlaps: NDArray[np.float64]

    @classmethod
    def of(cls, sample: Sample, found: Detections, least: float) -> Self:
        step, parts = _MOST_PAIRS // (len(sample.boxes) + 1) + 1, []
        for start in range(0, len(found) + 1, step):
            table = found.overlaps(slice(start, start + step), sample.boxes, sample.shapes, sample.roles == Role.CROWD)
            rows, columns = np.nonzero(table >= least)
            parts.append((rows + start, columns, table[rows, columns]))
        rows, columns, values = (np.concatenate(each) for each in zip(*parts, strict=True))
        order = np.lexsort((-columns, -values, rows))  # of equals, COCO takes the last
        return cls(rows[order], columns[order], values[order])

    def where(self, chosen: NDArray[np.bool_]) -> Iterator[tuple[int, int]]:
        return zip(self.detections[chosen].tolist(), self.boxes[chosen].tolist(), strict=True)

    def assigned(
        self, labels: NDArray[np.int64], truths: NDArray[np.int64], roles: NDArray[np.int64], least: float
    ) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Each detection's object, or -1; and whether it is to be ignored. `truths` are the objects' classes."""
        targets, ignored, taken = np.full(len(labels), -1), np.zeros(len(labels), bool), set[int]()
        same = (labels[self.detections] == truths[self.boxes]) & (self.overlaps >= least)
        counted = roles[self.boxes] == Role.OBJECT
        for detection, box in self.where(same & counted):
            if box not in taken and targets[detection] < 0:
                targets[detection] = box
                taken.add(box)
        for detection, box in self.where(same & ~counted):
            if box not in taken and targets[detection] < 0 and not ignored[detection]:
                ignored[detection] = True
                if roles[box] != Role.CROWD:
                    taken.add(box)
        return targets, ignored


class Matched(NamedTuple):
    sample: Sample
    found: Detections
    labels: NDArray[np.int64]  # of the detections, numbered as the sample's are
    pairs: Pairs
    targets: NDArray[np.int64]  # each detection's object, or -1
    ignored: NDArray[np.bool_]  # detections on a crowd or a difficult object

    @classmethod
    def of(cls, sample: Sample, found: Detections, numbers: NDArray[np.int64], least: float = HIT) -> Self:
        """As COCO does at an IoU of 0.5. `numbers` has each of the model's classes as the sample numbers it. Pairs
        that overlap by `least` are kept."""
        labels, pairs = numbers[found.indices], Pairs.of(sample, found, least)
        return cls(sample, found, labels, pairs, *pairs.assigned(labels, sample.labels, sample.roles, HIT))

    @property
    def right(self) -> NDArray[np.bool_]:
        return self.targets >= 0

    @property
    def false(self) -> NDArray[np.bool_]:
        return (self.targets < 0) & ~self.ignored

    @property
    def missed(self) -> NDArray[np.bool_]:
        """For each labelled box."""
        missed = self.sample.roles == Role.OBJECT
        missed[self.targets[self.right]] = False
        return missed


def joined_classes(labelled: Sequence[str], predicted: Sequence[str]) -> tuple[list[str], NDArray[np.int64]]:
    """The labels' classes and then the model's others; and the place of each of the model's among them."""
    places = {name: i for i, name in enumerate(dict.fromkeys([*labelled, *predicted]))}
    return list(places), np.array([places[name] for name in predicted], np.int64)
