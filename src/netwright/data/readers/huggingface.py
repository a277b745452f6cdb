"""A Hugging Face image folder with metadata.jsonl. One with metadata.csv is an ordinary table."""

import io
import json
from collections import Counter
from pathlib import Path

from netwright.core.files import read_text
from netwright.data.readers.documents import naming
from netwright.data.readers.listings import drawn, read_listings
from netwright.data.readers.records import Annotations, Box, Record, named
from netwright.data.readers.tree import Tree

EXPECTED = "Hugging Face's metadata.jsonl"
_LABELS = ("label", "labels", "category", "categories", "class", "category_id")


def find(tree: Tree) -> list[Path]:
    column = tree.stated_column
    return tree.with_keys(*({"file_name", key} for key in ("bbox", column, *_LABELS) if key), suffix=".jsonl")


def read(tree: Tree, files: list[Path]) -> Annotations:
    column = tree.stated_column
    return read_listings(tree, files, lambda file: _read(file, (column,) if column else _LABELS))


def _read(file: Path, keys: tuple[str, ...]) -> Annotations:
    """Boxes are left, top, width and height, in a list of objects or in an object of lists."""
    records = []
    for number, line in enumerate(io.StringIO(read_text(file)), 1):
        if not line.strip():
            continue
        with naming(f"{file}, line {number}"):
            row = json.loads(line)
            record, objects = Record(Path(row["file_name"]), file, None), row.get("objects") or []
            if isinstance(objects, dict):
                columns = {key: value for key, value in objects.items() if key in ("bbox", "segmentation", *keys)}
                objects = [dict(zip(columns, each, strict=True)) for each in zip(*columns.values(), strict=True)]
            for each in objects:
                x, y, width, height = map(float, each["bbox"])
                label = next((each[key] for key in keys if key in each), "object")
                record.boxes.append(
                    Box(x, y, x + width, y + height, named(label), outline=each.get("segmentation") or None)
                )
            if "objects" not in row:
                record.label = next((named(row[key]) for key in keys if row.get(key) is not None), None)
            records.append(record)
    return drawn(records, Counter(), file)
