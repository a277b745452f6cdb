"""The keypoints that a data set's objects have."""

import re
from collections.abc import Sequence
from typing import Self

from netwright.core.files import Value

MOST_POINTS = 512
_SIDES = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])|^[lr](?=(?-i:[A-Z][a-z]))", re.IGNORECASE)


class Skeleton(Value):
    names: tuple[str, ...]
    mirrored: tuple[int, ...]  # the point that each one is in a mirror image

    @classmethod
    def of(cls, names: Sequence[str]) -> Self:
        """Points whose names differ only in left and right are each other's mirror images."""
        keys = [_SIDES.sub(lambda side: f"<{side[0][0].lower()}>", name) for name in names]
        places = {key: i for i, key in enumerate(keys)}
        others = (re.sub("<[lr]>", lambda side: "<r>" if side[0] == "<l>" else "<l>", key) for key in keys)
        return cls(names=tuple(names), mirrored=tuple(places.get(key, i) for i, key in enumerate(others)))
