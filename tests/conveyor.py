"""A synthetic conveyor: parts move to the right, behind a post that hides each of them wholly for a while."""

import numpy as np
from PIL import Image, ImageDraw

SIZE, POST, CLASSES = (320, 192), (140, 184), ("red", "blue")
_LEAST_SEEN = 0.3  # of a part's width, for it to have a box


def conveyor(parts, seed, speed=4.0):
    """For each frame, its picture and a row for each part in sight: x1, y1, x2, y2, class, number."""
    rng = np.random.default_rng(seed)
    lanes, sides = np.arange(parts) % 4, rng.integers(22, 38, parts)
    starts = -40 - np.arange(parts) // 4 * 90 - rng.uniform(0, 40, parts)
    tops, labels, x = 6 + 46 * lanes + rng.integers(0, 6, parts), rng.integers(0, 2, parts), 0.0
    while (starts + x).min() < SIZE[0]:
        x += speed * rng.uniform(0.9, 1.1)
        image, rows = Image.fromarray(rng.integers(90, 130, (*SIZE[::-1], 3), np.uint8)), []
        pen = ImageDraw.Draw(image)
        for i in np.flatnonzero((starts + x > -40) & (starts + x < SIZE[0])):
            left, top, side = starts[i] + x, tops[i], sides[i]
            pen.rounded_rectangle((left, top, left + side, top + side), 4, ((210, 40, 40), (40, 60, 210))[labels[i]])
            spans = [(max(left, a), min(left + side, b)) for a, b in ((0, POST[0]), (POST[1], SIZE[0]))]
            rows += [(a, top, b, top + side, labels[i], i) for a, b in spans if b - a > _LEAST_SEEN * side]
        pen.rectangle((POST[0], 0, POST[1], SIZE[1]), (30, 30, 30))
        yield image, np.array(rows, np.float32).reshape(-1, 6)
