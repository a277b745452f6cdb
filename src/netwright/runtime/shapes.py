"""What the objects in one image have beside their boxes: masks, turned boxes or keypoints."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from netwright.core.images import Size
from netwright.core.skeleton import Skeleton
from netwright.core.task_spec import TaskSpec

type Colour = tuple[int, ...]
type Reader = Callable[[NDArray[Any], NDArray[np.float32], Size], Shapes]  # as `Shapes.from_output`


@dataclass(frozen=True, eq=False)
class Shapes(ABC):
    """Labels and predictions are of the same class. Each field that is an array has a row for each object."""

    size: Size  # of the image that they lie in
    METRIC: ClassVar[str]  # the key of their average precision
    BOXED: ClassVar[bool] = True  # whether a picture shows their boxes too

    @classmethod
    @abstractmethod
    def from_output(
        cls, values: NDArray[Any], boxes: NDArray[np.float32], size: Size, skeleton: Skeleton | None
    ) -> Self:
        """From rows of a graph's last output, and of its boxes."""

    @abstractmethod
    def moved(self, scale: NDArray[Any], shift: NDArray[Any], size: Size) -> Self:
        """Into an image of `size`, where each point lies at `point * scale + shift`. A negative scale mirrors."""

    @abstractmethod
    def overlaps(self, truth: Self, crowds: NDArray[np.bool_]) -> NDArray[np.float64]:
        """[self, truth], from 0 to 1. It takes the place of the boxes' IoU in every figure."""

    @abstractmethod
    def fields(self) -> list[dict[str, Any]]:
        """What each detection gains in JSON."""

    @abstractmethod
    def columns(self) -> list[dict[str, Any]]:
        """The same in a table."""

    @abstractmethod
    def coco(self, *, results: bool) -> list[dict[str, Any]]:
        """The same in a COCO file of annotations, or of results."""

    @abstractmethod
    def yolo(self, boxes: NDArray[Any]) -> list[NDArray[Any]]:
        """The numbers after each one's class. `boxes` are those of plain detections."""

    @abstractmethod
    def labelme(self, boxes: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
        """Each one's shapes. `boxes` are those of plain detections."""

    @abstractmethod
    def supervision(self) -> dict[str, Any]:
        """More arguments for `supervision.Detections`."""

    @abstractmethod
    def paint(self, picture: Image.Image, colours: Sequence[Colour], width: int) -> None:
        """On a picture of their image at any size, with lines of this width."""

    @abstractmethod
    def content(self) -> bytes:
        """What tells labels apart."""

    def as_labels(self) -> Self:
        """Predictions as a model should learn them."""
        return self

    def united(self, owners: NDArray[np.int64], cut: NDArray[np.int64], boxes: NDArray[np.float32]) -> Self:
        """The rows `cut` are of objects that no tile held whole. Each takes in the rows whose owner it is, and then
        fills its row of `boxes`."""
        return self

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        return replace(self, **{name: each[rows] for name, each in self._arrays().items()})

    def followed_by(self, others: Sequence[Self]) -> Self:
        parts = [each._arrays() for each in (self, *others)]
        joined: dict[str, Any] = {name: np.concatenate([each[name] for each in parts]) for name in parts[0]}
        return replace(self, **joined)

    def _arrays(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}


def reader(spec: TaskSpec, skeleton: Skeleton | None) -> Reader | None:
    kind = spec.load("shapes")
    return kind and (lambda values, boxes, size: kind.from_output(values, boxes, size, skeleton))
