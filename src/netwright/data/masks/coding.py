"""Decides, for a whole data set, which class each value in its masks stands for."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from netwright.core.errors import InputError
from netwright.core.images import VOID
from netwright.data.dataset import Note
from netwright.data.masks.files import COLOUR, Survey, read_values, spelt
from netwright.data.masks.tables import Row, Table, parse_value

_VOID_NAME = re.compile(r"_*(void|unlabell?ed|ignored?)_*", re.IGNORECASE)
_BINARY = ("background", "foreground")
_SUSPECTS, _RIM_PIXELS = 8, 2000  # masks whose edges are looked at, and pixels in each
_DARK, _LIGHT = 48, 207


@dataclass(frozen=True)
class Coding:
    classes: dict[str, int | str]  # each name's value in the files
    labels: dict[int, int]  # each value's class, or VOID

    @property
    def void(self) -> tuple[int | str, ...]:
        return tuple(spelt(value) for value, label in self.labels.items() if label == VOID)


def is_smoothed(surveys: Mapping[Path, Survey]) -> Path | None:
    """A mask with blurred edges or JPEG noise, if there is one. Unless all are clearly binary, that is an error."""
    suspects = sorted(surveys, key=lambda path: (not surveys[path].lossy, -len(surveys[path].counts)))[:_SUSPECTS]
    solid = {path: _solid_values(path) for path in suspects if len(surveys[path].counts) > 4 or surveys[path].lossy}
    smoothed = [
        path
        for path, values in solid.items()
        if surveys[path].lossy or len(surveys[path].counts) - len(values) > max(2, len(values))
    ]
    if not smoothed:
        return None
    shades = [(_shade(value), count) for each in surveys.values() for value, count in each.counts.items()]
    light, between = (sum(n for v, n in shades if low <= v < high) for low, high in ((_LIGHT, 256), (_DARK, _LIGHT)))
    flat_between = any(
        not (0 <= _shade(v) < _DARK or _LIGHT <= _shade(v) < 256) for each in solid.values() for v in each
    )
    if flat_between or between >= light:
        cause = "is a JPEG" if surveys[smoothed[0]].lossy else "has smoothed edges"
        raise InputError(
            f"{smoothed[0]} {cause} and is not just black and white, so its classes cannot be told apart. "
            "Save masks as PNG, and resize them by nearest neighbour only."
        )
    return smoothed[0]


def has_stray_values(surveys: Mapping[Path, Survey]) -> Path | None:
    """A mask with a few pixels of another value, among masks of 0 and 255. They would make 255 mean unlabelled."""
    odd = {path: sum(n for v, n in each.counts.items() if v not in (0, 255)) for path, each in surveys.items()}
    holders, light = [path for path, count in odd.items() if count], sum(s.counts.get(255, 0) for s in surveys.values())
    rare = 0 < len(holders) <= math.ceil(len(odd) / 50) < len(odd) and sum(odd.values()) < light / 100
    return holders[0] if rare and not any(each.palette for each in surveys.values()) else None


def refuse_rims(surveys: Mapping[Path, Survey]) -> None:
    """Smooth resizing leaves a rim of the values between two classes' own."""
    values = sorted({value for each in surveys.values() for value in each.counts})
    for value in values[1:-1] if values[-1] < COLOUR and not any(each.palette for each in surveys.values()) else ():
        holders = sorted(
            (path for path, each in surveys.items() if value in each.counts), key=lambda p: -surveys[p].counts[value]
        )
        if all(_is_rim(path, value) for path in holders[:_SUSPECTS]):
            raise InputError(
                f"{holders[0]} has the value {value} only as a thin rim between a lower and a higher one, as smoothed "
                f"edges do. Resize masks by nearest neighbour only, or give --void {value}. If the rim is a class, "
                "name the classes with --class-names."
            )


def _is_rim(path: Path, value: int) -> bool:
    values = read_values(path)
    rows, columns = (each[:: len(each) // _RIM_PIXELS + 1] for each in np.nonzero(values == value))
    around = sliding_window_view(np.pad(values, 2, "edge"), (5, 5))[rows, columns]
    return bool(((around.min((1, 2)) < value) & (around.max((1, 2)) > value)).mean() > 0.9)


def are_grey_levels(values: set[int]) -> bool:
    """Spread evenly from black to white, as 0, 128 and 255 are. White is then a class like the others."""
    return len(values) > 2 and bool(np.allclose(sorted(values), np.linspace(0, 255, len(values)), atol=1))


def _solid_values(path: Path) -> set[int]:
    """Those that fill some square of 3 x 3 pixels. A value that only blends two others never does."""
    values = read_values(path)
    rows = (values[:, 1:-1] == values[:, :-2]) & (values[:, 1:-1] == values[:, 2:])
    middle = values[1:-1, 1:-1]
    flat = rows[:-2] & rows[1:-1] & rows[2:] & (middle == values[:-2, 1:-1]) & (middle == values[2:, 1:-1])
    return set(np.unique(middle[flat]).tolist())


def _shade(value: int) -> int:
    """A grey level; -1 for a real colour."""
    channels = (value - COLOUR).to_bytes(3) if value >= COLOUR else (value,)
    return max(channels) if max(channels) - min(channels) < 24 else -1


def decide(holders: Mapping[int, Path], table: Table | None, void: str | None, root: Path, notes: list[Note]) -> Coding:
    """`holders` has each value that occurs, and a mask in which it does. `void` is the option of that name."""
    values, coloured = set(holders), max(holders) >= COLOUR
    named = _named(values, table, void, coloured) if table else {}
    unlabelled = _unlabelled(values, named, void, coloured)
    if table and (stray := sorted(values - named.keys() - unlabelled)):
        raise InputError(
            f"{holders[stray[0]]} has the value {spelt(stray[0])}, which {table.source} does not name. "
            "Add it there, or say with --void that it means unlabelled."
        )
    if not table:
        used = sorted(values - unlabelled)
        binary = len(used) == 2 and used[0] == 0
        named = dict(zip(used, _BINARY if binary else (str(spelt(value)) for value in used), strict=True))
    classes: dict[str, int | str] = {}
    for value, name in named.items():
        if value not in unlabelled:
            classes.setdefault(name, spelt(value))
    if len(classes) > VOID:
        raise InputError(f"{holders[max(holders)]}: the masks have {len(classes)} classes, and the limit is {VOID}.")
    if values == {0, 255} and not unlabelled & values:
        notes.append(Note("mask-values", str(root), "has only 0 and 255 in its masks, so 255 is the foreground"))
    if ignored := ", ".join(str(spelt(value)) for value in sorted(values & unlabelled)):
        notes.append(Note("mask-values", str(root), f"has unlabelled pixels, which count for nothing: value {ignored}"))
    order = {name: label for label, name in enumerate(classes)}
    return Coding(
        classes, {value: order.get(name, VOID) for value, name in named.items()} | dict.fromkeys(unlabelled, VOID)
    )


def _named(values: set[int], table: Table, void: str | None, coloured: bool) -> dict[int, str]:
    rows = table.rows
    if rows[0].colour is not None and (coloured or values <= {row.colour for row in rows}):
        keys = [row.colour for row in rows]
    elif coloured and values != {0, max(values)} and not values <= {row.number for row in rows}:
        raise InputError(f"{table.source} gives no colours, but the masks are in colour. Add r,g,b to each name.")
    elif rows[0].number is not None and not (values == {0, 255} and [row.number for row in rows] == [0, 1]):
        keys = [row.number for row in rows]
    else:
        if len(rows) == 1 and len(values - {0}) == 1:
            rows = [Row(_BINARY[0]), *rows]
        keys = list(_implied_values(values, Table(table.source, rows), void))
    named: dict[int, str] = {}
    for key, row in zip(keys, rows, strict=True):
        if key is not None and named.setdefault(key, row.name) != row.name:
            raise InputError(f"{table.source}: {spelt(key)} stands for both {named[key]!r} and {row.name!r}.")
    return named


def _implied_values(values: set[int], table: Table, void: str | None) -> Sequence[int]:
    """Of names without numbers. They count from 0 or from 1, unless the values are sparse and each has a name."""
    count, used = len(table.rows), values - {255}
    top, first = max(used, default=0), table.rows[0].name
    if top > count or (values == {0, 255} and count == 2):
        return next((sorted(each) for each in (values, used) if len(each) == count), range(count))
    if _VOID_NAME.fullmatch(first) or "background" in first.lower() or void == str(count):
        return range(count)
    if top == count and 0 in used and void != "0":
        raise InputError(
            f"{table.source} has {count} names, but the masks have the values 0 to {count}. Add the missing name, "
            f"such as background on the first line, or say with --void 0 or --void {count} which means unlabelled."
        )
    if top < count and used and 0 not in used:
        raise InputError(
            f"{table.source} has {count} names, and the masks have neither 0 nor {count}, so {first!r} could be "
            "0 or 1. Put its number before each name."
        )
    return range(top == count, count + (top == count))


def _unlabelled(values: set[int], named: dict[int, str], void: str | None, coloured: bool) -> set[int]:
    if void == "none":
        return set()
    by_name = {value for value, name in named.items() if _VOID_NAME.fullmatch(name)}
    usual = by_name if len(named) - len(by_name) > 1 else set()  # "unlabeled" beside one class is the background
    if 255 not in named and not coloured and (named or not values <= {0, 255}):
        usual = usual | {255}
    if void is None:
        return usual
    if (value := parse_value(void)) is not None:
        return usual | {value}
    if void not in named.values():
        raise InputError(f"--void {void!r} is not a number, a colour, the name of a class, or none.")
    return usual | {value for value, name in named.items() if name == void}
