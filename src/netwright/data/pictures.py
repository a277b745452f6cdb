"""Small pictures of images with their labels, or with a model's predictions in the same style."""

import random
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw

from netwright.core.images import fit, fitted_size
from netwright.data.dataset import Dataset, Role, Sample
from netwright.runtime.detections import Detections
from netwright.runtime.drawing import draw, draw_label, draw_mask
from netwright.runtime.lettering import lettered
from netwright.runtime.segmentation import Segmentation, at_size

SIDE = 320
_COLUMNS, _ROWS, _CAPTION = 4, 2, 16  # of a sheet: rows for each split, and pixels
Shown = Detections | Segmentation | str


def truth(sample: Sample, dataset: Dataset) -> Shown:
    classes = dataset.classes
    if sample.mask:
        return Segmentation(sample.mask.read(), classes, classes)
    if dataset.spec.labels != "boxes":
        return classes[sample.labels[0]]
    kept = sample.roles == Role.OBJECT
    scores, shapes = np.full(kept.sum(), np.nan, np.float32), sample.shapes and sample.shapes[kept]
    return Detections(sample.boxes[kept], scores, sample.labels[kept], classes, classes, shapes=shapes)


def picture(image: Image.Image, sample: Sample, shown: Shown, side: int = SIDE) -> Image.Image:
    """`image` is the sample's, at any size."""
    if isinstance(shown, str):
        return draw_label(fit(image, (side, side)) if max(image.size) > side else image, shown)
    image = image.resize(fitted_size(sample.size, (side, side)), Image.Resampling.BILINEAR)
    if isinstance(shown, Detections):
        return draw(image, replace(shown, boxes=shown.boxes * np.float32(image.width / sample.size[0])))
    return draw_mask(image, replace(shown, mask=at_size(shown.mask, image.size)))


def sheet(dataset: Dataset) -> Image.Image:
    """Some samples of each split as they were read, the first of them from different classes."""
    cells: list[tuple[str, Image.Image] | None] = []
    for split, samples in dataset.splits.items():
        shuffled = random.Random(0).sample(samples, len(samples))
        firsts = {label: each for each in reversed(shuffled) for label in each.labels.tolist()}
        for each in list(dict.fromkeys([*firsts.values(), *shuffled]))[: _COLUMNS * _ROWS]:
            shown = truth(each, dataset)
            cells.append((f"{split}: {each.path.name}", picture(each.read(dataset.pixel_range), each, shown)))
        cells += [None] * (-len(cells) % _COLUMNS)
    width = max(cell[1].width for cell in cells if cell) + 4
    height = max(cell[1].height for cell in cells if cell) + _CAPTION
    page = Image.new("RGB", (_COLUMNS * width, len(cells) // _COLUMNS * height), "white")
    for i, cell in enumerate(cells):
        if cell:
            framed = Image.new("RGB", (width, height), "white")
            framed.paste(cell[1], (2, _CAPTION))
            text, font = lettered(cell[0].encode(errors="replace").decode(), 10)
            ImageDraw.Draw(framed).text((2, 2), text, "black", font)
            page.paste(framed, (i % _COLUMNS * width, i // _COLUMNS * height))
    return page
