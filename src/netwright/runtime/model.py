"""A delivered model, ready to predict."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray
from onnxruntime.capi import onnxruntime_pybind11_state as failures
from PIL import Image

from netwright.core.errors import InputError
from netwright.core.images import Pixels, Size, letterbox, read_image, scale_to_bytes, to_rgb
from netwright.runtime.card import CARD, GRAPH, Card
from netwright.runtime.detections import Detections
from netwright.runtime.session import INPUT, open_session, usable_cores

Source = str | os.PathLike[str] | Image.Image | NDArray[Any]
_Prepared = tuple[Pixels, Size, Size]  # the letterbox, the image's size within it, and its original size


class Model:
    def __init__(self, path: Path, *, threads: int | None = None) -> None:
        self.path = path
        self.card = Card.read(path / CARD)
        self._threads = threads or min(self.card.latency.threads, usable_cores())
        try:
            self._session = open_session(path / GRAPH, self._threads)
        except (failures.NoSuchFile, failures.InvalidProtobuf, failures.InvalidArgument, failures.Fail):
            raise InputError(f"{path / GRAPH} is missing or damaged. Copy the whole model folder again.") from None

    @property
    def classes(self) -> tuple[str, ...]:
        return self.card.classes

    @property
    def min_score(self) -> float:
        """The threshold chosen on validation data."""
        return self.card.thresholds.min_score if self.card.thresholds else 0.0

    @overload
    def predict(self, images: Source, *, min_score: float | None = None) -> Detections: ...
    @overload
    def predict(self, images: list[Any] | tuple[Any, ...], *, min_score: float | None = None) -> list[Detections]: ...
    def predict(self, images: Any, *, min_score: float | None = None) -> Detections | list[Detections]:
        """Predict on a path, a PIL image or an RGB array; or on a list of them, which gives a list."""
        if isinstance(images, list | tuple):
            return list(self.stream(images, min_score=min_score))
        return self._run(self._prepare(images), min_score)

    def stream(self, images: Iterable[Source], *, min_score: float | None = None) -> Iterator[Detections]:
        """Predict on each image in turn, while the next few are decoded."""
        pending: deque[Future[_Prepared]] = deque()
        with ThreadPoolExecutor(self._threads) as pool:
            for image in images:
                # A camera loop may refill the same array before a worker reads it.
                pending.append(pool.submit(self._prepare, image.copy() if isinstance(image, np.ndarray) else image))
                if len(pending) > 2 * self._threads:
                    yield self._run(pending.popleft().result(), min_score)
            for future in pending:
                yield self._run(future.result(), min_score)

    def read(self, source: Source) -> Image.Image:
        """The upright RGB image to which this model's boxes refer."""
        pixel_range = self.card.resize.pixel_range
        if isinstance(source, str | os.PathLike):
            return read_image(Path(source), pixel_range)
        if isinstance(source, Image.Image):
            return to_rgb(source, pixel_range)
        if not isinstance(source, np.ndarray):
            raise InputError(f"Cannot predict on a {type(source).__name__}. Give a path, a PIL image or an RGB array.")
        array = source[..., 0] if source.shape[2:] == (1,) else source
        if array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)) or not array.size:
            raise InputError(f"An image array should have the shape [height, width, 3], not {list(source.shape)}.")
        if array.dtype == np.uint8:
            return to_rgb(Image.fromarray(array))
        return to_rgb(scale_to_bytes(np.nan_to_num(array.astype(np.float32), posinf=0, neginf=0), pixel_range))

    def _prepare(self, source: Source) -> _Prepared:
        image = self.read(source)
        return *letterbox(image, self.card.input_size), image.size

    def _run(self, prepared: _Prepared, min_score: float | None) -> Detections:
        if min_score is not None and not 0 <= min_score <= 1:
            raise InputError(f"The minimum score should be between 0 and 1, not {min_score}.")
        pixels, fitted, original = prepared
        outputs = self._session.run(None, {INPUT: pixels[None]})
        found = Detections.from_outputs(outputs, 0, fitted, original, self.classes, self.card.class_ids)
        return found.above(self.min_score if min_score is None else min_score)
