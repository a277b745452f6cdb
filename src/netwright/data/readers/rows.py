"""The rows of a CSV file, as programs and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from netwright.core.errors import InputError
from netwright.core.files import read_start, read_text
from netwright.core.folders import is_image

IMAGE_TITLE = "(image|img|file|picture|photo)?(path|file|filename)s?|(image|img|picture|photo)(name|id)?"
SPLIT_TITLE = "split|subset|set|partition|dataset|usage"
_START, _MOST_TITLE_ROWS = 16384, 20
type Row = tuple[int, list[str]]  # its line number, and its cells


class Table(NamedTuple):
    """Without blank rows, nor a title above the header."""

    rows: list[Row]

    @property
    def first(self) -> list[str]:
        return self.rows[0][1] if self.rows else []

    @property
    def has_header(self) -> bool:
        return not any(map(names_image, self.first))


def read_table(file: Path) -> Table:
    text = read_text(file)
    try:
        table = _table(list(_rows(text)))
    except csv.Error as error:
        raise InputError(f"{file}: malformed CSV ({error}).") from None
    if not table.rows:
        raise InputError(f"{file} is empty. Export it again, or remove it.")
    return table


def table_start(file: Path) -> Table:
    """Its first rows, roughly and without failing, to tell what kind of table it is."""
    start = read_start(file, _START)
    text = start.decode("utf-8-sig", errors="ignore").replace("\0", "")
    return _table(list(_rows(text))[: -1 if len(start) == _START else None])


def names_image(cell: str) -> bool:
    return is_image(Path(cell))


def number(cell: str, *, decimal_commas: bool = False) -> float:
    """Where there are decimal commas, points part thousands. So do spaces, and commas before a decimal point."""
    cell = "".join(cell.split())
    if decimal_commas and re.fullmatch(r"-?[1-9]\d{0,2}(\.\d{3})+(,\d+)?", cell):
        cell = cell.replace(".", "")
    return float(cell.replace(",", "") if "." in cell else cell.replace(",", "."))


def as_number(cell: str) -> float | None:
    try:
        return number(cell, decimal_commas="," in cell.rpartition(".")[2])
    except ValueError:
        return None


def titled(header: list[str], pattern: str) -> list[int]:
    """The columns whose titles match, whatever their case, spaces and punctuation."""
    return [i for i, cell in enumerate(header) if re.fullmatch(pattern, re.sub("[^a-z0-9]", "", cell.lower()))]


def _rows(text: str) -> Iterator[Row]:
    """The delimiter is the one on most lines. A comma is the last choice, since it may be part of a number."""
    lines = re.sub('"[^"]*"', "", text[:_START]).splitlines()
    delimiter = max("\t;,", key=lambda each: sum(each in line for line in lines) * (0.8 if each == "," else 1))
    reader = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _table(rows: list[Row]) -> Table:
    """It begins with the first row that names an image or a column of them, or with the one before if that is as
    full. Columns that a spreadsheet left empty on the left are dropped."""
    filled = [sum(map(bool, cells)) for _, cells in rows[:_MOST_TITLE_ROWS]]
    start = 0
    for i, (_, cells) in enumerate(rows[:_MOST_TITLE_ROWS]):
        if any(map(names_image, cells)) or (filled[i] > 1 and titled(cells, f"{IMAGE_TITLE}|id|name")):
            start = i - (i > 0 and any(map(names_image, cells)) and filled[i - 1] >= max(2, filled[i] - 1))
            break
    rows = rows[start:]
    margin = min((next(i for i, cell in enumerate(cells) if cell) for _, cells in rows), default=0)
    return Table([(line, cells[margin:]) for line, cells in rows] if margin else rows)
