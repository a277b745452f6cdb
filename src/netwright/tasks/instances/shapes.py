"""The masks of the objects in one image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import hotcoco
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from netwright.core.images import Size
from netwright.runtime.shapes import Colour, Shapes
from netwright.tasks.instances import run_lengths

SIDE, MARGIN = 28, 1 / 12  # a graph's mask has this many cells a side, and reaches so much of its box beyond each edge
_TOLERANCE = 0.4  # pixels, by which a polygon may leave its mask's outline
_OUTSIDE = -20.0  # a logit


@dataclass(frozen=True, eq=False)
class Masks(Shapes):
    """A prediction keeps the graph's logits, and is enlarged to its image only when it is asked for."""

    stored: NDArray[np.object_]  # [n]: COCO's compressed run lengths, or None until they are worked out
    logits: NDArray[np.float32] | None = None  # [n, SIDE, SIDE]
    regions: NDArray[np.float64] | None = None  # [n, 4]: what those cover
    METRIC = "mask_ap"

    @classmethod
    def from_output(cls, values: NDArray[Any], boxes: NDArray[np.float32], size: Size, skeleton: object) -> Self:
        return cls(size, np.full(len(values), None), values, widened(boxes))

    @property
    def runs(self) -> list[dict[str, Any]]:
        """Each mask as pycocotools takes it."""
        for i in (i for i, each in enumerate(self.stored) if each is None):
            assert self.logits is not None and self.regions is not None
            edges = run_lengths.from_logits(self.logits[i], self.regions[i], self.size)
            self.stored[i] = run_lengths.packed(edges, self.size)
        return [{"size": [self.size[1], self.size[0]], "counts": each} for each in self.stored]

    @property
    def areas(self) -> NDArray[np.int64]:
        """[n], in pixels."""
        return np.array([hotcoco.mask.area(each) for each in self.runs], np.int64)

    @property
    def masks(self) -> NDArray[np.bool_]:
        """[n, height, width]."""
        masks = np.empty((len(self.stored), *self.size), bool).transpose(0, 2, 1)
        for mask, runs in zip(masks, self.runs, strict=True):
            mask[:] = hotcoco.mask.decode(runs)
        return masks

    @property
    def polygons(self) -> list[list[NDArray[np.float64]]]:
        """For each mask, the [points, 2] outline of each of its parts, the largest first. Holes are left out."""
        import contourpy
        import shapely

        found = []
        for values, region in self._grids():
            rings: Any = contourpy.contour_generator(z=np.pad(values, 1, constant_values=_OUTSIDE)).lines(0)
            cell = (region[2:] - region[:2]) / np.maximum(values.shape[::-1], 1)
            parts = [shapely.Polygon((region[:2] + (each - 0.5) * cell).clip(0, self.size)) for each in rings]
            outer = sorted((each for each in parts if each.area and each.exterior.is_ccw), key=lambda each: -each.area)
            lines = (shapely.LineString(each.exterior) for each in outer)
            pairs = ((each.simplify(_TOLERANCE, preserve_topology=False).coords, each.coords) for each in lines)
            found.append([np.array(simple if len(simple) > 3 else whole)[:-1] for simple, whole in pairs])
        return found

    def _grids(self) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """For each mask, values that are above zero within it, and the region that they cover."""
        if self.logits is not None and self.regions is not None:
            yield from zip(self.logits, self.regions, strict=True)
            return
        for corner, patch in (self._patch(each, 1) for each in self.runs):
            yield np.where(patch, -_OUTSIDE, _OUTSIDE), np.append(corner, corner + patch.shape[::-1])

    def at(self, x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.bool_]:
        """[n, y, x]: whether each mask has the points of its own rows of `x` and `y`."""
        edges = {runs: run_lengths.edges_of(runs) for runs in {each["counts"] for each in self.runs}}
        found = [run_lengths.holds(edges[runs], self.size, x[i], y[i]) for i, runs in enumerate(self.stored)]
        return np.array(found, bool).reshape(len(x), y.shape[1], x.shape[1])

    def moved(self, scale: NDArray[Any], shift: NDArray[Any], size: Size) -> Self:
        assert self.logits is not None and self.regions is not None
        regions = np.sort(self.regions.reshape(-1, 2, 2) * scale + shift, 1).reshape(-1, 4)
        logits = np.flip(self.logits, tuple(2 - np.flatnonzero(scale < 0)))
        return type(self)(size, np.full(len(regions), None), logits, regions)

    def as_labels(self) -> Self:
        return type(self)(self.size, np.array([each["counts"] for each in self.runs], object))

    def united(self, owners: NDArray[np.int64], cut: NDArray[np.int64], boxes: NDArray[np.float32]) -> Self:
        assert self.logits is not None and self.regions is not None
        logits, regions = self.logits.copy(), self.regions.copy()
        regions[cut] = widened(boxes[cut])
        for row in cut:
            parts = (_seen(self.logits[i], self.regions[i], regions[row]) for i in np.flatnonzero(owners == row))
            logits[row] = np.max(list(parts), 0)
        return replace(self, logits=logits, regions=regions)

    def overlaps(self, truth: Self, crowds: NDArray[np.bool_]) -> NDArray[np.float64]:
        shape = len(self.stored), len(truth.stored)
        return np.reshape(hotcoco.mask.iou(self.runs, truth.runs, crowds.tolist()) if all(shape) else [], shape)

    def fields(self) -> list[dict[str, Any]]:
        return [
            {"mask": each["segmentation"], "area": each["area"], "polygons": [part.round(1).tolist() for part in parts]}
            for each, parts in zip(self.coco(results=True), self.polygons, strict=True)
        ]

    def columns(self) -> list[dict[str, Any]]:
        return [{"area": area} for area in self.areas.tolist()]

    def coco(self, *, results: bool) -> list[dict[str, Any]]:
        outlines: list[Any] = (
            [each | {"counts": each["counts"].decode()} for each in self.runs]
            if results
            else [[part.round(2).ravel().tolist() for part in parts] for parts in self.polygons]
        )
        return [{"segmentation": each} | area for each, area in zip(outlines, self.columns(), strict=True)]

    def yolo(self, boxes: NDArray[Any]) -> list[NDArray[Any]]:
        """A row has one polygon, so further parts hang on the first by lines without width."""
        rows = []
        for parts, box in zip(self.polygons, boxes, strict=True):
            others = (each for part in parts[1:] for each in (parts[0][:1], part, part[:1]))
            rows.append(
                (np.concatenate([parts[0], *others, parts[0][: len(parts) > 1]]) / self.size).ravel() if parts else box
            )
        return rows

    def labelme(self, boxes: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
        return [
            [box | {"shape_type": "polygon", "points": part.round(2).tolist()} for part in parts] or [box]
            for box, parts in zip(boxes, self.polygons, strict=True)
        ]

    def supervision(self) -> dict[str, Any]:
        return {"mask": self.masks}

    def paint(self, picture: Image.Image, colours: Sequence[Colour], width: int) -> None:
        for runs, colour in reversed(list(zip(self.runs, colours, strict=True))):
            (left, top), patch = self._patch(runs, picture.width / self.size[0])
            if patch.size:
                picture.paste(colour, (int(left), int(top)), Image.fromarray(patch * np.uint8(110)))

    def content(self) -> bytes:
        return b" ".join(self.stored)

    def _patch(self, runs: dict[str, Any], scale: float) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """The corner and the pixels of the box around a mask, in its image at some scale."""
        corner, sides = scale * np.reshape(hotcoco.mask.toBbox(runs), (2, 2))
        first, last = np.floor(corner).astype(np.int64), np.ceil(corner + sides)
        x, y = ((np.arange(first[i], last[i]) + 0.5) / scale for i in (0, 1))
        return first, run_lengths.holds(run_lengths.edges_of(runs["counts"]), self.size, x, y)


def widened(boxes: NDArray[Any]) -> NDArray[np.float64]:
    return boxes + np.tile(boxes[:, 2:] - boxes[:, :2], 2) * (-MARGIN, -MARGIN, MARGIN, MARGIN)


def cell_middles(regions: NDArray[Any]) -> NDArray[np.float64]:
    """[..., SIDE, 2]: x and y along the diagonal of each region."""
    low, high = regions[..., None, :2], regions[..., None, 2:]
    return low + (high - low) * (np.arange(SIDE)[:, None] + 0.5) / SIDE


def _seen(logits: NDArray[np.float32], region: NDArray[Any], other: NDArray[Any]) -> NDArray[np.float32]:
    """Logits at the cells of another region."""
    x, y = np.floor(SIDE * (cell_middles(other) - region[:2]) / (region[2:] - region[:2])).clip(-1, SIDE).astype(int).T
    return np.pad(logits, 1, constant_values=_OUTSIDE)[y[:, None] + 1, x + 1]


SHAPES = Masks
