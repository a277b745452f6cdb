"""Thumbnails of a few validation images that a run keeps, so that its models can be timed and checked."""

import base64
import io
from collections.abc import Iterable

import numpy as np
from PIL import Image

from netwright.core.images import Pixels, Size
from netwright.core.parts import Tiling
from netwright.runs.store import Store

COUNT, _SIDE = 3, 320


def as_text(image: Image.Image, quality: int = 75) -> str:
    """A JPEG in base 64."""
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=quality)
    return base64.b64encode(stream.getvalue()).decode()


def keep(store: Store, images: Iterable[tuple[Pixels, Size]], tiling: Tiling | None) -> None:
    """Each comes with the size of its original. For tiles, a thumbnail would lose the objects, so it is of the middle
    alone, and is saved with the size of that part."""
    kept = []
    for pixels, size in images:
        image = Image.fromarray(pixels)
        part = [min(side, round(_SIDE / tiling.zoom)) for side in size] if tiling else size
        x, y = (extent * (1 - own / side) / 2 for extent, own, side in zip(image.size, part, size, strict=True))
        image = image.crop((x, y, image.width - x, image.height - y))
        image.thumbnail((_SIDE, _SIDE))
        kept.append((as_text(image, 85), size, part))
    store.set_facts(sample_images=kept)


def read(store: Store) -> list[Image.Image]:
    """At their originals' sizes. A part is repeated to fill that."""
    images = []
    for text, size, *part in store.fact("sample_images", []):
        saved = Image.open(io.BytesIO(base64.b64decode(text)), formats=["JPEG"])
        image = saved.resize(part[0] if part else size, Image.Resampling.BILINEAR)
        margins = (0, size[1] - image.height), (0, size[0] - image.width), (0, 0)
        images.append(Image.fromarray(np.pad(np.asarray(image), margins, "wrap")))
    return images
