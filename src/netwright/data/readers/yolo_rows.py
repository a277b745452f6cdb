"""The rows of YOLO label files: boxes, polygons and keypoints."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from netwright.core.errors import InputError
from netwright.core.files import SINGLE, read_text
from netwright.data.readers.records import Box, require_few_objects

_KEYPOINTS = "Declare kpt_shape in the YAML file, or remove the keypoints."


class _LongRow(NamedTuple):
    place: str
    values: int
    boxed: bool  # the first four values, as a box, hold the other points
    stray: bool  # the second pair, as a vertex, lies far from the others


class RowReader:
    """Reads all the label files of one data set, since only together do they show what long rows are."""

    def __init__(self, keypoint_shape: object) -> None:
        self.seen: dict[int, str] = {}  # stands in for names where the data set gives none
        self._has_keypoints = keypoint_shape is not None
        self._long_rows: list[_LongRow] = []

    def read(self, file: Path, names: dict[int, str]) -> list[Box]:
        lines = [(number, line) for number, line in enumerate(read_text(file, SINGLE).splitlines(), 1) if line.strip()]
        require_few_objects(len(lines), file, "its image")
        return [self._row(line, names, f"{file}, line {number}") for number, line in lines]

    def refuse_undeclared_keypoints(self) -> None:
        """Keypoints without flags have a polygon's shape. But their rows are of one length, and the first four
        values make a box that holds the rest while making little sense as two vertices."""
        rows = self._long_rows
        if len({row.values for row in rows}) != 1 or sum(row.boxed for row in rows) < 0.9 * len(rows):
            return
        if 2 * sum(row.stray for row in rows) > len(rows) or (rows[0].values > 8 and len(rows) > 4):
            raise InputError(f"{rows[0].place}: this looks like a box with keypoints, not a polygon. {_KEYPOINTS}")

    def _row(self, line: str, names: dict[int, str], place: str) -> Box:
        if len(line.split()) >= 5:  # spaces separate the values, so a comma between digits is a decimal comma
            line = re.sub(r"(?<=\d),(?=\d)", ".", line)
        try:
            label, *values = map(float, line.replace(",", " ").split())
        except ValueError:
            raise InputError(f"{place}: {line.strip()[:60]!r} is not a row of numbers.") from None
        if not label.is_integer() or label < 0 or (names and label not in names):
            known = f"{min(names)} to {max(names)}" if names else "whole numbers from 0"
            raise InputError(f"{place}: the class {label:g} is out of range. The classes are {known}.")
        name = names.get(int(label)) or self.seen.setdefault(int(label), str(int(label)))
        if self._has_keypoints:
            values = values[:4]
        if len(values) > 4 and _has_visibility_flags(values):
            raise InputError(f"{place}: this row holds keypoints. {_KEYPOINTS}")
        if len(values) < 4 or len(values) % 2:
            raise InputError(
                f"{place}: found {len(values) + 1} columns. A row is a class and then centre x, centre y, width and "
                "height, or a class and three or more points. Remove any confidence or track column."
            )
        if any(2 < abs(value) < math.inf for value in values):
            raise InputError(f"{place}: the coordinates look like pixels. Divide them by the image's width and height.")
        if len(values) == 4:
            x, y, width, height = values
            return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2, name)
        self._long_rows.append(_long_row(values, place))
        if not all(map(math.isfinite, values)):
            return Box(math.nan, math.nan, math.nan, math.nan, name)
        return Box(min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]), name, outline=[values])


def _has_visibility_flags(values: list[float]) -> bool:
    """Keypoints come as x, y and a flag of 0, 1 or 2. No polygon has a coordinate of 2."""
    flags = set(values[6::3])
    return len(values) % 3 == 1 and flags <= {0, 1, 2} and (2 in flags or len(values) > 10)


def _long_row(values: list[float], place: str) -> _LongRow:
    boxed, reach, gap = True, 0.02, 0.0
    for centre, side, *points in (values[::2], values[1::2]):
        boxed &= all(not point or abs(point - centre) <= 0.55 * side for point in points)  # 0: an unlabelled keypoint
        low, high = min(centre, *points), max(centre, *points)
        reach, gap = max(reach, high - low), max(gap, low - side, side - high)
    return _LongRow(place, len(values), boxed, gap > 1.5 * reach)
