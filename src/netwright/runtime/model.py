"""A delivered model, ready to predict."""

import functools
import math
import os
import time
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
from netwright.core.errors import InputError, choose, require_positive
from netwright.core.images import UPLOAD, Pixels, Size, from_array, read_coarsely, read_image, to_rgb
from netwright.core.machine import usable_cores
from netwright.runtime.card import CARD, Card, Export
from netwright.runtime.detections import Detections
from netwright.runtime.familiarity import FAMILIARITY, Familiarity
from netwright.runtime.live import CAPTURED
from netwright.runtime.results import Result
from netwright.runtime.scale import certainty, probes
from netwright.runtime.session import DECODER, FILES, ONNX_RUNTIMES, ORIGINAL, Files, Infer, open_files, require_support
from netwright.runtime.shapes import reader
from netwright.runtime.tiles import Layout, Tile

Source = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]
TILES = {"auto": None, "on": True, "off": False}
Prediction = Any  # Detections, Segmentation, Classification or Embedding, by the model's task
_WAIT_SECONDS = 0.008
_DAMAGE = failures.InvalidProtobuf, failures.InvalidArgument, failures.Fail, RuntimeError, ValueError


class Model:
    def __init__(
        self,
        path: Path,
        *,
        threads: int | None = None,
        tiles: str = "auto",
        runtime: str | None = None,
        converted: tuple[Files, Export] | None = None,
    ) -> None:
        """`converted` takes the place of the folder's own graph."""
        self.path = path
        self.card = Card.read(path / CARD)
        self.spec = self.card.architecture.spec
        self._decode, self.shapes = self.spec.load("decode"), reader(self.spec, self.card.skeleton)
        self.familiarity = Familiarity.read(path / FAMILIARITY) if (path / FAMILIARITY).exists() else None
        self._files, self._export = converted or _graph_files(path, self.card.export or ORIGINAL)
        own = str(self._export.runtime)
        self.runtime = choose("--runtime", runtime or own, ONNX_RUNTIMES if own == "onnxruntime" else [own])
        require_support(self.runtime, None if self._export.raw_outputs else self.card.suppression)
        self._tiles = TILES[choose("--tiles", tiles, TILES)]
        large = self.card.large_images
        self._tiling = self.card.architecture.tiling or (large.tiling if large else None)
        self.spec.require(tiles=self._tiles)
        if self._tiles and not self._tiling:
            raise InputError(f"{path / CARD} does not record the scale of its training images, which --tiles on needs.")
        require_positive("--threads", threads)
        self.threads = threads or min(self.card.latency.threads, usable_cores())
        try:
            self.graph = self._open_graph(self.threads)
        except _DAMAGE:
            raise _damaged(path / FILES[own][0]) from None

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
        """Predict on a path, a file's bytes, a PIL image or an RGB array; or on a list of them, which gives a list."""
        if isinstance(images, list | tuple):
            return list(map(self._with_image, self.stream(images, min_score=min_score), images, strict=True))
        self.require_score(min_score)
        return self._with_image(self._run(images, min_score, self.graph), images)

    def predict_beside_others(self, image: Source, *, min_score: float | None = None) -> Prediction:
        """For a caller that has threads of its own: each call keeps to one core."""
        self.require_score(min_score)
        return self._run(image, min_score, self._one_thread_graph)

    def _with_image(self, found: Prediction, source: Source) -> Prediction:
        image = functools.partial(_read, source, self.card.resize.pixel_range)
        return replace(found, image=image) if isinstance(found, Result) else found

    def stream(self, images: Iterable[Source], *, min_score: float | None = None) -> Iterator[Prediction]:
        """Predict on each image in turn. Unless they are live, the next few are worked on meanwhile, one on each
        thread."""
        for result in self.stream_past_errors(images, min_score=min_score):
            if isinstance(result, InputError):
                raise result
            yield result

    def stream_past_errors(
        self, images: Iterable[Source], *, min_score: float | None = None
    ) -> Iterator[Prediction | InputError]:
        """As `stream`, but an image that cannot be used gives its error in place of a result."""
        self.require_score(min_score)
        pending = deque[Future[Prediction]]()

        def run(image: Source, graph: Infer) -> Prediction | InputError:
            try:
                return self._run(image, min_score, graph)
            except InputError as error:
                return error

        with ThreadPoolExecutor(self.threads) as pool:
            for image, urgent in _paced(images):
                if urgent and not pending:
                    yield run(image, self.graph)
                    continue
                # A camera loop may refill the same array before a worker reads it.
                held = image.copy() if isinstance(image, np.ndarray) else image
                pending.append(pool.submit(run, held, self._one_thread_graph))
                while len(pending) > (0 if urgent else 2 * self.threads):
                    yield pending.popleft().result()
            for future in pending:
                yield future.result()

    def read(self, source: Source) -> Image.Image:
        """The upright RGB image to which this model's results refer."""
        return _read(source, self.card.resize.pixel_range)

    @functools.cached_property
    def _one_thread_graph(self) -> Infer:
        """Threads that have an image each never wait for one another, as those do that share a layer."""
        return self._open_graph(1) if self.runtime in ("onnxruntime", "litert") and self.threads > 1 else self.graph

    def _open_graph(self, threads: int) -> Infer:
        return open_files(self._files, self._export, threads, self.runtime)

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
        if isinstance(source, str | os.PathLike | bytes) and not self.card.architecture.transform:
            path, data = (UPLOAD, source) if isinstance(source, bytes) else (Path(source), None)
            return read_coarsely(path, self.card.resize.pixel_range, self.card.input_size, self._tiling_side, data)
        image = self.read(source)
        return image, image.size

    def require_score(self, min_score: float | None) -> None:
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


def _paced(images: Iterable[Source]) -> Iterator[tuple[Source, bool]]:
    """Each image, and whether its result is wanted before the next is asked for. That holds for the first, for a live
    frame, and for one that its source kept waiting, as a camera does."""
    waited = -math.inf
    for image in images:
        live = isinstance(image, Image.Image) and CAPTURED in image.info
        yield image, live or time.perf_counter() - time.thread_time() - waited > _WAIT_SECONDS
        waited = time.perf_counter() - time.thread_time()


def _graph_files(folder: Path, export: Export) -> tuple[Files, Export]:
    if export.runtime is None:
        raise InputError(f"{folder} is in the format {export.format}, which Netwright cannot run.")
    decoded = export.raw_outputs[:1] in (("boxes",), ("logits",))
    try:
        return {name: (folder / name).read_bytes() for name in (*FILES[export.runtime], *[DECODER] * decoded)}, export
    except OSError as error:
        raise _damaged(error.filename) from None


def _damaged(file: Path) -> InputError:
    return InputError(f"{file} is missing or damaged. Copy the whole model folder again.")


def _read(source: Source, pixel_range: PixelRange | None) -> Image.Image:
    if isinstance(source, str | os.PathLike):
        return read_image(Path(source), pixel_range)
    if isinstance(source, bytes):
        return read_image(UPLOAD, pixel_range, data=source)
    if isinstance(source, Image.Image):
        return to_rgb(source, pixel_range)
    if not isinstance(source, np.ndarray):
        raise InputError(f"Cannot predict on a {type(source).__name__}. Give a path, a PIL image or an RGB array.")
    array = source[..., 0] if source.shape[2:] == (1,) else source
    if array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)) or not array.size:
        raise InputError(f"An image array should have the shape [height, width, 3], not {list(source.shape)}.")
    return from_array(array, pixel_range)
