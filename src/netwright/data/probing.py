"""What can be learned of an image file cheaply. Ordinary PNG files and JPEGs are checked without decoding."""

import hashlib
import io
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from netwright.core.depth import as_floats, extremes
from netwright.core.images import JPEG_END, Size, UnreadableImageError, deep_pixels, image_bytes, opened, orientation
from netwright.data.skimming import SMALL, Skim, skim, whole_scan

_LARGE_JPEG, _SCAN_START = 300_000, 64  # bytes
_MOST_HEADERS = 2000


class Probe(NamedTuple):
    size: Size  # upright
    orientation: int
    digest: str
    truncated: bool
    extremes: tuple[float, float] | None  # of images deeper than 8 bits


def probe_all(paths: Sequence[Path], skims: Mapping[str, Skim] = {}) -> Iterator[Probe | UnreadableImageError]:
    """Large files go to threads. On small ones, threads would only queue for Python's lock."""
    headers = dict[str, Probe]()

    def here(path: Path) -> Probe | UnreadableImageError:
        return _recalled(skims.get(str(path), ("", "")), headers) or probe(path, headers)

    with ThreadPoolExecutor(4) as pool:
        ahead = [str(path) not in skims and _is_large(path) and pool.submit(probe, path, headers) for path in paths]
        return iter([job.result() if job else here(path) for path, job in zip(paths, ahead, strict=True)])


def _recalled(found: Skim, headers: Mapping[str, Probe]) -> Probe | None:
    like = headers.get(found[1])
    return like and Probe(like.size, like.orientation, found[0], False, None)


def _is_large(path: Path) -> bool:
    try:
        return path.stat().st_size > SMALL
    except OSError, ValueError:
        return False


def probe(path: Path, headers: dict[str, Probe] | None = None) -> Probe | UnreadableImageError:
    """The frames of one camera or export often share their JPEG header, and `headers` remembers what it says."""
    try:
        data = image_bytes(path)
        digest, header = skim(data)
        if like := _recalled((digest, header), headers or {}):
            return like
        with opened(path, data) as (image, _):
            if image.format in ("JPEG", "MPO"):
                turn = orientation(image)
                size, scan = (
                    image.size[::-1] if turn > 4 else image.size,
                    0 if image.info.get("progressive") else whole_scan(data),
                )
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


def _is_truncated(image: Image.Image, data: bytes, scan: int) -> bool:
    """`scan` is that of `whole_scan`. Raises if the JPEG cannot be decoded even so."""
    if scan:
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
