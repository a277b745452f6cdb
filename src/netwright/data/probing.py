"""What can be learned of an image file cheaply. Ordinary JPEG and PNG files are checked without being decoded."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from netwright.core.images import JPEG_END, Size, UnreadableImageError, deep_pixels, opened, orientation


@dataclass(frozen=True)
class Probe:
    size: Size  # upright
    orientation: int
    digest: str
    truncated: bool
    extremes: tuple[float, float] | None  # of images deeper than 8 bits


def probe(path: Path) -> Probe | UnreadableImageError:
    try:
        with opened(path) as (image, data):
            digest = hashlib.sha256(data).hexdigest()[:32]
            if image.format in ("JPEG", "MPO"):
                truncated = data.rfind(JPEG_END) < data.rfind(b"\xff\xda")  # no end after the last scan's start
                if truncated:
                    image.load()
                turn = orientation(image)
                return Probe(image.size[::-1] if turn > 4 else image.size, turn, digest, truncated, None)
            if image.format == "PNG" and data[24] <= 8 and b"eXIf" not in data:  # byte 24 is the bit depth
                Image.open(io.BytesIO(data)).verify()
                return Probe(image.size, 1, digest, False, None)
            turn = orientation(image)
            deep = deep_pixels(image, data)
            image.load()
            # Pillow turns a TIFF upright as it loads it, and then reports no orientation.
            size = image.size[::-1] if orientation(image) > 4 else image.size
            return Probe(size, turn, digest, False, None if deep is None else (float(deep.min()), float(deep.max())))
    except UnreadableImageError as error:
        return error
