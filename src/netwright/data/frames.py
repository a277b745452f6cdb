"""Speckle frames: their middles, and the size of their grains."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from netwright.core.depth import PixelRange
from netwright.core.errors import InputError
from netwright.core.images import Size, cropped
from netwright.core.speckle import Transform, TransformKind
from netwright.data.dataset import Sample

_LEAST_SIDE, _SURVEYED, _SURVEYED_SIDE = 32, 24, 512
_BINS = 64  # across the part of a frame that the mean transform keeps
_MOST_SIDE = 512  # of the part from which the others are estimated


class Frames(NamedTuple):
    side: int  # that every frame has at least
    grain: float  # pixels: the full width of the autocovariance at half its height

    @classmethod
    def of(cls, samples: Sequence[Sample], pixel_range: PixelRange | None) -> Frames:
        smallest = min(samples, key=lambda each: min(each.size))
        if (side := min(smallest.size)) < _LEAST_SIDE:
            raise InputError(
                f"{smallest.path} is {side} pixels across, and speckle frames need at least {_LEAST_SIDE}."
            )
        size = (min(side, _SURVEYED_SIDE),) * 2
        x = np.stack([read_frame(each, size, pixel_range) for each in samples[:: -(-len(samples) // _SURVEYED)]])
        power = np.abs(np.fft.rfft(x - x.mean(2, keepdims=True))) ** 2
        curve = np.fft.irfft(power.mean((0, 1)))[: size[0] // 2]
        return cls(side, 2 * float(np.interp(-curve[0] / 2, np.maximum.accumulate(-curve), np.arange(len(curve)))))

    def fields(self, kind: TransformKind) -> dict[str, object]:
        """An architecture's input size and transform. Bins and lags are at most 0.4 grains apart."""
        step = min(max(1, int(self.grain / 2.5)), self.side // 16, 64)
        side = min(self.side, _BINS * step if kind == "mean" else _MOST_SIDE * min(step, 2))
        return {"size": (side, side), "transform": Transform(kind=kind, step=step, window=min(32, side // step))}


def read_frame(sample: Sample, size: Size, pixel_range: PixelRange | None) -> NDArray[np.float32]:
    """The sum of the channels of its middle."""
    pixels = cropped(sample.read(pixel_range), size)
    return pixels[..., 0].astype(np.float32) + pixels[..., 1] + pixels[..., 2]
