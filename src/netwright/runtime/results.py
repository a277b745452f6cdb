"""What the results of all tasks share: how they show themselves in a notebook, and how thresholds decide a class."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from netwright.core.errors import InputError, optional

_SHOWN_SIDE = 960


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    image: Callable[[], Image.Image] | None = field(default=None, kw_only=True)  # reads it; `predict` sets this

    def describe(self) -> str:
        raise NotImplementedError

    def rows(self) -> list[dict[str, Any]]:
        raise NotImplementedError

    def paint(self, image: Image.Image) -> Image.Image:
        raise NotImplementedError

    def draw(self, image: Image.Image | None = None) -> Image.Image:
        """A picture of the result on its image. One from `stream` does not keep its image, and must be given it."""
        if image is None and self.image is None:
            raise InputError("This result does not keep its image. Give it to draw().")
        return self.paint(self.image() if image is None and self.image else image)  # type: ignore[arg-type]

    def to_pandas(self) -> Any:
        return optional("pandas", "notebook").DataFrame(self.rows())

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.describe()}>"

    def _repr_png_(self) -> bytes | None:
        if self.image is None:
            return None
        (picture := self.draw()).thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
        picture.save(stream := io.BytesIO(), "PNG", compress_level=1)
        return stream.getvalue()


def decide(probabilities: NDArray[np.float32], thresholds: NDArray[np.float32]) -> NDArray[np.int64]:
    """[classes, ...] to classes. Of those that reach their threshold, the one that passes it furthest wins. If none
    does, the likeliest of those without a threshold wins, which are the NaNs."""
    levels = thresholds.reshape(-1, *[1] * (probabilities.ndim - 1))
    ratios = probabilities / np.maximum(levels, 1e-30)
    return np.where(np.isnan(levels), probabilities, np.where(ratios >= 1, 1 + ratios, probabilities - 1)).argmax(0)
