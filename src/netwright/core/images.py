"""The one way in which a file becomes upright 8-bit RGB, and the one way in which that is fitted to a model."""

import errno
import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from netwright.core.depth import PixelRange, as_floats, to_bytes
from netwright.core.errors import InputError

Pixels = NDArray[np.uint8]
Size = tuple[int, int]  # width, height

SUFFIXES = frozenset(
    {
        ".avif",
        ".bmp",
        ".gif",
        ".heic",
        ".heif",
        ".jfif",
        ".jpeg",
        ".jpg",
        ".pgm",
        ".png",
        ".ppm",
        ".tif",
        ".tiff",
        ".webp",
    }
)
PADDING, SPREAD = 114, 58  # close to ImageNet's mean and deviation in every channel
VOID = 255  # the label of a pixel that has none
JPEG_END = b"\xff\xd9"
UPLOAD = Path("the image")  # in messages, for one that is given as bytes
_NO_DATA_TAG = 42113  # as GDAL writes it in a TIFF file
_LARGE_JPEG = 2_000_000  # pixels
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF")  # none of these starts another program


class UnreadableImageError(InputError):
    """The file is missing or is not one grey or colour image. A data set can go on without it."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: {cause}.")
        self.cause = cause


@contextmanager
def opened(path: Path, data: bytes | None = None) -> Iterator[tuple[Image.Image, bytes]]:
    """The image, not yet decoded, and the file's bytes. Decoding faults within the block name the file."""
    with _naming(path):
        data = path.read_bytes() if data is None else data
        image = _open(data)
        if image.format not in ("MPO", "HEIF") and getattr(image, "n_frames", 1) > 1:  # phones add previews to those
            raise UnreadableImageError(path, "holds several pages or frames, each of which should be an image file")
        if isinstance(image, TiffImagePlugin.TiffImageFile) and image.tag_v2.get(277, 1) > len(image.getbands()):
            raise UnreadableImageError(path, "is multispectral, where one or three bands are needed")
        yield image, data


def image_bytes(path: Path) -> bytes:
    with _naming(path):
        return path.read_bytes()


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: {error}") from None
    except UnidentifiedImageError:
        raise UnreadableImageError(path, "not a grey or colour image in a known format") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, struct.error) as error:
        if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):  # no fault of the file's
            raise
        raise UnreadableImageError(path, f"unreadable image ({getattr(error, 'strerror', None) or error})") from None


def _open(data: bytes) -> Image.Image:
    if data[4:8] == b"ftyp" and b"avi" not in data[8:32]:  # its library is slow to import
        import pillow_heif

        pillow_heif.register_heif_opener()
        return Image.open(io.BytesIO(data), formats=["HEIF"])
    # With an end marker, libjpeg decodes what a truncated file holds. A complete file never reaches it.
    return Image.open(io.BytesIO(data + JPEG_END if data[:2] == b"\xff\xd8" else data), formats=_FORMATS)


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8. From 5 up, turning the image upright swaps its sides."""
    value = image.getexif().get(ExifTags.Base.Orientation, 1)
    return value if value in range(1, 9) else 1


def deep_pixels(image: Image.Image, data: bytes = b"") -> NDArray[np.float32] | None:
    """The upright values of an image with more than 8 bits a channel; None for any other."""
    if image.mode == "F" or image.mode.startswith("I"):
        no_data = getattr(image, "tag_v2", {}).get(_NO_DATA_TAG)
        return as_floats(np.asarray(ImageOps.exif_transpose(image)), float(no_data) if no_data else None)
    if not data or image.mode not in ("RGB", "RGBA"):
        return None
    # Pillow keeps only the high byte of 16-bit colour. Decoding with the byte order reversed yields the low one.
    again = Image.open(io.BytesIO(data))
    if not any(f"{image.mode};16" in str(tile.args) for tile in again.tile):
        return None

    def reverse(raw_mode: str) -> str:
        return raw_mode[:-1] + ("L" if raw_mode.endswith("B") else "B")

    again.tile = [
        tile._replace(
            args=(reverse(tile.args[0]), *tile.args[1:]) if isinstance(tile.args, tuple) else reverse(str(tile.args))
        )
        for tile in again.tile
    ]
    high, low = (np.asarray(ImageOps.exif_transpose(part), np.float32)[..., :3] for part in (image, again))
    return high * 256 + low


def to_rgb(image: Image.Image, pixel_range: PixelRange | None = None, data: bytes = b"") -> Image.Image:
    """Upright 8-bit RGB. Transparency goes over white."""
    deep = deep_pixels(image, data)
    if deep is not None:
        image = Image.fromarray(to_bytes(deep, pixel_range))
    elif orientation(image) != 1:
        image = ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image.load()
    return image if image.mode == "RGB" else image.convert("RGB")


def from_array(array: NDArray[Any], pixel_range: PixelRange | None = None) -> Image.Image:
    """From [height, width] or [height, width, 3 or 4]. Values that are not bytes are scaled."""
    if array.dtype == np.uint8:
        image = Image.fromarray(array)
    else:
        image = Image.fromarray(to_bytes(as_floats(array), pixel_range))
    return to_rgb(image) if image.mode == "RGBA" else image.convert("RGB")


def read_image(
    path: Path, pixel_range: PixelRange | None = None, *, max_side: int | None = None, data: bytes | None = None
) -> Image.Image:
    """Decode a file. With `max_side`, a larger image is shrunk, and a JPEG is never decoded at full size."""
    with opened(path, data) as (image, data):
        if max_side is None or max(image.size) <= max_side:
            return to_rgb(image, pixel_range, data)
        image.draft("RGB", fitted_size(image.size, (max_side, max_side)))
        return fit(to_rgb(image, pixel_range, data), (max_side, max_side))


def read_coarsely(
    path: Path, pixel_range: PixelRange | None, frame: Size, below: float, data: bytes | None = None
) -> tuple[Image.Image, Size]:
    """An image that is about to be resized to `frame`, and its upright size. A large JPEG whose sides are under
    `below` is decoded at a half, a quarter or an eighth of them, so long as that leaves twice the frame."""
    with opened(path, data) as (image, data):
        size = image.size
        if not (math.prod(size) >= _LARGE_JPEG and max(size) < below and image.draft("RGB", (2 * max(frame),) * 2)):
            image = to_rgb(image, pixel_range, data)
            return image, image.size
        return to_rgb(image), size if orientation(image) < 5 else size[::-1]


def fitted_size(size: Size, frame: Size) -> Size:
    """The largest size with the aspect ratio of `size` that fits in `frame`."""
    scale = min(frame[0] / size[0], frame[1] / size[1])
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def fit(image: Image.Image, frame: Size) -> Image.Image:
    return image.resize(fitted_size(image.size, frame), Image.Resampling.BILINEAR)


def stretched(image: Image.Image, frame: Size) -> Pixels:
    """The image resized to fill the frame, as [H, W, 3]."""
    return np.asarray(image.resize(frame, Image.Resampling.BILINEAR))


def cropped(image: Image.Image, frame: Size) -> Pixels:
    """The middle of a speckle frame, as [H, W, 3]. Resizing would change its grains."""
    if image.width < frame[0] or image.height < frame[1]:
        raise InputError(f"A frame of {image.width}x{image.height} is smaller than the model's {frame[0]}x{frame[1]}.")
    left, top = (image.width - frame[0]) // 2, (image.height - frame[1]) // 2
    return np.asarray(image if image.size == frame else image.crop((left, top, left + frame[0], top + frame[1])))


def padded(image: Image.Image, frame: Size) -> Pixels:
    canvas = np.full((frame[1], frame[0], 3), PADDING, np.uint8)
    canvas[: image.height, : image.width] = np.asarray(image)
    return canvas
