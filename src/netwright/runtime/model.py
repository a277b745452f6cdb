"""A delivered model, ready to predict."""

import functools
import itertools
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray
from onnxruntime.capi import onnxruntime_pybind11_state as failures
from PIL import Image

from netwright.core.depth import PixelRange
from netwright.core.errors import InputError, choose
from netwright.core.images import Pixels, Size, from_array, read_coarsely, read_image, to_rgb
from netwright.runtime.card import CARD, GRAPH, Card
from netwright.runtime.detections import Detections
from netwright.runtime.familiarity import FAMILIARITY, Familiarity
from netwright.runtime.results import Result
from netwright.runtime.scale import certainty, probes
from netwright.runtime.session import Infer, open_graph, require_support, usable_cores
from netwright.runtime.tiles import Layout, Tile

Source = str | os.PathLike[str] | Image.Image | NDArray[Any]
TILES = {"auto": None, "on": True, "off": False}
Prediction = Any  # Detections, Segmentation, Classification or Embedding, by the model's task


class Model:
    def __init__(
        self, path: Path, *, threads: int | None = None, tiles: str = "auto", runtime: str = "onnxruntime"
    ) -> None:
        self.path = path
        self.card = Card.read(path / CARD)
        self.spec = self.card.architecture.spec
        self._decode = self.spec.load("decode")
        self.familiarity = Familiarity.read(path / FAMILIARITY) if (path / FAMILIARITY).exists() else None
        require_support(runtime, self.card.suppression)
        self._tiles = TILES[choose("--tiles", tiles, TILES)]
        large = self.card.large_images
        self._tiling = self.card.architecture.tiling or (large.tiling if large else None)
        self.spec.require(tiles=self._tiles)
        if self._tiles and not self._tiling:
            raise InputError(f"{path / CARD} does not record the scale of its training images, which --tiles on needs.")
        self._threads = threads or min(self.card.latency.threads, usable_cores())
        self._runtime = runtime
        try:
            self._file = (path / GRAPH).read_bytes()
            self._graph = open_graph(self._file, self._threads, runtime)
        except OSError, failures.InvalidProtobuf, failures.InvalidArgument, failures.Fail, RuntimeError:
            raise InputError(f"{path / GRAPH} is missing or damaged. Copy the whole model folder again.") from None

    @property
    def classes(self) -> tuple[str, ...]:
        return self.card.classes

    def __repr__(self) -> str:
        card = self.card
        figures = f"{self.spec.metrics[card.metric]} {card.score:.3f} at {card.latency.ms:.2f} ms"
        return f"<Model {self.path.name}: {card.task}, {len(self.classes)} classes, {figures}>"

    @functools.cached_property
    def min_score(self) -> float:
        """A detector's threshold, as chosen on validation data."""
        least, calibration = self.card.thresholds.min_score if self.card.thresholds else 0.0, self.card.calibration
        return float(calibration.of_odds(least)) if calibration and least else least

    @functools.cached_property
    def thresholds(self) -> NDArray[np.float32]:
        """Each class's, or NaN where it has none."""
        usual = self.min_score if self.card.thresholds else math.nan
        return np.array([self.card.class_thresholds.get(name, usual) for name in self.classes], np.float32)

    def sure(self, found: Detections) -> Detections:
        """The detections that `predict` gives by default."""
        rules = self.card.thresholds
        return found.above(self.thresholds).without_rivals(rules.across_classes if rules else None)

    @overload
    def predict(self, images: Source, *, min_score: float | None = None) -> Prediction: ...
    @overload
    def predict(self, images: list[Any] | tuple[Any, ...], *, min_score: float | None = None) -> list[Prediction]: ...
    def predict(self, images: Any, *, min_score: float | None = None) -> Prediction:
        """Predict on a path, a PIL image or an RGB array; or on a list of them, which gives a list."""
        if isinstance(images, list | tuple):
            return list(map(self._with_image, self.stream(images, min_score=min_score), images, strict=True))
        self._require_score(min_score)
        return self._with_image(self._run(images, min_score, self._graph), images)

    def _with_image(self, found: Prediction, source: Source) -> Prediction:
        image = functools.partial(_read, source, self.card.resize.pixel_range)
        return replace(found, image=image) if isinstance(found, Result) else found

    def stream(self, images: Iterable[Source], *, min_score: float | None = None) -> Iterator[Prediction]:
        """Predict on each image in turn. The next few are worked on meanwhile, one on each thread."""
        for result in self.stream_past_errors(images, min_score=min_score):
            if isinstance(result, InputError):
                raise result
            yield result

    def stream_past_errors(
        self, images: Iterable[Source], *, min_score: float | None = None
    ) -> Iterator[Prediction | InputError]:
        """As `stream`, but an image that cannot be used gives its error in place of a result."""
        self._require_score(min_score)
        # A camera loop may refill the same array before a worker reads it.
        held = (image.copy() if isinstance(image, np.ndarray) else image for image in images)
        first, pending = list(itertools.islice(held, 2)), deque[Future[Prediction]]()
        graph = self._one_thread_graph if len(first) > 1 else self._graph

        def run(image: Source) -> Prediction | InputError:
            try:
                return self._run(image, min_score, graph)
            except InputError as error:
                return error

        with ThreadPoolExecutor(self._threads) as pool:
            for image in itertools.chain(first, held):
                pending.append(pool.submit(run, image))
                if len(pending) > 2 * self._threads:
                    yield pending.popleft().result()
            for future in pending:
                yield future.result()

    def read(self, source: Source) -> Image.Image:
        """The upright RGB image to which this model's results refer."""
        return _read(source, self.card.resize.pixel_range)

    @functools.cached_property
    def _one_thread_graph(self) -> Infer:
        """Threads that have an image each never wait for one another, as those do that share a layer."""
        return open_graph(self._file, 1) if self._runtime == "onnxruntime" and self._threads > 1 else self._graph

    @property
    def _tiling_side(self) -> float:
        """The longer side from which an image may be cut into tiles. At 0, it always is."""
        card, large = self.card, self.card.large_images
        if self._tiles is not None:
            return 0 if self._tiles else math.inf
        if card.architecture.tiling:
            return 0
        return large.least_side if large and self.spec.labels == "boxes" else math.inf

    def _open(self, source: Source) -> tuple[Image.Image, Size]:
        """The image, or as much of it as the model needs, and its size."""
        if isinstance(source, str | os.PathLike) and not self.card.architecture.transform:
            return read_coarsely(Path(source), self.card.resize.pixel_range, self.card.input_size, self._tiling_side)
        image = self.read(source)
        return image, image.size

    def _require_score(self, min_score: float | None) -> None:
        self.spec.require(min_score=min_score is not None)
        if min_score is not None and not 0 <= min_score <= 1:
            raise InputError(f"The minimum score should be between 0 and 1, not {min_score}.")

    def _run(self, source: Source, min_score: float | None, graph: Infer) -> Prediction:
        found = self._decode(self, *self._open(source), graph)
        if not self.card.thresholds:
            return found
        return self.sure(found) if min_score is None else found.above(min_score)

    def run_tiles(self, image: Image.Image, size: Size, see: Callable[[Pixels, Tile], Any]) -> tuple[Layout, list[Any]]:
        """The layout that suits the image, and what the model sees in each of its tiles. Where the image may be either
        resized or tiled, the detections decide."""
        if least := self._tiling_side:
            whole = Layout.of(size, self.card.input_size, None)
            resized = [see(whole.pixels(image, whole.tiles[0]), whole.tiles[0])]
            if max(size) < least:
                return whole, resized
        layout = Layout.of(size, self.card.input_size, self._tiling)
        seen = functools.cache(lambda tile: see(layout.pixels(image, tile), tile))
        if least and (known := self.card.large_images) and (sure := self.card.thresholds):
            as_one, in_tiles = (
                certainty(each, known, sure.min_score) for each in (resized, [*map(seen, probes(layout))])
            )
            if as_one >= in_tiles and as_one > 0:
                return whole, resized
        return layout, [*map(seen, layout.tiles)]


def _read(source: Source, pixel_range: PixelRange | None) -> Image.Image:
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
