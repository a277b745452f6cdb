"""DOTA: one text file for each image, with rows of four corners, a class, and 1 if the object is difficult."""

import itertools
import re
from pathlib import Path

from netwright.core.files import SINGLE, read_start, read_text
from netwright.data.dataset import Role
from netwright.data.readers import shapes
from netwright.data.readers.documents import naming
from netwright.data.readers.records import Annotations, Record, named, numbered_classes, require_few_objects
from netwright.data.readers.tree import Tree, fold

EXPECTED = "DOTA's text files"
_ROW = re.compile(r"^\W*?((?:-?[\d.]+[ \t]+){8})([^\d\s.-].*?)(?:[ \t]+(\d))?\s*$", re.MULTILINE)
_HEADER = re.compile(r"\s*($|\w+:)")  # such as "gsd:0.14"
_SURVEYED = 50  # files, of which the first may all be empty


def has_rows(file: Path) -> bool:
    return bool(_ROW.search(read_start(file, 1024).decode(errors="ignore")))


def find(tree: Tree) -> list[Path]:
    files = tree.with_suffix(".txt")
    paired = (file for file in files if fold(file.stem) in tree.stems)
    if not any(map(has_rows, itertools.islice(paired, _SURVEYED))):
        return []
    folders = {file.parent for file in files if has_rows(file)}
    return [file for file in files if file.parent in folders and (fold(file.stem) in tree.stems or has_rows(file))]


def read(tree: Tree, files: list[Path]) -> Annotations:
    result = Annotations([], {})
    for file in files:
        split = tree.split_of(file.parent)
        (image,) = tree.locate([(file.stem, file)], split)
        if not image.is_file():
            result.skip([file], "no-image", "label file(s) without an image")
            continue
        record, lines = Record(image, file, split), read_text(file, SINGLE).splitlines()
        require_few_objects(len(lines), file, "its image")
        for number, line in enumerate(lines, 1):
            with naming(f"{file}, line {number}"):
                if row := _ROW.match(line):
                    corners = list(map(float, row[1].split()))
                    box = shapes.polygon(zip(corners[::2], corners[1::2], strict=True), named(row[2]))
                    record.boxes.append(box._replace(role=Role.OBJECT if row[3] in (None, "0") else Role.DIFFICULT))
                elif not _HEADER.match(line):
                    raise ValueError("a row should be x and y of four corners, a class, and 0 or 1")
        result.records.append(record)
    result.classes = numbered_classes(result.records)
    return result
