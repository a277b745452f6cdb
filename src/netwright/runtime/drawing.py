"""Pictures of predictions."""

import colorsys

from PIL import Image, ImageDraw, ImageFont

from netwright.runtime.detections import Detections

_MOST_CAPTIONS = 40  # more would hide the picture


def draw(image: Image.Image, found: Detections) -> Image.Image:
    picture = image.copy()
    pen = ImageDraw.Draw(picture)
    width = max(1, round(max(image.size) / 400))
    font = ImageFont.load_default(max(10, 6 * width))
    for (x1, y1, x2, y2), score, index in reversed(
        list(zip(found.boxes.tolist(), found.scores, found.indices, strict=True))
    ):
        hue = (0.33 + 0.618 * index) % 1  # steps of the golden ratio keep neighbours apart
        colour = tuple(round(255 * value) for value in colorsys.hsv_to_rgb(hue, 0.7, 1))
        pen.rectangle((x1, y1, x2, y2), outline=colour, width=width)
        if len(found) <= _MOST_CAPTIONS:
            caption = f"{found.classes[index]} {score:.2f}"
            pen.rectangle((x1, y1, *pen.textbbox((x1 + 3, y1 + 1), caption, font)[2:]), fill=colour)
            pen.text((x1 + 2, y1), caption, "black", font)
    return picture
