"""What a reader hands over: annotations as the files state them, not yet checked against the images."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from netwright.core.errors import InputError
from netwright.data.dataset import Note, Role

_MOST_OBJECTS, _MOST_BOX_CLASSES, _MOST_CLASSES = 100_000, 20_000, 1_000_000


class Points(NamedTuple):
    """An object's keypoints."""

    names: tuple[str, ...]
    values: Sequence[float]  # x, y and a flag for each: 0 if it is not labelled, 1 if it is hidden, and 2 if visible
    area: float = 0  # of the object, where the file states it


class Point(NamedTuple):
    """A keypoint that was drawn by itself."""

    name: str
    x: float
    y: float
    flag: int = 2
    group: object = None
    owner: str | None = None  # the class of its object, if that has no box


class Box(NamedTuple):
    x1: float
    y1: float
    x2: float
    y2: float
    label: str
    role: Role = Role.OBJECT
    outline: Any = None  # COCO's polygons or run lengths
    points: Points | None = None
    group: object = None  # which a tool gave to it and to its points


@dataclass
class Record:
    """One image's annotations."""

    image: Path  # need not exist
    source: Path  # the annotation file, or the mask
    split: str | None
    boxes: list[Box] = field(default_factory=list)
    declared_size: tuple[float, float] | None = None
    fractions: bool = False  # coordinates are fractions of the image's size rather than pixels
    group: str | None = None
    label: str | None = None  # of the whole image
    array: Any = None  # its pixels, if it is not a file
    number: int | str | None = None  # its id in a COCO file
    points: list[Point] = field(default_factory=list)


class Reason(NamedTuple):
    """Why files are not used."""

    kind: str  # of their note
    what: str  # they are, such as "image(s) without a mask"


@dataclass
class Annotations:
    records: list[Record]
    classes: dict[str, int | str]  # each name's id in the files, in the order of the labels to be
    notes: list[Note] = field(default_factory=list)
    used: set[Path] = field(default_factory=set)  # the files that were read, beside the records' own
    skipped: dict[Path, Reason] = field(default_factory=dict)
    mirrored: tuple[int, ...] = ()  # the keypoint that each one is in a mirror image, where the files state it

    @property
    def whole(self) -> bool:
        """Whether images are labelled as a whole."""
        return bool(self.records) and self.records[0].label is not None

    def skip(self, files: Iterable[Path], kind: str, what: str) -> None:
        self.skipped |= dict.fromkeys(files, Reason(kind, what))


def require_few_objects(count: int, source: Path, image: str) -> None:
    if count > _MOST_OBJECTS:
        raise InputError(f"{source} gives {image} {count:,} objects, and the limit is {_MOST_OBJECTS:,}. Cut it up.")


def require_within_limits(annotations: Annotations) -> None:
    first = annotations.records[0]
    if len(annotations.classes) > (most := _MOST_BOX_CLASSES if first.label is None else _MOST_CLASSES):
        raise InputError(
            f"{first.source}: the data has {len(annotations.classes):,} classes, and the limit is {most:,}."
        )
    crowded = max(annotations.records, key=lambda record: len(record.boxes))
    require_few_objects(len(crowded.boxes), crowded.source, crowded.image.name)


def class_name(text: str) -> str:
    """One spelling for names that look the same."""
    return unicodedata.normalize("NFC", text).strip()


def named(value: object) -> str:
    """A class's name from a document's value."""
    if not isinstance(value, str | int) or not (name := class_name(str(value))):
        raise ValueError(f"a class should have one name, not {value!r}")
    return name


def numbered_lines(lines: list[str]) -> dict[int, str] | None:
    """A list of classes whose lines count up from 0 or 1, as in "1. cat" or "cat 1". "zone 1, zone 2" are names."""
    for pattern in (r"(?P<number>\d{1,6})\s*[\s.):=-]\s*(?P<name>\D.*)", r"(?P<name>.*\D)[\s=](?P<number>\d{1,6})"):
        found = [match for line in lines if (match := re.fullmatch(pattern, line.strip()))]
        names = {int(each["number"]): class_name(each["name"].strip(" =-")) for each in found}
        if len(set(names.values())) == len(lines) > 1 and min(names) < 2 and max(names) - min(names) < len(lines):
            return names
    return None


@functools.cache
def numbered_points(count: int) -> tuple[str, ...]:
    """Names for keypoints that have none."""
    return tuple(map(str, range(count)))


def numbered_classes(records: list[Record]) -> dict[str, int | str]:
    """Classes for formats that have only names: numbered in alphabetical order."""
    return {name: i for i, name in enumerate(sorted({box.label for record in records for box in record.boxes}))}


def image_classes(records: list[Record]) -> dict[str, int | str]:
    """The same for labels of whole images, unless all are numbers, which then keep their value and order."""
    names = sorted({record.label for record in records if record.label is not None})
    if all(re.fullmatch(r"-?\d{1,18}", name) for name in names) and len(set(map(int, names))) == len(names):
        return {name: int(name) for name in sorted(names, key=int)}
    return {name: i for i, name in enumerate(names)}


def declared_size(width: object, height: object) -> tuple[float, float] | None:
    """None where a size is absent, zero or negative."""
    try:
        size = float(str(width)), float(str(height))
    except ValueError:
        return None
    return size if min(size) > 0 else None
