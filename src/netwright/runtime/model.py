"""A delivered model, ready to predict."""

import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray
from onnxruntime.capi import onnxruntime_pybind11_state as failures
from PIL import Image

from netwright.core.errors import InputError, choose
from netwright.core.images import Pixels, from_array, read_image, to_rgb
from netwright.runtime.card import CARD, GRAPH, Card
from netwright.runtime.detections import Detections
from netwright.runtime.scale import certainty, probes
from netwright.runtime.seams import join
from netwright.runtime.segmentation import Segmentation, join_masks
from netwright.runtime.session import open_graph, require_support, usable_cores
from netwright.runtime.tiles import Layout, Tile
from netwright.runtime.whole import Classification, Embedding

Source = str | os.PathLike[str] | Image.Image | NDArray[Any]
TILES = {"auto": None, "on": True, "off": False}
Prediction = Any  # Detections, Segmentation, Classification or Embedding, by the model's task


class _Prepared(NamedTuple):
    whole: tuple[Layout, Pixels] | None  # the image resized into one input
    tiled: tuple[Layout, Image.Image] | None  # with both, the detections decide


class Model:
    def __init__(
        self, path: Path, *, threads: int | None = None, tiles: str = "auto", runtime: str = "onnxruntime"
    ) -> None:
        self.path = path
        self.card = Card.read(path / CARD)
        require_support(runtime, self.card.suppression)
        self._tiles = TILES[choose("--tiles", tiles, TILES)]
        large = self.card.large_images
        self._tiling = self.card.architecture.tiling or (large.tiling if large else None)
        if self._tiles and self.card.architecture.whole:
            raise InputError(f"--tiles is for detectors and segmenters, and the task of {path} is {self.card.task}.")
        if self._tiles and not self._tiling:
            raise InputError(f"{path / CARD} does not record the scale of its training images, which --tiles on needs.")
        self._threads = threads or min(self.card.latency.threads, usable_cores())
        try:
            self._graph = open_graph(path / GRAPH, self._threads, runtime)
        except (failures.NoSuchFile, failures.InvalidProtobuf, failures.InvalidArgument, failures.Fail, RuntimeError):
            raise InputError(f"{path / GRAPH} is missing or damaged. Copy the whole model folder again.") from None

    @property
    def classes(self) -> tuple[str, ...]:
        return self.card.classes

    @property
    def min_score(self) -> float:
        """The threshold chosen on validation data."""
        return self.card.thresholds.min_score if self.card.thresholds else 0.0

    @overload
    def predict(self, images: Source, *, min_score: float | None = None) -> Prediction: ...
    @overload
    def predict(self, images: list[Any] | tuple[Any, ...], *, min_score: float | None = None) -> list[Prediction]: ...
    def predict(self, images: Any, *, min_score: float | None = None) -> Prediction:
        """Predict on a path, a PIL image or an RGB array; or on a list of them, which gives a list."""
        if isinstance(images, list | tuple):
            return list(self.stream(images, min_score=min_score))
        return self._run(self._prepare(images), min_score)

    def stream(self, images: Iterable[Source], *, min_score: float | None = None) -> Iterator[Prediction]:
        """Predict on each image in turn, while the next few are decoded."""
        pending: deque[Future[_Prepared | Pixels]] = deque()
        with ThreadPoolExecutor(self._threads) as pool:
            for image in images:
                # A camera loop may refill the same array before a worker reads it.
                pending.append(pool.submit(self._prepare, image.copy() if isinstance(image, np.ndarray) else image))
                if len(pending) > 2 * self._threads:
                    yield self._run(pending.popleft().result(), min_score)
            for future in pending:
                yield self._run(future.result(), min_score)

    def read(self, source: Source) -> Image.Image:
        """The upright RGB image to which this model's results refer."""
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
        return from_array(array, pixel_range)

    def _prepare(self, source: Source) -> _Prepared | Pixels:
        image = self.read(source)
        if self.card.architecture.whole:
            return self.card.architecture.fitted(image)
        card, tiles = self.card, self._tiles
        large = card.task == "detect" and card.large_images and max(image.size) >= card.large_images.least_side
        if tiles is None and not large:
            tiles = card.architecture.tiling is not None
        whole = Layout.of(image.size, card.input_size, None)
        return _Prepared(
            None if tiles else (whole, whole.pixels(image, whole.tiles[0])),
            None
            if tiles is False
            else (Layout.of(image.size, card.input_size, self._tiling), image.copy() if image is source else image),
        )

    def _run(self, prepared: _Prepared | Pixels, min_score: float | None) -> Prediction:
        card = self.card
        if min_score is not None and card.task != "detect":
            raise InputError(f"A minimum score is for detectors, and the task of {self.path} is {card.task}.")
        if not isinstance(prepared, _Prepared):
            found = self._infer(prepared)[0][0]
            return Embedding(found) if card.task == "embed" else Classification(found, card.classes, card.class_ids)
        if card.task == "segment":
            layout, masks = self._view(prepared, lambda pixels, _: self._infer(pixels)[0][0])
            return Segmentation(join_masks(layout, masks), self.classes, self.card.class_ids)
        if min_score is not None and not 0 <= min_score <= 1:
            raise InputError(f"The minimum score should be between 0 and 1, not {min_score}.")
        return join(*self._view(prepared, self._detect)).above(self.min_score if min_score is None else min_score)

    def _view(self, prepared: _Prepared, see: Callable[[Pixels, Tile], Any]) -> tuple[Layout, list[Any]]:
        """The layout that suits the image, and what the model sees in each of its tiles."""
        if prepared.whole:
            whole, pixels = prepared.whole
            resized = [see(pixels, whole.tiles[0])]
        if not prepared.tiled:
            return whole, resized
        layout, image = prepared.tiled
        seen = functools.cache(lambda tile: see(layout.pixels(image, tile), tile))
        if prepared.whole and (known := self.card.large_images):
            as_one, in_tiles = (
                certainty(each, known, self.min_score) for each in (resized, [*map(seen, probes(layout))])
            )
            if as_one >= in_tiles and as_one > 0:
                return whole, resized
        return layout, [*map(seen, layout.tiles)]

    def _detect(self, pixels: Pixels, tile: Tile) -> Detections:
        return Detections.from_outputs(self._infer(pixels), 0, tile.size, self.classes, self.card.class_ids)

    def _infer(self, pixels: Pixels) -> Sequence[NDArray[Any]]:
        return self._graph(pixels[None])
