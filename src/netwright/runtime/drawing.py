"""Pictures of predictions."""

import colorsys
from collections import Counter

import numpy as np
from PIL import Image, ImageDraw

from netwright.core.images import VOID
from netwright.runtime.detections import Detections
from netwright.runtime.image_level import Classification
from netwright.runtime.lettering import lettered
from netwright.runtime.segmentation import Segmentation, is_background

_MOST_CAPTIONS = 40  # more would hide the picture, and a small one has room for fewer
_MOST_LEGEND_ROWS, _LEAST_LEGEND_SIDE = 12, 160
_HEAT = np.array([(0, 0, 0), (90, 20, 130), (220, 60, 60), (255, 170, 20), (255, 255, 200)])


def draw(image: Image.Image, found: Detections) -> Image.Image:
    """A crowd gets thin lines and one legend in place of captions. In a crowd of one class, each box has its colour."""
    picture = image.copy()
    pen, crowded = ImageDraw.Draw(picture), len(found) > min(_MOST_CAPTIONS, max(image.size) // 16)
    scale, font = max(1, round(max(image.size) / 400)), _font_size(image)
    sides = (found.boxes[:, 2:] - found.boxes[:, :2]).min(1)
    width = max(1, min(scale, round(float(np.median(sides)) / 16))) if len(found) else 1
    one_class = len(set(found.indices)) == 1
    tracks = [0] * len(found) if found.track_ids is None else found.track_ids.tolist()
    colours = [colour_of(tracks[i] or (i if crowded and one_class else each)) for i, each in enumerate(found.indices)]
    if found.shapes:
        found.shapes.paint(picture, colours, width)
    for i in reversed(range(len(found))):
        box, index, track, colour = found.boxes[i].tolist(), found.indices[i], tracks[i], colours[i]
        if not found.shapes or found.shapes.BOXED:
            pen.rectangle(box, outline=colour, width=width)
        if not crowded:
            score = "" if np.isnan(found.scores[i]) else f" {found.scores[i]:.2f}"  # a label has none
            top = max(0, box[1] - font - 4) if found.shapes else box[1]  # where it hides none of the shape
            _caption(pen, font, box[0], top, f"{found.classes[index]}{f' #{track}' if track else score}", colour)
    if found.tracked:
        if found.tracked.line:
            pen.line(list(found.tracked.line), "yellow", 2 * scale)
        _legend(picture, [(found.tracked.describe(), (255, 255, 255))])
    elif crowded:
        counts = Counter(found.indices.tolist()).most_common()
        _legend(
            picture, [(f"{n} {found.classes[i]}", (255, 255, 255) if one_class else colour_of(i)) for i, n in counts]
        )
    return picture


def draw_heat(image: Image.Image, found: Detections) -> Image.Image:
    """The mixture over a dimmed picture: for each box, a Gaussian as high as its score and a quarter of it wide."""
    heat = np.zeros(image.size[::-1], np.float32)
    for box, score in zip(found.boxes, found.scores, strict=True):
        centre, deviation = (box[:2] + box[2:]) / 2, np.maximum((box[2:] - box[:2]) / 4, 0.5)
        low, high = (np.rint(centre + reach * deviation).clip(0, image.size).astype(int) for reach in (-3.5, 3.5))
        x, y = (np.exp(-0.5 * ((np.arange(low[i], high[i]) + 0.5 - centre[i]) / deviation[i]) ** 2) for i in (0, 1))
        heat[low[1] : high[1], low[0] : high[0]] += score * np.outer(y, x)
    levels = Image.fromarray((255 * heat.clip(0, 1, out=heat)).astype(np.uint8))
    ramp = [np.interp(range(256), np.linspace(0, 255, len(_HEAT)), channel) for channel in _HEAT.T]
    levels.putpalette(np.column_stack(ramp).astype(np.uint8).tobytes())
    return Image.blend(image.convert("L").convert("RGB"), levels.convert("RGB"), 0.7)


def mask_image(found: Segmentation) -> Image.Image:
    """The class indices, with a palette that makes them visible."""
    image = Image.fromarray(found.mask)
    image.putpalette([value for index in range(256) for value in colour_of(index)])
    return image


def draw_mask(image: Image.Image, found: Segmentation) -> Image.Image:
    """Each class's colour over the picture, and a legend if there is room. A background stays as it is."""
    picture = Image.blend(image, mask_image(found).convert("RGB"), 0.5)
    if is_background(found.classes[0]):
        picture.paste(image, mask=Image.fromarray(found.mask == 0))
    shares = sorted(enumerate(found.pixels.items()), key=lambda item: -item[1][1])
    picture.paste(image, mask=Image.fromarray(found.mask == VOID))
    if min(image.size) >= _LEAST_LEGEND_SIDE:
        _legend(picture, [(name, colour_of(index)) for index, (name, count) in shares if count])
    return picture


def draw_label(image: Image.Image, found: Classification | str) -> Image.Image:
    """A thumbnail is enlarged until its caption fits."""
    factor = -(-_LEAST_LEGEND_SIDE // max(image.size))
    picture = image.resize((factor * image.width, factor * image.height), Image.Resampling.NEAREST)
    if isinstance(found, str):
        _legend(picture, [(found, (255, 255, 255))])
    else:
        _legend(
            picture, [(f"{found.label} {found.score:.2f}{', unknown' * (not found.known)}", colour_of(found.index))]
        )
    return picture


def _font_size(image: Image.Image) -> int:
    return max(10, round(max(image.size) / 67))


def _caption(pen: ImageDraw.ImageDraw, size: int, x: float, y: float, text: str, colour: tuple[int, ...]) -> float:
    """Returns its lower edge."""
    text, font = lettered(text, size)
    *_, right, bottom = pen.textbbox((x + 3, y + 1), text, font)
    pen.rectangle((x, y, right, bottom), fill=colour)
    pen.text((x + 2, y), text, "black", font)
    return bottom


def _legend(picture: Image.Image, rows: list[tuple[str, tuple[int, ...]]]) -> None:
    pen, top = ImageDraw.Draw(picture), 0.0
    for text, colour in rows[:_MOST_LEGEND_ROWS]:
        top = _caption(pen, _font_size(picture), 0, top, text, colour) + 1


def colour_of(number: int) -> tuple[int, ...]:
    hue = (0.33 + 0.618 * number) % 1  # steps of the golden ratio keep neighbours apart
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(hue, 0.7, 1))
