"""Create ML's JSON, for many images or for one. A box is its centre and its size."""

from pathlib import Path

from netwright.data.readers.documents import naming, read_json
from netwright.data.readers.listings import read_listings
from netwright.data.readers.records import Annotations, Box, Record, named
from netwright.data.readers.tree import Tree

EXPECTED = "Create ML's JSON"


def find(tree: Tree) -> list[Path]:
    boxed = tree.with_keys(*({"coordinates", "label", name} for name in ("image", "imagefilename")))
    return tree.with_keys({"coordinates", "label"}, {"image", "annotations"}) if boxed else []


def read(tree: Tree, files: list[Path]) -> Annotations:
    return read_listings(tree, files, _read)


def _read(file: Path) -> Annotations:
    document, records = read_json(file), []
    for number, entry in enumerate(document if isinstance(document, list) else [document], 1):
        with naming(f"{file}, image {number}"):
            record = Record(Path(entry.get("imagefilename") or entry["image"]), file, None)
            for each in entry["annotation" if "annotation" in entry else "annotations"]:
                x, y, width, height = (float(each["coordinates"][key]) for key in ("x", "y", "width", "height"))
                corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
                record.boxes.append(Box(*corners, named(each["label"])))
            records.append(record)
    return Annotations(records, {})
