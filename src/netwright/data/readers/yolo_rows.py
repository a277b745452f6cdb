"""The rows of YOLO label files: boxes, polygons and keypoints."""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from netwright.core.errors import InputError
from netwright.core.files import SINGLE, read_text
from netwright.core.skeleton import MOST_POINTS
from netwright.data.readers.records import Box, Points, class_name, numbered_points, require_few_objects

_KEYPOINTS = "Declare kpt_shape in the YAML file, or remove the keypoints."


class _LongRow(NamedTuple):
    place: str
    values: int
    boxed: bool  # the first four values, as a box, hold the other points
    stray: bool  # the second pair, as a vertex, lies far from the others


def declared_points(config: dict[str, Any], *, checked: bool) -> tuple[tuple[str, ...] | None, tuple[int, ...]]:
    """The keypoints' names in a YAML file, if it declares any; and which each one is in a mirror image. Unless they are
    to be `checked`, they go unused, and none has a name."""
    if "kpt_shape" not in config or not checked:
        return () if "kpt_shape" in config else None, ()
    shape, listed = config["kpt_shape"], config.get("kpt_names") or {}
    if not isinstance(shape, list) or shape[1:] not in (["2"], ["3"]) or not 0 < int(shape[0]) <= MOST_POINTS:
        raise ValueError(f"kpt_shape should be [points, 2] or [points, 3], with at most {MOST_POINTS} points")
    count, mirrored = int(shape[0]), tuple(map(int, config.get("flip_idx") or ()))
    if mirrored and not (
        sorted(mirrored) == [mirrored[each] for each in mirrored if 0 <= each < len(mirrored)] == [*range(count)]
    ):
        raise ValueError(f"flip_idx should have each number from 0 to {count - 1}, and only swap pairs")
    names = {tuple(map(class_name, each)) for each in (listed.values() if isinstance(listed, dict) else [listed])}
    named = len(names) == 1 and len(set(*names)) == len(*names) == count
    return names.pop() if named else numbered_points(count), mirrored


class RowReader:
    """Reads all the label files of one data set, since only together do they show what long rows are."""

    def __init__(self, points: tuple[str, ...] | None) -> None:
        self.seen: dict[int, str] = {}  # stands in for names where the data set gives none
        self._points = points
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
        points = None
        if self._points is not None:
            values, points = values[:4], self._keypoints(self._points, values[4:], place)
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
            return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2, name, points=points)
        self._long_rows.append(_long_row(values, place))
        if not all(map(math.isfinite, values)):
            return Box(math.nan, math.nan, math.nan, math.nan, name)
        return Box(min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]), name, outline=[values])

    @staticmethod
    def _keypoints(names: tuple[str, ...], values: list[float], place: str) -> Points | None:
        """Without flags, a point at 0, 0 or at a negative place is unlabelled."""
        if not names or not values:
            return Points((), ()) if values else None
        if len(values) == 2 * len(names):
            pairs = zip(values[::2], values[1::2], strict=True)
            values = [value for x, y in pairs for value in (x, y, 2 * (min(x, y) >= 0 and max(x, y) > 0))]
        if len(values) != 3 * len(names):
            raise InputError(f"{place}: {len(values)} values follow the box, but kpt_shape has {len(names)} points.")
        if any(2 < abs(value) < math.inf for value in (*values[::3], *values[1::3])):
            raise InputError(f"{place}: the keypoints look like pixels. Divide them by the image's width and height.")
        return Points(names, values)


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
