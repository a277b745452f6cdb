"""What can be learned of an image file cheaply. Ordinary PNG files and JPEGs are checked without decoding."""

import hashlib
import io
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from netwright.core.depth import as_floats, extremes
from netwright.core.images import JPEG_END, Size, UnreadableImageError, deep_pixels, opened, orientation

_LARGE_JPEG, _SCAN_START = 300_000, 64  # bytes
_SMALL = 100_000  # bytes
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # any that may not stand within a scan


@dataclass(frozen=True)
class Probe:
    size: Size  # upright
    orientation: int
    digest: str
    truncated: bool
    extremes: tuple[float, float] | None  # of images deeper than 8 bits


def probe_all(paths: Sequence[Path]) -> Iterator[Probe | UnreadableImageError]:
    """Large files go to threads. On small ones, threads would only queue for Python's lock."""
    with ThreadPoolExecutor(4) as pool:
        ahead = {path: pool.submit(probe, path) for path in paths if _is_large(path)}
        return iter([ahead[path].result() if path in ahead else probe(path) for path in paths])


def _is_large(path: Path) -> bool:
    return os.path.isfile(path) and path.stat().st_size > _SMALL  # noqa: PTH113 (Path's raises on a long name)


def probe(path: Path) -> Probe | UnreadableImageError:
    try:
        with opened(path) as (image, data):
            digest = hashlib.sha256(data).hexdigest()[:32]
            if image.format in ("JPEG", "MPO"):
                turn = orientation(image)
                return Probe(
                    image.size[::-1] if turn > 4 else image.size, turn, digest, _is_truncated(image, data), None
                )
            if image.format == "PNG" and data[24] <= 8 and b"eXIf" not in data:  # byte 24 is the bit depth
                Image.open(io.BytesIO(data)).verify()
                return Probe(image.size, 1, digest, False, None)
            turn = orientation(image)
            deep = deep_pixels(image, data)
            image.load()
            # Pillow turns a TIFF upright as it loads it, and then reports no orientation.
            size = image.size[::-1] if orientation(image) > 4 else image.size
            return Probe(size, turn, digest, False, None if deep is None else extremes(deep))
    except UnreadableImageError as error:
        return error


def probe_array(array: NDArray[Any]) -> Probe:
    deep = None if array.dtype == np.uint8 else extremes(as_floats(array))
    return Probe((array.shape[1], array.shape[0]), 1, hashlib.sha256(array.tobytes()).hexdigest()[:32], False, deep)


def _is_truncated(image: Image.Image, data: bytes) -> bool:
    """Raises if the JPEG cannot be decoded even so."""
    scan = data.rfind(b"\xff\xda") + 2
    marker = not image.info.get("progressive") and _MARKER.search(data, scan)
    if marker and marker[0] == JPEG_END:  # the scan runs to its proper end
        if len(data) <= _LARGE_JPEG:  # only faults in the tables stop libjpeg, and the scan's start shows those
            image.fp = io.BytesIO(data[: scan + _SCAN_START] + JPEG_END)  # type: ignore[attr-defined]
            image.draft("L", (1, 1))
            image.load()
        return False
    as_saved = Image.open(io.BytesIO(data))
    as_saved.draft("L", (1, 1))
    try:
        as_saved.load()
    except OSError:
        image.load()
        return True
    return False
