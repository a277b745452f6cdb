"""A data set after reading: upright pixel boxes, and an account of what was repaired."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from netwright.core.depth import PixelRange
from netwright.core.errors import InputError
from netwright.core.images import Pixels, Size, from_array, read_image
from netwright.core.skeleton import Skeleton
from netwright.core.speckle import Geometry
from netwright.core.task_spec import TASKS, TaskSpec
from netwright.runtime.shapes import Shapes

SPLITS = ("train", "val", "test")


class Role(IntEnum):
    """Crowds and difficult objects are neither targets nor background."""

    OBJECT = 0
    CROWD = 1
    DIFFICULT = 2


@dataclass(frozen=True)
class Note:
    """One repair, skip or warning."""

    kind: str
    file: str
    message: str


class Mask(Protocol):
    def read(self) -> Pixels:
        """[height, width] of the upright image: indices into the data set's classes, or VOID."""

    def content(self) -> bytes:
        """What it is made from, undecoded."""


@dataclass(frozen=True, eq=False)
class Sample:
    """With a mask there are no boxes, and `labels` has each class that occurs in it. Nor has an image that is
    labelled as a whole any boxes; it has one label."""

    path: Path
    size: Size  # upright
    digest: str  # of the file's bytes
    boxes: NDArray[np.float32]  # [n, 4]: x1, y1, x2, y2 in pixels, where the image's corner is 0, 0
    labels: NDArray[np.int64]  # [n]: indices into the data set's classes
    roles: NDArray[np.int64]  # [n]: values of Role
    group: str | None = None  # images of one group stay on one side of a split that we make
    mask: Mask | None = None
    array: NDArray[Any] | None = None  # the pixels, where they lie in an NPZ file; `path` then only names them
    number: int | str | None = None  # its id in a COCO file
    shapes: Shapes | None = None  # one for each box

    @property
    def source(self) -> Path | NDArray[Any]:
        return self.path if self.array is None else self.array

    def read(self, pixel_range: PixelRange | None) -> Image.Image:
        return read_image(self.path, pixel_range) if self.array is None else from_array(self.array, pixel_range)

    @property
    def objects(self) -> int:
        return len(self.roles) - int(np.count_nonzero(self.roles))


class Pair(NamedTuple):
    first: Sample
    second: Sample
    same: bool


@dataclass(frozen=True)
class Dataset:
    path: Path
    format: str
    classes: tuple[str, ...]
    class_ids: tuple[int | str, ...]  # as the annotation files number them
    splits: dict[str, list[Sample]]
    notes: list[Note]
    pixel_range: PixelRange | None
    task: str = "detect"
    void: tuple[int | str, ...] = ()  # the values in mask files that mean unlabelled
    pairs: dict[str, list[Pair]] = field(default_factory=dict)  # listed for verification, by split
    geometry: Geometry | None = None  # of simulated speckle
    own_validation: bool = True  # or else it was set aside from the training images
    unassigned: list[Sample] = field(default_factory=list)  # labelled, and left out
    unlabelled: list[Sample] = field(default_factory=list)  # for a model to label
    overlaps: dict[str, float] = field(default_factory=dict)  # each split's share with near-duplicates in training
    homes: tuple[Path, ...] = ()  # the folders in which its files lie
    archives: dict[Path, Path] = field(default_factory=dict)  # by the folders that they were unpacked into
    skeleton: Skeleton | None = None

    @property
    def spec(self) -> TaskSpec:
        return TASKS[self.task]

    @property
    def task_fields(self) -> dict[str, Any]:
        """Those of an architecture that serves it."""
        return {"task": self.task, "points": len(self.skeleton.names) if self.skeleton else 0}

    def as_given(self, text: str) -> str:
        """With each unpacked folder's name replaced by its archive's."""
        for folder, archive in self.archives.items():
            text = text.replace(str(folder), str(archive))
        return text

    def with_split(self, name: str, samples: list[Sample]) -> Dataset:
        return replace(self, splits=self.splits | {name: samples})

    def split(self, name: str) -> list[Sample]:
        """The samples of one split, or of "all"."""
        if name == "all":
            return [sample for samples in self.splits.values() for sample in samples]
        if name not in self.splits:
            raise InputError(f"{self.path} has no {name} split. It has: {', '.join(self.splits)}.")
        return self.splits[name]
