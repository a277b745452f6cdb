"""Finds near-duplicates, such as successive frames of a video, by comparing thumbnails.

The set's mean thumbnail is taken off each first, so a background that all the images share does not make them alike.
"""

import math
import random
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from netwright.core.depth import PixelRange
from netwright.core.images import UnreadableImageError, read_image
from netwright.data.dataset import Sample

_SIDE = 16
_ALIKE, _ALIKE_IN_TURN = 0.985, 0.9  # the least correlation: of any two images, and of two whose names are adjacent
_FEWEST = 8  # images, without which the mean says too little
_MOST_PIXELS, _MOST_SURVEYED = 150_000_000, 500  # for a survey that only estimates
_ALL_COMPARED, _REACH = 2000, 10_000  # images: a larger set is surveyed first; and each is compared with so many
_RUN = 10  # images with adjacent names
_RARE = 0.03  # a share of near-duplicates that hardly moves a score


def in_name_order(sample: Sample) -> tuple[str, list[str | int]]:
    """Frame 9 comes before frame 10."""
    return str(sample.path.parent), _natural(sample.path.stem)


def near_duplicates(samples: Sequence[Sample], pixel_range: PixelRange | None) -> list[tuple[Sample, Sample]]:
    """Pairs that link each image with those that are nearly the same. None, where a survey finds them to be rare."""
    ordered = sorted(samples, key=in_name_order)
    if len(ordered) > _ALL_COMPARED:
        starts = sorted(random.Random(0).sample(range(0, len(ordered) - 1, 2), _affordable(ordered) // 2))
        some = [each for i in starts for each in ordered[i : i + 2]]
        if len(near_duplicates(some, pixel_range)) < _RARE * len(starts):
            return []
    if len(ordered) < _FEWEST:
        return []
    vectors = _thumbnails(ordered, pixel_range)
    in_turn = np.flatnonzero(np.einsum("ij,ij->i", vectors[:-1], vectors[1:]) >= _ALIKE_IN_TURN)
    pairs = [(i, i + 1) for i in in_turn.tolist()]
    runs = np.cumsum(~np.isin(np.arange(len(ordered)) - 1, in_turn))  # images of one run are linked already
    for start in range(0, len(ordered), 500):
        rows, columns = np.nonzero(vectors[start : start + 500] @ vectors[start : start + _REACH].T >= _ALIKE)
        rows, columns = rows + start, columns + start
        _, firsts = np.unique(runs[rows] * (len(runs) + 1) + runs[columns], return_index=True)
        pairs += [
            (i, j) for i, j in zip(rows[firsts].tolist(), columns[firsts].tolist(), strict=True) if runs[i] < runs[j]
        ]
    return [(ordered[i], ordered[j]) for i, j in pairs]


def shared_with(train: Sequence[Sample], held: Sequence[Sample], pixel_range: PixelRange | None) -> float:
    """The least share of `held` that has a near-duplicate in `train`, from a survey of both."""
    rng, count = random.Random(0), _affordable(held)
    queries = rng.sample(list(held), min(len(held), count // 5))
    ordered = sorted([*train, *queries], key=lambda each: (_image_label(each), _natural(each.path.stem)))
    asked = {each: i for i, each in enumerate(queries)}
    beside = [
        (asked[query], other)
        for i, query in enumerate(ordered)
        if query in asked
        for other in ordered[max(0, i - 2) : i + 3]
        if other not in asked
    ]
    chosen = list(dict.fromkeys([*(other for _, other in beside), *rng.sample(list(train), min(len(train), count))]))
    others = {each: i for i, each in enumerate(chosen[: count - len(queries)])}
    if len(others) < _FEWEST:
        return 0
    vectors = _thumbnails([*queries, *others], pixel_range)
    correlations = vectors[: len(queries)] @ vectors[len(queries) :].T
    shared = correlations.max(1) >= _ALIKE
    for query, other in beside:
        shared[query] |= other in others and correlations[query, others[other]] >= _ALIKE_IN_TURN
    return float(shared.mean())


def repeated_share(samples: Sequence[Sample], pixel_range: PixelRange | None) -> float:
    """The least share that has a near-duplicate among the others, from a survey of neighbours by name."""
    ordered = sorted(samples, key=lambda each: (len(name := str(each.path)), name))  # numbers in order, but quicker
    runs = range(0, len(ordered), _RUN)
    starts = random.Random(0).sample(runs, min(len(runs), _affordable(ordered) // _RUN))
    some = [each for i in starts for each in ordered[i : i + _RUN]]
    return len({each for pair in near_duplicates(some, pixel_range) for each in pair}) / len(some)


def look_alike(a: Sample, b: Sample) -> bool:
    """Whether they differ by no more than saving an image again would make them."""
    return bool(np.abs(_thumbnail(a, None).astype(int) - _thumbnail(b, None)).mean() < 2)


def _natural(name: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,18})", name))]


def _image_label(sample: Sample) -> int:
    return -1 if len(sample.boxes) or len(sample.labels) != 1 else int(sample.labels[0])


def _affordable(samples: Sequence[Sample]) -> int:
    return min(max(20, _MOST_PIXELS // math.prod(samples[0].size)), _MOST_SURVEYED)


def _thumbnail(sample: Sample, pixel_range: PixelRange | None) -> NDArray[np.uint8]:
    try:
        on_disk = sample.array is None
        image = read_image(sample.path, pixel_range, max_side=4 * _SIDE) if on_disk else sample.read(pixel_range)
    except UnreadableImageError:
        image = Image.new("RGB", (1, 1))
    return np.asarray(image.resize((_SIDE, _SIDE), Image.Resampling.BOX)).ravel()


def _thumbnails(samples: Sequence[Sample], pixel_range: PixelRange | None) -> NDArray[np.float32]:
    """One row for each, centred and of unit length, so that products are correlations."""
    with ThreadPoolExecutor(4 if math.prod(samples[0].size) > 50_000 else 1) as pool:
        vectors = np.stack(list(pool.map(lambda each: _thumbnail(each, pixel_range), samples))).astype(np.float32)
    vectors -= vectors.mean(0)
    vectors -= vectors.mean(1, keepdims=True)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
    return vectors
