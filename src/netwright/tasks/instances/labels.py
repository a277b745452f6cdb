"""Masks from the outlines that readers give."""

from collections.abc import Sequence

import hotcoco
import numpy as np
from PIL import Image

from netwright.data.masks.files import turned
from netwright.data.masks.outlines import outline_of, runs_of
from netwright.data.readers.records import Box
from netwright.data.shapes import Frame
from netwright.tasks.instances.shapes import Masks

WHAT = "outlines"


def prepare(*_: object) -> None:
    pass


def is_stated(box: Box) -> bool:
    return bool(outline_of(box))


def shapes(boxes: Sequence[Box], frame: Frame, skeleton: object) -> tuple[Masks, list[bool]]:
    """An object without an outline gets its box."""
    runs = [runs_of(box, frame.drawn_size, frame.fractions) for box in boxes]
    if frame.orientation != 1:
        images = (turned(Image.fromarray(np.asarray(hotcoco.mask.decode(each))), frame.orientation) for each in runs)
        runs = [hotcoco.mask.encode(np.asfortranarray(each)) for each in images]
    masks = Masks(frame.size, np.array([each["counts"] for each in runs], object))
    return masks, [is_stated(box) and area > 0 for box, area in zip(boxes, masks.areas.tolist(), strict=True)]
