"""Training batches of speckle frames, which are never flipped, turned or resized."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from netwright.core.architecture import Architecture
from netwright.core.depth import PixelRange
from netwright.core.images import Size
from netwright.core.speckle import Transform
from netwright.data.dataset import Sample
from netwright.data.frames import read_frame
from netwright.nets.inputs import as_channels, transformed

_SHIFT = 3  # of a frame, in bins. A small move of the object shifts its speckle likewise.
_NOISE = 0.3
_MEMORY = 1 << 30  # bytes of transformed frames


class FrameBatches:
    """Each frame is transformed once and kept, since that is far smaller and quicker than the frame."""

    def __init__(self, pixel_range: PixelRange | None, threads: int) -> None:
        self._pixel_range, self._threads, self._free = pixel_range, threads, _MEMORY
        self._kept: dict[tuple[Sample, Size, Transform], Tensor] = {}

    def batch(
        self, samples: Sequence[Sample], architecture: Architecture, rng: np.random.Generator, device: torch.device
    ) -> Tensor:
        transform = architecture.transform
        assert transform
        maps = self._maps(samples, architecture.size, transform)
        if transform.kind == "mean":
            maps = [each.roll(rng.integers(-_SHIFT, _SHIFT + 1, 2).tolist(), (0, 1)) for each in maps]
        x = torch.stack(maps).to(device).float()
        noise = torch.from_numpy(rng.standard_normal(tuple(x.shape), np.float32)).to(device)
        return as_channels(x.add_(noise, alpha=_NOISE * rng.random()))

    def _maps(self, samples: Sequence[Sample], size: Size, transform: Transform) -> list[Tensor]:
        found = {each: self._kept.get((each, size, transform)) for each in samples}
        if missing := [each for each, kept in found.items() if kept is None]:
            with ThreadPoolExecutor(min(self._threads, 8)) as pool:
                frames = np.stack(list(pool.map(lambda each: read_frame(each, size, self._pixel_range), missing)))
            for sample, fresh in zip(missing, transformed(torch.from_numpy(frames), transform).half(), strict=True):
                found[sample] = fresh
                if fresh.nbytes <= self._free:
                    self._free -= fresh.nbytes
                    self._kept[sample, size, transform] = fresh
        return [each for sample in samples if (each := found[sample]) is not None]
