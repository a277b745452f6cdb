"""COCO JSON: one file for each split, in `annotations/` or beside the images as Roboflow saves it."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hotcoco
import numpy as np

from netwright.core.errors import InputError
from netwright.data.dataset import Note, Role
from netwright.data.readers import createml, label_studio, labelme, shapes, via
from netwright.data.readers.documents import naming, read_json
from netwright.data.readers.listings import read_listings
from netwright.data.readers.records import Annotations, Box, Points, Record, class_name, declared_size, numbered_points
from netwright.data.readers.tree import Tree

EXPECTED = "a COCO JSON file"
_SECTIONS = ("images", "annotations", "categories")
_NAMES = ("file_name", "filename")
_NO_OBJECTS = re.compile("crowd|ignor|dont.?care|other|void", re.IGNORECASE)
_GROUP_KEYS = ("group", "group_id", "video_id", "patient_id", "seq_id")


def find(tree: Tree) -> list[Path]:
    others = {file for reader in (createml, label_studio, labelme, via) for file in reader.find(tree)}
    files = [file for file in tree.with_suffix(".json") if file not in others]
    if tree.named_file:
        return files
    # The official download keeps captions and keypoints beside the boxes.
    if tree.wants_points and (pointed := keypoint_files(tree)):
        return pointed
    boxed = set(tree.with_keys({"images", "annotations"}, *({"category_id", each} for each in _SECTIONS)))
    return [file for file in files if file.name.startswith("instances")] or [
        file for file in files if file in boxed or _is_named_so(file, tree)
    ]


def keypoint_files(tree: Tree) -> list[Path]:
    return [file for file in tree.with_suffix(".json") if file.name.startswith("person_keypoints")]


def _is_named_so(file: Path, tree: Tree) -> bool:
    return bool(
        re.fullmatch(r".*coco.*|_?annotations?|(train|val|valid|test)\d*", file.stem.lower())
        or (file.parent.name.lower() == "annotations" and tree.split_of_listing(file))
    )


def read(tree: Tree, files: list[Path]) -> Annotations:
    result = read_listings(tree, files, lambda file: _read(file, tree))
    _find_painted_objects(result, tree.path)
    return result


def _read(file: Path, tree: Tree) -> Annotations:
    document = _parse(file)
    if "annotations" not in document and tree.split_of_listing(file) == "test":
        return Annotations([], {}, [Note("unlabelled", str(file), "lists images without annotations; skipped")])
    for key in _SECTIONS:
        if not isinstance(document.get(key), list):
            raise InputError(f'{file} is not a COCO file: it has no "{key}" list.')
    (names, skeletons), records, used = _categories(document, file), _images(document, file), set()
    with _entries(document, "annotations", file) as entries:
        for entry in entries:
            image, category, x1, y1, x2, y2, role, outline, points = (
                entry if type(entry) is tuple else annotation(entry)
            )
            if image not in records:
                raise ValueError(f"the image id {image!r} is not among the images")
            if category not in names:
                raise ValueError(f"the category id {category!r} is not among the categories")
            if points:
                points = points._replace(names=skeletons[category] or points.names)
            records[image].boxes.append(Box(x1, y1, x2, y2, names[category], role, outline, points))
            used.add(category)
    return Annotations(list(records.values()), _ids_by_name(names, used, file))


def _compact(entry: dict[str, Any]) -> Any:
    """A million annotations would take a gigabyte as they are. A faulty one stays, to be reported with its place."""
    try:
        return annotation(entry) if "category_id" in entry and "file_name" not in entry else entry
    except KeyError, TypeError, ValueError, AttributeError, OverflowError:
        return entry


def annotation(entry: dict[str, Any]) -> tuple[Any, ...]:
    """Its image, category, corners, role, outline and keypoints. CVAT adds `attributes`. It saves a box before its
    rotation, and calls whatever a brush painted a crowd."""
    outline, crowd, corners = entry.get("segmentation") or None, entry.get("iscrowd"), _corners(entry)
    if isinstance(attributes := entry.get("attributes"), dict):
        crowd = not (isinstance(outline, dict) and "occluded" in attributes) and crowd
        if not outline and attributes.get("rotation"):
            turned = shapes.rectangle(corners, "", attributes["rotation"])
            corners, outline = turned[:4], turned.outline
    values, points = entry.get("keypoints"), None
    if values and isinstance(values, list):
        points = Points(numbered_points(len(values) // 3), values, entry.get("area") or 0)
    role = Role.CROWD if int(crowd or 0) or int(entry.get("ignore") or 0) else Role.OBJECT
    return identity(entry["image_id"]), identity(entry["category_id"]), *corners, role, outline, points


def _find_painted_objects(annotations: Annotations, path: Path) -> None:
    """A class that has nothing but crowds in run lengths was painted with a brush, unless its name says otherwise."""
    records = annotations.records
    painted = {box.label for each in records for box in each.boxes if box.role and not _NO_OBJECTS.search(box.label)}
    for record in records if painted else ():
        painted -= {box.label for box in record.boxes if not (box.role and isinstance(box.outline, dict))}
    for record in records if painted else ():
        record.boxes = [box._replace(role=Role.OBJECT) if box.label in painted else box for box in record.boxes]
    for name in sorted(painted):
        message = f"marks every {name!r} as a crowd, as tools do for a brush's masks; each is read as one object"
        annotations.notes.append(Note("class", str(path), message))


def _parse(file: Path) -> dict[str, Any]:
    document = read_json(file, _compact)
    if not isinstance(document, dict):
        raise InputError(f'{file} is not a COCO file: it should be an object with "images" and "annotations".')
    return {"annotations": document["annotation"]} | document if "annotation" in document else document


@dataclass
class _Place:
    section: str
    index: int = 0

    def __str__(self) -> str:
        return f"{self.section}[{self.index}]"


@contextmanager
def _entries(document: dict[str, Any], section: str, file: Path) -> Iterator[Iterator[Any]]:
    """A section's entries, which are let go as they are read. A fault within the block names the current one."""
    place = _Place(f"{file}, {section}")

    def entries() -> Iterator[Any]:
        listed = document.pop(section)[::-1]
        for place.index in range(len(listed)):
            yield listed.pop()

    with naming(place):
        yield entries()


def identity(value: object) -> int | str:
    """One key for 7, 7.0 and "7"."""
    if type(value) is int:
        return value
    match = re.fullmatch(r"(-?\d+)(\.0*)?", str(value).strip())
    return int(match[1]) if match else str(value)


def _categories(document: dict[str, Any], file: Path) -> tuple[dict[int | str, str], dict[int | str, tuple[str, ...]]]:
    """Each one's name, and those of its keypoints."""
    names, skeletons = dict[int | str, str](), {}
    with _entries(document, "categories", file) as entries:
        for entry in entries:
            number, name = identity(entry["id"]), class_name(str(entry["name"]))
            if entry["name"] is None or not name:
                raise ValueError("the name is empty")
            if names.setdefault(number, name) != name:
                raise ValueError(f"the id {number!r} stands for both {names[number]!r} and {name!r}")
            points = tuple(class_name(str(each)) for each in entry.get("keypoints") or ())
            skeletons[number] = points if len(set(points)) == len(points) else numbered_points(len(points))
    return dict(sorted(names.items(), key=lambda item: (isinstance(item[0], str), item[0]))), skeletons


def _ids_by_name(names: dict[int | str, str], used: set[int | str], file: Path) -> dict[str, int | str]:
    """A name may stand twice if only one of its ids is used: Roboflow adds such a parent category."""
    ids: dict[str, int | str] = {}
    for number, name in names.items():
        if ids.get(name) in used and number in used:
            raise InputError(
                f"{file}: the categories {ids[name]!r} and {number!r} are both named {name!r}. Rename one."
            )
        if name not in ids or number in used:
            ids[name] = number
    return ids


def _images(document: dict[str, Any], file: Path) -> dict[int | str, Record]:
    records: dict[int | str, Record] = {}
    with _entries(document, "images", file) as entries:
        for entry in entries:
            number, name = (
                identity(entry["id"]),
                str(entry[next((key for key in _NAMES if key in entry), _NAMES[0])]),
            )
            size = declared_size(entry.get("width"), entry.get("height"))
            group = next((f"{key} {entry[key]}" for key in _GROUP_KEYS if entry.get(key) is not None), None)
            other = records.setdefault(
                number, Record(Path(name), file, None, [], size, group=group, number=number)
            ).image
            if other != Path(name):
                raise ValueError(f"the id {number!r} stands for both {str(other)!r} and {name!r}")
    return records


def run_lengths(outline: dict[str, Any]) -> Any:
    """Either form, as hotcoco takes it."""
    (height, width), counts = outline["size"], outline["counts"]
    if isinstance(counts, str):
        return {"size": [height, width], "counts": counts.encode()}
    if sum(counts) != width * height:
        raise ValueError("its run lengths do not add up to the image's pixels")
    return hotcoco.mask.frPyObjects([outline], height, width)[0]


def _corners(entry: dict[str, Any]) -> tuple[float, float, float, float]:
    """From `bbox`, or else around the outline or the keypoints."""
    box, outline, points = entry.get("bbox"), entry.get("segmentation"), entry.get("keypoints")
    if not box and not outline and points:
        outline = [[value for i in range(0, len(points), 3) if points[i + 2] for value in points[i : i + 2]] or [0, 0]]
    if not box and outline and isinstance(outline, list):
        xs, ys = ([float(value) for part in outline for value in part[axis::2]] for axis in (0, 1))
        return min(xs), min(ys), max(xs), max(ys)
    if not box and isinstance(outline, dict):
        box = np.ravel(hotcoco.mask.toBbox(run_lengths(outline))).tolist()
    if not isinstance(box, list) or len(box) != 4:
        raise ValueError(f"bbox should be [left, top, width, height], not {box!r}")
    left, top, width, height = (
        (math.nan if each is None else float(each) for each in box) if None in box else map(float, box)
    )
    return left, top, left + width, top + height
