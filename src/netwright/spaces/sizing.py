"""From the scale at which a model should see images to its input size, or to tiles."""

import math
from dataclasses import dataclass
from typing import Any, Self

from netwright.core.architecture import MAX_SIDE, MIN_SIDE, Architecture
from netwright.core.images import Size
from netwright.core.parts import Tiling
from netwright.data.statistics import Statistics

GRAIN = 16  # input sides are multiples of this
SMALL_OBJECT = 16  # pixels that the small objects should span
_ERASED = 6  # small objects narrower than this, in pixels, are lost to a model
_TILE = 640  # unless the objects need more


def frame(side: float, aspect: float) -> Size:
    """The input size with about this longer side that holds images of the given aspect ratio."""
    longer = max(MIN_SIDE, GRAIN * round(side / GRAIN))
    shorter = max(MIN_SIDE, GRAIN * math.ceil(longer * min(aspect, 1 / aspect) / GRAIN - 0.1))
    return (longer, shorter) if aspect >= 1 else (shorter, longer)


@dataclass(frozen=True)
class Bound:
    """The user's limit on a model's input."""

    size: Size = (MAX_SIDE, MAX_SIDE)
    fixed: bool = False  # whether the input is just that

    def fit(self, size: Size) -> Size:
        """What it allows of an input of this size, with about the same shape."""
        scale = min(self.size[0] / size[0], self.size[1] / size[1])
        if self.fixed or scale >= 1:
            return self.size if self.fixed else size
        width, height = (
            min(most, GRAIN * math.ceil(scale * side / GRAIN)) for side, most in zip(size, self.size, strict=True)
        )
        return max(width, min(MIN_SIDE, self.size[0])), max(height, min(MIN_SIDE, self.size[1]))

    def side(self, wanted: float, aspect: float) -> float:
        """The same for the longer side of an image within the input."""
        most = min(self.size[0] / min(aspect, 1), self.size[1] * max(aspect, 1))
        return most if self.fixed else min(wanted, most)


UNBOUNDED = Bound()


@dataclass(frozen=True)
class Sizer:
    """A `side` is the longer one of a typical image, as the model sees it."""

    statistics: Statistics
    tiled: bool
    bound: Bound = UNBOUNDED

    @classmethod
    def of(cls, statistics: Statistics, side: float, tiles: bool | None, bound: Bound = UNBOUNDED) -> Self:
        """Unless `tiles` says, they are used if shrinking images to `side` is what would erase the small objects."""
        erased = statistics.small * side < _ERASED and statistics.image_side > 1.5 * side
        return cls(statistics, erased if tiles is None else tiles, bound)

    @property
    def clear_side(self) -> float:
        """At which small objects are large enough, without enlarging the images."""
        return min(SMALL_OBJECT / self.statistics.small, self.statistics.image_side)

    def side(self, architecture: Architecture) -> float:
        return architecture.side(self.statistics.image_side)

    def most_side(self, side: float) -> int:
        """The longer side of the largest image, when a typical one's is `side`."""
        statistics = self.statistics
        return math.ceil(side * max(1, statistics.largest_side / statistics.image_side) if self.tiled else side)

    def resized(self, architecture: Architecture, side: float) -> Architecture:
        return architecture.replace(**self.fields(side))

    def fields(self, side: float) -> dict[str, Any]:
        """Tiles are cut to cover a typical image without waste. Where portrait and landscape images are both common,
        a frame that suits one kind would shrink the other, so it is square."""
        whole = frame(side, 1 if self.statistics.mixed and not self.tiled else self.statistics.aspect)
        if not self.tiled:
            return {"size": self.bound.fit(whole)}
        overlap = min(self._overlap(max(whole)), _TILE)
        counts = [max(1, math.ceil((extent - overlap) / (max(_TILE, 4 * overlap) - overlap))) for extent in whole]
        size = [(extent + (count - 1) * overlap) / count for extent, count in zip(whole, counts, strict=True)]
        width, height = (GRAIN * math.ceil(each / GRAIN) for each in size)
        width, height = self.bound.fit((width, height))
        return {"size": (width, height), "tiling": self.tiling(max(whole), (width, height))}

    def tiling(self, side: float, size: Size) -> Tiling:
        """Tiles overlap by the longest objects, so that one of them holds each such object whole."""
        return Tiling(zoom=side / self.statistics.image_side, overlap=min(self._overlap(side), min(size) // 2))

    def _overlap(self, side: float) -> int:
        return math.ceil(self.statistics.longest * side) + 8
