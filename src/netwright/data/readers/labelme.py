"""LabelMe: one JSON file for each image."""

import base64
import io
import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from netwright.data.dataset import Role
from netwright.data.readers import shapes
from netwright.data.readers.documents import naming, read_json
from netwright.data.readers.listings import drawn, only_label
from netwright.data.readers.records import (
    Annotations,
    Box,
    Point,
    Record,
    declared_size,
    image_classes,
    named,
    numbered_classes,
)
from netwright.data.readers.tree import Tree, fold

EXPECTED = "LabelMe's JSON files"
_IGNORE, _BACKGROUND = "__ignore__", "_background_"


def find(tree: Tree) -> list[Path]:
    return tree.with_keys({"shapes", "imagePath"})


def read(tree: Tree, files: list[Path]) -> Annotations:
    records, unused = [], Counter[str]()
    for file in files:
        with naming(file):
            document = read_json(file)
            # Files are often renamed in pairs, which leaves the name within stale.
            name = file.stem if fold(file.stem) in tree.stems else str(document["imagePath"])
            size = declared_size(document.get("imageWidth"), document.get("imageHeight"))
            flags = [named(flag) for flag, on in (document.get("flags") or {}).items() if on and flag != _IGNORE]
            boxes, split = _objects(document, unused), tree.split_of(file.parent)
            points = [
                Point(named(each["label"]), float(x), float(y), group=each.get("group_id"))
                for each in document["shapes"]
                if each.get("shape_type") == "point"
                for x, y in each["points"]
            ]
            (image,) = tree.locate([(name, file)], split)
            records.append(Record(image, file, split, boxes, size, label=only_label(flags), points=points))
    result = drawn(records, unused, tree.path)
    first = next((box.label for record in records for box in record.boxes if box.label != _IGNORE), _IGNORE)
    for record in records:  # a region to ignore needs some class
        record.boxes = [
            box._replace(label=first, role=Role.CROWD) if box[4] == _IGNORE else box for box in record.boxes
        ]
    result.classes = (image_classes if result.whole else numbered_classes)(result.records)
    return result


def _objects(document: dict[str, Any], unused: Counter[str]) -> list[Box]:
    """Polygons with one label and one group are the parts of one object."""
    groups: dict[object, list[Box]] = defaultdict(list)
    for i, shape in enumerate(document["shapes"]):
        box = _shape(shape, document)
        if box is None:
            unused[str(shape["shape_type"])] += 1
        elif box.label != _BACKGROUND:
            grouped = shape.get("group_id") is not None and isinstance(box.outline, list)
            groups[(box.label, shape["group_id"]) if grouped else i].append(box._replace(group=shape.get("group_id")))
    return [
        shapes.polygon(np.reshape([box[:4] for box in parts], (-1, 2)).tolist(), parts[0].label)._replace(
            outline=[box.outline[0] for box in parts], group=parts[0].group
        )
        if len(parts) > 1
        else parts[0]
        for parts in groups.values()
    ]


def _shape(shape: dict[str, Any], document: dict[str, Any]) -> Box | None:
    label, points = named(shape["label"]), shape["points"]
    match shape.get("shape_type") or "polygon":
        case "rectangle":  # some editors save all four corners
            return shapes.polygon(points, label)._replace(outline=None)
        case "polygon" | "rotation" | "oriented_rectangle":
            return shapes.polygon(points, label)
        case "circle":
            radius = math.dist(*points)
            return shapes.ellipse((*points[0], radius, radius), label)
        case "mask":
            patch = np.asarray(Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"]).convert("L"))
            size = int(document["imageWidth"]), int(document["imageHeight"])
            return shapes.painted(patch > 0, int(points[0][0]), int(points[0][1]), size, label)
    return None
