"""Gives samples the masks, turned boxes or keypoints of their objects."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from netwright.core.errors import InputError
from netwright.core.images import Size
from netwright.core.skeleton import Skeleton
from netwright.core.task_spec import TaskSpec
from netwright.data.boxes import upright_points
from netwright.data.cleaning import Cleaned
from netwright.data.dataset import Note, Role
from netwright.data.readers.documents import naming
from netwright.data.readers.records import Annotations, Box
from netwright.runtime.shapes import Shapes


class Frame(NamedTuple):
    """What an image's labels were drawn on."""

    size: Size  # upright
    orientation: int = 1  # the EXIF rotation that the labels have yet to take
    fractions: bool = False

    @property
    def drawn_size(self) -> Size:
        return self.size[::-1] if self.orientation > 4 else self.size

    def upright(self, points: NDArray[Any]) -> NDArray[np.float64]:
        """[..., 2] points in the upright image's pixels."""
        return upright_points(points * (self.drawn_size if self.fractions else 1.0), self.drawn_size, self.orientation)


class Labelling(Protocol):
    """The module `labels` of a task with shapes."""

    WHAT: str  # its objects need, in messages

    def prepare(self, annotations: Annotations, known: Skeleton | None) -> Skeleton | None:
        """Called before the records are checked against their images. It may change them."""

    def shapes(self, boxes: Sequence[Box], frame: Frame, skeleton: Skeleton | None) -> tuple[Shapes, list[bool]]:
        """Those of one image's objects, and which of the objects really have one."""

    def is_stated(self, box: Box) -> bool:
        """Whether an object has more than a box."""


def attach_shapes(
    cleaned: Cleaned, spec: TaskSpec, skeleton: Skeleton | None, label_frame: str | None, path: Path
) -> None:
    """An object without one is ignored, as a difficult one is."""
    labelling: Labelling = spec.load("labelling")
    if not any(labelling.is_stated(box) for record, _ in cleaned.origins.values() for box in record.boxes):
        raise InputError(f"{path} has boxes alone, and {spec.noun} need {labelling.WHAT}. Leave out --task.")
    for samples in (*cleaned.splits.values(), cleaned.spare):
        for i, sample in enumerate(samples):
            (record, orientation), rows = cleaned.origins[sample], cleaned.rows[sample]
            frame = Frame(sample.size, orientation if label_frame == "stored" else 1, record.fractions)
            with naming(f"{record.source}, an object of {record.image.name}"):
                shapes, complete = labelling.shapes([record.boxes[row] for row in rows], frame, skeleton)
            lacking = (sample.roles == Role.OBJECT) & ~np.array(complete, bool)
            samples[i] = replace(sample, shapes=shapes, roles=np.where(lacking, Role.DIFFICULT, sample.roles))
            if lacking.any():
                message = f"{lacking.sum()} of the objects of {record.image.name} lack {labelling.WHAT}; ignored"
                cleaned.notes.append(Note("no-shape", str(record.source), message))
