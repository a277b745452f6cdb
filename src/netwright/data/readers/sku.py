"""SKU-110K CSV: one file for each split, one box on each row."""

import re
from collections.abc import Iterator
from pathlib import Path

from netwright.core.errors import InputError
from netwright.core.files import read_start
from netwright.core.images import SUFFIXES
from netwright.data.readers.labels import labels_images
from netwright.data.readers.records import Annotations, Box, Record, class_name, declared_size, numbered_classes
from netwright.data.readers.rows import csv_rows, first_cells, titled
from netwright.data.readers.tree import Tree

EXPECTED = "SKU-110K CSV files"
_COLUMNS = {  # in the order of a file without a header, each with the titles that a header may give it
    "image name": r"(image|img|file)?(name|path|file|filename|id)?",
    "x1": "x1|xmin|left",
    "y1": "y1|ymin|top",
    "x2": "x2|xmax|right",
    "y2": "y2|ymax|bottom",
    "class": "(class|label|category)(name|id)?",
    "image width": "(image|img)?w(idth)?",
    "image height": "(image|img)?h(eight)?",
}


def find(tree: Tree) -> list[Path]:
    files = tree.with_suffix(".csv")
    if tree.label_column or not any(_has_boxes(file) for file in files):
        return [
            file for file in files if tree.named_file and len(first_cells(file)) > 3 and not labels_images(file, tree)
        ]
    return [file for file in files if tree.split_of_listing(file) or _has_boxes(file)]


def _has_boxes(file: Path) -> bool:
    """Whether an early row names an image and goes on to at least four numbers."""
    rows = read_start(file, 4096).lower().splitlines()
    return any(
        any(suffix.encode() in row for suffix in SUFFIXES) and len(re.findall(rb'[,;\t][ "]*-?\d', row)) >= 4
        for row in rows
    )


def read(tree: Tree, files: list[Path]) -> Annotations:
    records: list[Record] = []
    for split, file in tree.one_per_split(files).items():
        by_name: dict[str, Record] = {}
        for line, (name, *corners, label, width, height) in _rows(file):
            size = declared_size(width, height)
            record = by_name.get(name) or by_name.setdefault(name, Record(file, file, split))
            if size and record.declared_size not in (None, size):
                raise InputError(f"{file}, line {line}: an earlier row gives {name} another size.")
            record.declared_size = size or record.declared_size
            if not any(corners):  # a row with a name alone marks a background image
                continue
            try:
                x1, y1, x2, y2 = map(float, corners)
            except ValueError:
                raise InputError(f"{file}, line {line}: the corners {corners} should be four numbers.") from None
            if not name or not label:
                raise InputError(f"{file}, line {line}: the box has no {'class' if name else 'image name'}.")
            record.boxes.append(Box(x1, y1, x2, y2, class_name(label)))
        for record, image in zip(by_name.values(), tree.locate([(n, file) for n in by_name], split), strict=True):
            record.image = image
        records += by_name.values()
    return Annotations(records, numbered_classes(records))


def _rows(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number, and its cells in the order of `_COLUMNS`."""
    order: list[int] | None = None
    for line, cells in csv_rows(file):
        if len(cells) < len(_COLUMNS) or any(cells[len(_COLUMNS) :]):
            raise InputError(
                f"{file}, line {line}: found {len(cells)} columns where there should be "
                f"{len(_COLUMNS)}: {', '.join(_COLUMNS)}."
            )
        if order is None and not any(re.match(r"-?[\d.]|$", cell) for cell in cells[1 : len(_COLUMNS)]):
            order = _header_order(cells[: len(_COLUMNS)], file, line)
            continue
        order = order or list(range(len(_COLUMNS)))
        yield line, [cells[i] for i in order]


def _header_order(cells: list[str], file: Path, line: int) -> list[int]:
    order = []
    for column, pattern in _COLUMNS.items():
        matches = titled(cells, pattern)
        if len(matches) != 1:
            raise InputError(f"{file}, line {line}: the header should have one column for {column}; it has {cells}.")
        order += matches
    return order
