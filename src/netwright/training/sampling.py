"""The order in which training draws its images."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from netwright.core.architecture import Architecture
from netwright.data.cache import ImageCache
from netwright.data.dataset import Sample
from netwright.tasks.base import Task

_LABELLED_SHARE = 0.3  # of the images that are drawn, at least, beside those that a model has labelled
_DECODED_PIXELS = 2_000_000  # for each image that is drawn, on average; they take about a quarter of its training time
_FIRST_DRAWS = 200  # whose allowance is there from the start


class Sampler:
    """A network on cached features keeps to the training images that have them. The others also get `taught`.
    With `echo`, the order depends on which images have been decoded."""

    def __init__(self, task: Task, taught: Sequence[Sample], rng: np.random.Generator, *, echo: bool = True) -> None:
        self._task, self._labelled, self._taught, self._rng = task, task.dataset.split("train"), taught, rng
        self._echo = echo
        self._orders: dict[tuple[bool, bool], Iterator[Sample]] = {}

    def draw(self, architecture: Architecture, count: int) -> list[Sample]:
        cached = self._task.is_cached(architecture)
        if (key := (cached, cached and self._task.features.full)) not in self._orders:
            self._orders[key] = self._order(*key)
        return list(itertools.islice(self._orders[key], count))

    def _order(self, cached: bool, full: bool) -> Iterator[Sample]:
        task, labelled, taught = self._task, self._labelled, () if cached else self._taught
        labelled = [each for each in labelled if not full or each in task.features] or labelled
        repeats = task.repeats(samples := [*labelled, *taught])
        repeats[: len(labelled)] *= max(1, _LABELLED_SHARE / (1 - _LABELLED_SHARE) * len(taught) / len(labelled))
        order = shuffled(samples, self._rng, repeats)
        return echoed(order, task.cache, self._rng) if self._echo and not cached else order


def shuffled(samples: Sequence[Sample], rng: np.random.Generator, repeats: ArrayLike = 1) -> Iterator[Sample]:
    """Epoch after epoch, without end. In each, a sample comes as often as `repeats` says, on average."""
    whole, part = np.divmod(np.broadcast_to(np.asarray(repeats), len(samples)), 1)
    while True:
        counts = whole.astype(int) + (rng.random(len(samples)) < part if part.any() else 0)
        yield from (samples[i] for i in rng.permutation(np.repeat(np.arange(len(samples)), counts)).tolist())


def echoed(order: Iterator[Sample], cache: ImageCache, rng: np.random.Generator) -> Iterator[Sample]:
    """Decoding a large photo takes longer than training on it. So while decoding is over its allowance, an image that
    was drawn before stands in for one that is not yet decoded (data echoing, arXiv 1907.05550)."""
    drawn, allowance = list[Sample](), _FIRST_DRAWS * _DECODED_PIXELS
    for sample in order:
        allowance = min(allowance + _DECODED_PIXELS, _FIRST_DRAWS * _DECODED_PIXELS)
        if sample in cache:
            yield sample
        elif allowance < 0:
            yield drawn[rng.integers(len(drawn))]
        else:
            allowance -= math.prod(sample.size)
            drawn.append(sample)
            yield sample


def batches(samples: Iterator[Sample], size: int) -> Iterator[list[Sample]]:
    return map(list, itertools.batched(samples, size, strict=False))
