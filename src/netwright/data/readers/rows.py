"""The rows of a CSV file, whichever of the usual delimiters it has."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from netwright.core.errors import InputError
from netwright.core.files import read_start, read_text


def csv_rows(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with its line number."""
    text = read_text(file)
    if not text.strip():
        raise InputError(f"{file} is empty. Export it again, or remove it.")
    reader = csv.reader(io.StringIO(text), delimiter=max(",;\t", key=text[:4096].count), skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{file}, line {reader.line_num}: malformed CSV ({error}).") from None


def first_cells(file: Path) -> list[str]:
    """Roughly, and without failing, to tell what kind of table it is."""
    lines = read_start(file, 4096).decode("utf-8-sig", errors="ignore").strip().splitlines()
    return re.split("[,;\t]", lines[0]) if lines else []


def titled(header: list[str], pattern: str) -> list[int]:
    """The columns whose titles match, whatever their case, spaces and punctuation."""
    return [i for i, cell in enumerate(header) if re.fullmatch(pattern, re.sub("[^a-z0-9]", "", cell.lower()))]
