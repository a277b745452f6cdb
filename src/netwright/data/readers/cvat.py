"""CVAT's XML, for images and for the frames of a video."""

from collections import Counter
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from netwright.core.files import LISTING
from netwright.data.readers import shapes
from netwright.data.readers.documents import naming, read_xml, xml_root
from netwright.data.readers.listings import drawn, only_label, read_listings
from netwright.data.readers.records import Annotations, Box, Point, Record, declared_size, named
from netwright.data.readers.tree import Tree, fold, split_named

EXPECTED = "CVAT's annotations.xml"
_MOST_PAINTED = 200_000_000  # pixels


def find(tree: Tree) -> list[Path]:
    files = [file for file in tree.with_suffix(".xml") if fold(file.stem) not in tree.stems]
    return [file for file in files if xml_root(file) == "annotations"]


def read(tree: Tree, files: list[Path]) -> Annotations:
    return read_listings(tree, files, _read)


def _read(file: Path) -> Annotations:
    root, records, unused = read_xml(file, LISTING), dict[str, Record](), Counter[str]()

    def add(record: Record, shape: Element, label: object) -> None:
        if box := _shape(shape, named(label), record):
            record.boxes.append(box._replace(group=_group(shape)))
        else:
            record.points += _points(shape, named(label))
            unused[shape.tag] += 1

    for number, image in enumerate(root.findall("image"), 1):
        with naming(f"{file}, image {number}"):
            name, size = image.attrib["name"], declared_size(image.get("width"), image.get("height"))
            record = records[str(number)] = Record(Path(name), file, split_named(image.get("subset", "")), [], size)
            record.label = only_label([named(tag.get("label")) for tag in image.findall("tag")])
            for shape in (each for each in image if each.tag != "tag"):
                add(record, shape, shape.get("label"))
    size = declared_size(*(root.findtext(f"meta//original_size/{side}") for side in ("width", "height")))
    for number, track in enumerate(root.findall("track"), 1):
        with naming(f"{file}, track {number}"):
            for shape in (each for each in track if each.get("outside") != "1"):
                name = f"frame_{int(shape.attrib['frame']):06}"
                add(records.setdefault(name, Record(Path(name), file, None, [], size)), shape, track.get("label"))
    return drawn(list(records.values()), unused, file)


def _group(shape: Element) -> str | None:
    return shape.get("group_id", "0").lstrip("0") or None


def _points(shape: Element, label: str) -> list[Point]:
    """Of a skeleton, or of a shape of points. Several points in one shape are one object's, in their order."""
    if shape.tag not in ("skeleton", "points"):
        return []
    parts = shape.findall("points") if shape.tag == "skeleton" else [shape]
    places = [(part, place.split(",")) for part in parts for place in part.attrib["points"].split(";")]
    whole = shape.tag == "skeleton" or len(places) > 1
    group, points = _group(shape) or (shape if whole else None), []
    for i, (part, (x, y)) in enumerate(places):
        name = named(part.get("label")) if part is not shape else str(i) if whole else label
        flag = 0 if part.get("outside") == "1" else 1 if part.get("occluded") == "1" else 2
        points.append(Point(name, float(x), float(y), flag, group, label if whole else None))
    return points


def _shape(shape: Element, label: str, record: Record) -> Box | None:
    fields = shape.attrib
    match shape.tag:
        case "box":
            return shapes.rectangle([fields[key] for key in ("xtl", "ytl", "xbr", "ybr")], label, shape.get("rotation"))
        case "polygon":
            return shapes.polygon([list(map(float, each.split(","))) for each in fields["points"].split(";")], label)
        case "ellipse":
            return shapes.ellipse([fields[key] for key in ("cx", "cy", "rx", "ry")], label, shape.get("rotation"))
        case "mask":  # runs of 0 and of 1 in turn, row by row within its box
            left, top, width, height = (int(fields[key]) for key in ("left", "top", "width", "height"))
            runs = [int(each) for each in fields["rle"].split(",")]
            if not record.declared_size or not sum(runs) == width * height <= _MOST_PAINTED:
                raise ValueError("a mask needs its image's size, and runs that fill its box")
            pixels = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
            return shapes.painted(
                pixels, left, top, (int(record.declared_size[0]), int(record.declared_size[1])), label
            )
    return None
