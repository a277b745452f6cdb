"""The VGG Image Annotator, versions 1 and 2: a project, or annotations exported as JSON or CSV."""

import json
import math
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from netwright.core.errors import InputError
from netwright.data.readers import shapes
from netwright.data.readers.documents import naming, read_json
from netwright.data.readers.listings import drawn, only_label, read_listings
from netwright.data.readers.records import Annotations, Box, Point, Record, named
from netwright.data.readers.rows import read_table, table_start
from netwright.data.readers.tree import Tree

EXPECTED = "VIA's JSON or CSV"
_LABEL = re.compile(r"(class|label|category|object|type|name)e?s?(.?name)?", re.IGNORECASE)


def find(tree: Tree) -> list[Path]:
    tables = [file for file in tree.with_suffix(".csv") if "region_shape_attributes" in table_start(file).first]
    return tree.with_keys({"filename", "regions"}, {"_via_img_metadata"}) + tables


def read(tree: Tree, files: list[Path]) -> Annotations:
    return read_listings(tree, files, lambda file: _read(file, tree.stated_column))


def _read(file: Path, column: str | None) -> Annotations:
    records, unused = [], Counter[str]()
    with naming(file):
        entries = _table_entries(file) if file.suffix.lower() == ".csv" else _entries(read_json(file))
        described = [region.get("region_attributes") or {} for entry in entries for region in _regions(entry)]
        key = _attribute(described or [entry.get("file_attributes") or {} for entry in entries], column, file)
    for number, entry in enumerate(entries, 1):
        with naming(f"{file}, image {number}"):
            record = Record(Path(entry["filename"]), file, None)
            if not described:
                record.label = only_label(_values(entry.get("file_attributes"), key))
            for region in _regions(entry):
                label = only_label(_values(region.get("region_attributes"), key)) if key else "object"
                if label is None:
                    raise ValueError(f"a region of {entry['filename']} should have one value for {key!r}")
                if box := _shape(region["shape_attributes"], label):
                    record.boxes.append(box)
                else:
                    shape = region["shape_attributes"]
                    unused[str(shape["name"])] += 1
                    if shape["name"] == "point":
                        record.points.append(Point(label, float(shape["cx"]), float(shape["cy"])))
            records.append(record)
    return drawn(records, unused, file)


def _entries(document: dict[str, Any]) -> list[dict[str, Any]]:
    return list(document.get("_via_img_metadata", document).values())


def _table_entries(file: Path) -> list[dict[str, Any]]:
    table, regions, described = read_table(file), defaultdict(list), {}
    for _, cells in table.rows[1:]:
        row = dict(zip((title.lstrip("#") for title in table.first), cells, strict=False))
        described[row["filename"]] = json.loads(row["file_attributes"])
        if shape := json.loads(row["region_shape_attributes"]):
            attributes = json.loads(row["region_attributes"])
            regions[row["filename"]].append({"shape_attributes": shape, "region_attributes": attributes})
    return [{"filename": name, "regions": regions[name], "file_attributes": each} for name, each in described.items()]


def _regions(entry: dict[str, Any]) -> list[dict[str, Any]]:
    regions = entry["regions"]
    return list(regions.values() if isinstance(regions, dict) else regions)


def _values(attributes: dict[str, Any] | None, key: str | None) -> list[str]:
    """Checkboxes give a mapping."""
    value = (attributes or {}).get(key or "")
    values = [name for name, on in value.items() if on] if isinstance(value, dict) else [value]
    return [named(each) for each in values if each is not None and str(each).strip()]


def _attribute(described: list[dict[str, Any]], column: str | None, file: Path) -> str | None:
    """The one that holds the class."""
    keys = list(dict.fromkeys(key for each in described for key in each if _values(each, key)))
    fitting = [key for key in keys if key == column] if column else list(filter(_LABEL.fullmatch, keys)) or keys
    if len(fitting) > 1 or (column and not fitting):
        raise InputError(f"{file}: choose the attribute of classes with --label-column. It has: {', '.join(keys)}.")
    return fitting[0] if fitting else None


def _shape(shape: dict[str, Any], label: str) -> Box | None:
    match shape["name"]:
        case "rect":
            x, y = float(shape["x"]), float(shape["y"])
            return shapes.rectangle((x, y, x + float(shape["width"]), y + float(shape["height"])), label)
        case "polygon" | "polyline" if len(shape["all_points_x"]) > 2:  # people outline objects with either
            return shapes.polygon(zip(shape["all_points_x"], shape["all_points_y"], strict=True), label)
        case "circle":
            return shapes.ellipse([shape[key] for key in ("cx", "cy", "r", "r")], label)
        case "ellipse":
            figures = [shape[key] for key in ("cx", "cy", "rx", "ry")]
            return shapes.ellipse(figures, label, math.degrees(shape.get("theta", 0)))
    return None
