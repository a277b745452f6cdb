"""Mask files as arrays of values. A value is a number or a colour; a grey colour is its number."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from netwright.core.images import VOID, Pixels, Size, opened

COLOUR = 1 << 24  # added to 0xRRGGBB
_MOST_COLOURS = 1 << 12  # beyond them, an image is a photograph


def colour_value(red: int, green: int, blue: int) -> int:
    return red if red == green == blue else COLOUR + (red << 16 | green << 8 | blue)


def spelt(value: int) -> int | str:
    return value if value < COLOUR else f"#{value - COLOUR:06x}"


def turned(image: Image.Image, orientation: int) -> Image.Image:
    """As a photo with this EXIF orientation would be turned."""
    if orientation == 1:
        return image
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return ImageOps.exif_transpose(image)


@dataclass(frozen=True)
class Survey:
    size: Size
    counts: dict[int, int]  # pixels of each value
    palette: dict[int, int]  # the colour of each value, if they are a palette's indices
    lossy: bool


def survey(path: Path) -> Survey:
    with opened(path) as (image, _):
        lossy, image = image.format in ("JPEG", "MPO"), _plain(image)
        if image.mode == "RGB":
            found = image.getcolors(_MOST_COLOURS) or image.getcolors(image.width * image.height) or []
            return Survey(image.size, {colour_value(*colour): count for count, colour in found}, {}, lossy)  # type: ignore[misc]
        if image.mode in ("L", "P"):
            counts = {value: count for value, count in enumerate(image.histogram()) if count}
            colours = image.getpalette() or []
            palette = {i: colour_value(*colours[3 * i : 3 * i + 3]) for i in counts if 3 * i < len(colours)}
            return Survey(image.size, counts, palette, lossy)
        values, totals = np.unique(_values(image), return_counts=True)
        return Survey(image.size, dict(zip(values.tolist(), totals.tolist(), strict=True)), {}, lossy)


def read_values(path: Path, orientation: int = 1, *, grey: bool = False) -> NDArray[np.integer]:
    with opened(path) as (image, _):
        image = turned(_plain(image), orientation)
        return _values(image.convert("L") if grey else image)


def _plain(image: Image.Image) -> Image.Image:
    """Upright, and without transparency: a clear pixel is 0. Where the rest is all black, or is a photograph that was
    cut out, the alpha channel is the mask."""
    image = ImageOps.exif_transpose(image)
    if image.mode in ("LA", "RGBA"):
        flat = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA")).convert("RGB")
        alpha = image.getchannel("A")
        in_alpha = alpha.getextrema() != (255, 255) and (not flat.getbbox() or not flat.getcolors(_MOST_COLOURS))
        return alpha if in_alpha else flat
    return image.convert({"1": "L", "CMYK": "RGB"}[image.mode]) if image.mode in ("1", "CMYK") else image


def _values(image: Image.Image) -> NDArray[np.integer]:
    values = np.asarray(image)
    if values.ndim == 3:
        red, green, blue = values.astype(np.int32).transpose(2, 0, 1)
        return np.where((red == green) & (green == blue), red, COLOUR + (red << 16 | green << 8 | blue))
    if values.dtype.kind == "f" and (values != values.round()).any():
        raise ValueError("a mask's values must be whole numbers")
    return values if values.dtype == np.uint8 else values.astype(np.int32)


@dataclass(frozen=True, eq=False)
class MaskFile:
    path: Path
    orientation: int
    labels: Mapping[int, int]  # each value's class or VOID
    blurred: bool = False  # so that dark counts as 0, and light as 255
    size: Size | None = None  # of its image, if that has another scale

    def read(self) -> Pixels:
        values = read_values(self.path, self.orientation, grey=self.blurred)
        if values.dtype == np.uint8:
            table = [self.labels.get(255 * (value > 127) if self.blurred else value, VOID) for value in range(256)]
            labels = np.array(table, np.uint8)[values]
        else:
            known = np.array(sorted(self.labels.items()))
            labels = known[:, 1].astype(np.uint8)[np.searchsorted(known[:, 0], values)]
        return np.asarray(Image.fromarray(labels).resize(self.size, Image.Resampling.NEAREST)) if self.size else labels

    def content(self) -> bytes:
        return (
            self.path.read_bytes()
            + str((self.orientation, [] if self.blurred else sorted(self.labels.items()))).encode()
        )
