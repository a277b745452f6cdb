"""A few validation images that a run keeps, so that its models can be timed and checked anywhere."""

import base64
import io
from collections.abc import Iterable

from PIL import Image

from netwright.core.images import Pixels, Size
from netwright.runs.store import Store

COUNT, _SIDE = 3, 1024


def as_text(image: Image.Image, quality: int = 75) -> str:
    """A JPEG in base 64."""
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=quality)
    return base64.b64encode(stream.getvalue()).decode()


def keep(store: Store, images: Iterable[tuple[Pixels, Size]]) -> None:
    """Each comes with the size of its original."""
    kept = []
    for pixels, size in images:
        image = Image.fromarray(pixels)
        image.thumbnail((_SIDE, _SIDE))
        kept.append((as_text(image, 90), size))
    store.set_facts(specimens=kept)


def read(store: Store) -> list[Image.Image]:
    return [
        Image.open(io.BytesIO(base64.b64decode(text)), formats=["JPEG"]).resize(size, Image.Resampling.BILINEAR)
        for text, size in store.fact("specimens", [])
    ]
