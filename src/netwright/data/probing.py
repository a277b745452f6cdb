"""What can be learned of an image file cheaply. Ordinary PNG files and JPEGs are checked without decoding."""

import hashlib
import io
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from netwright.core.depth import as_floats, extremes
from netwright.core.images import JPEG_END, Size, UnreadableImageError, deep_pixels, image_bytes, opened, orientation

_LARGE_JPEG, _SCAN_START = 300_000, 64  # bytes
_SMALL, _SHARED_HEADER = 100_000, 4096  # bytes
_MOST_HEADERS = 2000
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # any that may not stand within a scan


class Probe(NamedTuple):
    size: Size  # upright
    orientation: int
    digest: str
    truncated: bool
    extremes: tuple[float, float] | None  # of images deeper than 8 bits


def probe_all(paths: Sequence[Path]) -> Iterator[Probe | UnreadableImageError]:
    """Large files go to threads. On small ones, threads would only queue for Python's lock."""
    headers = dict[bytes, Probe]()
    with ThreadPoolExecutor(4) as pool:
        ahead = [_is_large(path) and pool.submit(probe, path, headers) for path in paths]
        return iter([job.result() if job else probe(path, headers) for path, job in zip(paths, ahead, strict=True)])


def _is_large(path: Path) -> bool:
    try:
        return path.stat().st_size > _SMALL
    except OSError, ValueError:
        return False


def probe(path: Path, headers: dict[bytes, Probe] | None = None) -> Probe | UnreadableImageError:
    """The frames of one camera or export often share their JPEG header, and `headers` remembers what it says."""
    try:
        data = image_bytes(path)
        digest, scan = hashlib.sha256(data).hexdigest()[:32], _whole_scan(data)
        header = data[: scan + int.from_bytes(data[scan : scan + 2])] if 0 < scan < _SHARED_HEADER else b""
        if headers and (like := headers.get(header)):
            return Probe(like.size, like.orientation, digest, False, None)
        with opened(path, data) as (image, _):
            if image.format in ("JPEG", "MPO"):
                turn = orientation(image)
                size, scan = image.size[::-1] if turn > 4 else image.size, scan * (not image.info.get("progressive"))
                found = Probe(size, turn, digest, _is_truncated(image, data, scan), None)
                if headers is not None and header and scan and len(headers) < _MOST_HEADERS:
                    headers[header] = found
                return found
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


def _whole_scan(data: bytes) -> int:
    """Where a JPEG's last scan begins, if it runs to its proper end; or else 0."""
    scan = data.rfind(b"\xff\xda") + 2 if data.startswith(b"\xff\xd8") else 0
    marker = scan > 1 and _MARKER.search(data, scan)
    return scan if marker and marker[0] == JPEG_END else 0


def _is_truncated(image: Image.Image, data: bytes, whole_scan: int) -> bool:
    """Raises if the JPEG cannot be decoded even so."""
    if whole_scan:
        if len(data) <= _LARGE_JPEG:  # only faults in the tables stop libjpeg, and the scan's start shows those
            image.fp = io.BytesIO(data[: whole_scan + _SCAN_START] + JPEG_END)  # type: ignore[attr-defined]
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
