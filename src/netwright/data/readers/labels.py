"""CSV files of image and label, with a header or without one."""

import re
from collections import defaultdict
from pathlib import Path

from netwright.core.errors import InputError
from netwright.core.folders import is_image
from netwright.data.dataset import Note
from netwright.data.readers.records import Annotations, Record, class_name, image_classes
from netwright.data.readers.rows import csv_rows, first_cells, titled
from netwright.data.readers.tree import Tree, split_named

EXPECTED = "a CSV file of path and label"
_TITLES = {  # for each column, the likeliest first
    "path": ("(image|img|file)?(path|file|filename)s?|(image|img)(name|id)?", "id|name"),
    "label": (
        "labels?|class(name)?|category|identity|person",
        "(label|class|category|person)(id|name)|target|y|name|subject",
    ),
    "split": ("split|subset|set|partition|dataset|usage",),
    "group": ("(group|video|patient)(id)?",),
}


def find(tree: Tree) -> list[Path]:
    files = tree.with_suffix(".csv", ".tsv")
    others = re.compile("submission|(?<![a-z])pair")
    return files if tree.named_file else [f for f in files if not others.search(f.stem.lower()) and labels_images(f)]


def labels_images(file: Path) -> bool:
    """Whether it has a fitting header, or begins with an image's name and a label."""
    first = first_cells(file)
    if [cell.strip() for cell in first] == ["image", "label", "score"]:  # what `predict --csv` saves
        return False
    names_image = any(is_image(Path(cell.strip('" \r'))) for cell in first[:2])
    return _columns(first).keys() >= {"path", "label"} or (names_image and len(first) in (2, 3))


def read(tree: Tree, files: list[Path]) -> Annotations:
    listed: dict[str | None, list[tuple[str, Record]]] = defaultdict(list)
    notes = []
    for own_split, file in tree.one_per_split(files).items():
        rows = list(csv_rows(file))
        line, first = rows[0]
        images = [i for i, cell in enumerate(first) if is_image(Path(cell))]
        if images and len(first) in (2, 3) and images[0] < 2:
            columns = {"path": images[0], "label": 1 - images[0]} | ({"split": 2} if len(first) > 2 else {})
        else:
            columns, rows = _columns(first), rows[1:]
        if "path" in columns and "label" not in columns and own_split == "test":
            notes.append(Note("unlabelled", str(file), "has no column of labels; skipped"))
            continue
        if not columns.keys() >= {"path", "label"}:
            raise InputError(f"{file}, line {line}: expected a header with the columns path and label; found {first}.")
        for line, cells in rows:
            if len(cells) <= max(columns.values()) or any(cells[len(first) :]):
                raise InputError(f"{file}, line {line}: found {len(cells)} columns where there should be {len(first)}.")
            row = {name: cells[i] for name, i in columns.items()}
            split = split_named(row["split"]) if "split" in row else own_split
            if "split" in row and split is None:
                raise InputError(f"{file}, line {line}: the split {row['split']!r} should be train, val or test.")
            if not row["path"] or not row["label"]:
                notes.append(Note("unlabelled", str(file), f"line {line} lacks its image or its label; skipped"))
                continue
            label = re.sub(r"^(\d+)\.0$", r"\1", class_name(row["label"]))  # as pandas writes a column with gaps
            listed[split].append((row["path"], Record(file, file, split, label=label, group=row.get("group") or None)))
    for split, entries in listed.items():
        found = tree.locate([(name, record.source) for name, record in entries], split)
        for (_, record), image in zip(entries, found, strict=True):
            record.image = image
            record.split = split or _folder_split(tree, image, str(record.label))
    records = [record for entries in listed.values() for _, record in entries]
    return Annotations(records, image_classes(records), notes)


def _columns(header: list[str]) -> dict[str, int]:
    columns: dict[str, int] = {}
    for name, patterns in _TITLES.items():
        matches = (i for pattern in patterns for i in titled(header, pattern) if i not in columns.values())
        if (place := next(matches, None)) is not None:
            columns[name] = place
    return columns


def _folder_split(tree: Tree, image: Path, label: str) -> str | None:
    """A folder called "train" may hold pictures of trains."""
    return split_named(*(part for part in reversed(image.parent.parts[len(tree.root.parts) :]) if part != label))
