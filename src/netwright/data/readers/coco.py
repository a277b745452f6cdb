"""COCO JSON: one file for each split, in `annotations/` or beside the images as Roboflow saves it."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hotcoco
import numpy as np

from netwright.core.errors import InputError
from netwright.core.files import read_bytes
from netwright.data.dataset import Note, Role
from netwright.data.readers.documents import read_json
from netwright.data.readers.records import Annotations, Box, Record, class_name, declared_size
from netwright.data.readers.tree import Tree

EXPECTED = "a COCO JSON file"
_GROUP_KEYS = ("group", "group_id", "video_id", "patient_id", "seq_id")


def find(tree: Tree) -> list[Path]:
    files = tree.with_suffix(".json")
    if tree.named_file:
        return files
    # The official download keeps captions and keypoints beside the boxes.
    return [file for file in files if file.name.startswith("instances")] or [
        f for f in files if _looks_like_coco(f, tree)
    ]


def _looks_like_coco(file: Path, tree: Tree) -> bool:
    """Judged without parsing, so that a damaged file is reported rather than passed over."""
    if re.fullmatch(r".*coco.*|_?annotations?|(train|val|valid|test)\d*", file.stem.lower()):
        return True
    if file.parent.name.lower() == "annotations" and tree.split_of_listing(file):
        return True
    return bool(re.search(rb'"(annotations|images)"\s*:\s*\[', read_bytes(file)))


def read(tree: Tree, files: list[Path]) -> Annotations:
    result = Annotations([], {})
    for split, file in tree.one_per_split(files).items():
        document = _parse(file)
        if "annotations" not in document and split == "test":
            result.notes.append(Note("unlabelled", str(file), "lists images without annotations; skipped"))
            continue
        for key in ("images", "annotations", "categories"):
            if not isinstance(document.get(key), list):
                raise InputError(f'{file} is not a COCO file: it has no "{key}" list.')
        names, used = _categories(document, file), set()
        records = _images(document, file, split, tree)
        with _naming(document, "annotations", file) as entries:
            for entry in entries:
                image, category = _identity(entry["image_id"]), _identity(entry["category_id"])
                if image not in records:
                    raise ValueError(f"the image id {image!r} is not among the images")
                if category not in names:
                    raise ValueError(f"the category id {category!r} is not among the categories")
                role = Role.CROWD if int(entry.get("iscrowd") or 0) else Role.OBJECT
                records[image].boxes.append(Box(*_corners(entry), names[category], role, entry.get("segmentation")))
                used.add(category)
        for name, identity in _ids_by_name(names, used, file).items():
            result.classes.setdefault(name, identity)
        result.records += records.values()
    return result


def _parse(file: Path) -> dict[str, Any]:
    document = read_json(file)
    if not isinstance(document, dict):
        raise InputError(f'{file} is not a COCO file: it should be an object with "images" and "annotations".')
    return document


@contextmanager
def _naming(document: dict[str, Any], section: str, file: Path) -> Iterator[Iterator[Any]]:
    """A section's entries. A fault within the block names the one that was being read."""
    index = 0

    def entries() -> Iterator[Any]:
        nonlocal index
        for index, entry in enumerate(document[section]):  # noqa: B007
            yield entry

    try:
        yield entries()
    except KeyError as error:
        raise InputError(f"{file}, {section}[{index}]: the field {error} is missing.") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{file}, {section}[{index}]: {error}.") from None


def _identity(value: object) -> int | str:
    """One key for 7, 7.0 and "7"."""
    if type(value) is int:
        return value
    match = re.fullmatch(r"(-?\d+)(\.0*)?", str(value).strip())
    return int(match[1]) if match else str(value)


def _categories(document: dict[str, Any], file: Path) -> dict[int | str, str]:
    names: dict[int | str, str] = {}
    with _naming(document, "categories", file) as entries:
        for entry in entries:
            identity, name = _identity(entry["id"]), class_name(str(entry["name"]))
            if entry["name"] is None or not name:
                raise ValueError("the name is empty")
            if names.setdefault(identity, name) != name:
                raise ValueError(f"the id {identity!r} stands for both {names[identity]!r} and {name!r}")
    return dict(sorted(names.items(), key=lambda item: (isinstance(item[0], str), item[0])))


def _ids_by_name(names: dict[int | str, str], used: set[int | str], file: Path) -> dict[str, int | str]:
    """A name may stand twice if only one of its ids is used: Roboflow adds such a parent category."""
    ids: dict[str, int | str] = {}
    for identity, name in names.items():
        if ids.get(name) in used and identity in used:
            raise InputError(
                f"{file}: the categories {ids[name]!r} and {identity!r} are both named {name!r}. Rename one."
            )
        if name not in ids or identity in used:
            ids[name] = identity
    return ids


def _images(document: dict[str, Any], file: Path, split: str | None, tree: Tree) -> dict[int | str, Record]:
    entries: dict[int | str, dict[str, Any]] = {}
    with _naming(document, "images", file) as listed:
        for entry in listed:
            identity, name = _identity(entry["id"]), entry["file_name"]
            if (other := entries.setdefault(identity, entry)["file_name"]) != name:
                raise ValueError(f"the id {identity!r} stands for both {other!r} and {name!r}")
    images = tree.locate([(str(entry["file_name"]), file) for entry in entries.values()], split)
    return {
        identity: Record(
            image,
            file,
            split,
            declared_size=declared_size(entry.get("width"), entry.get("height")),
            group=next((f"{key} {entry[key]}" for key in _GROUP_KEYS if entry.get(key) is not None), None),
        )
        for (identity, entry), image in zip(entries.items(), images, strict=True)
    }


def run_lengths(outline: dict[str, Any]) -> Any:
    """Either form, as hotcoco takes it."""
    (height, width), counts = outline["size"], outline["counts"]
    if isinstance(counts, str):
        return {"size": [height, width], "counts": counts.encode()}
    if sum(counts) != width * height:
        raise ValueError("its run lengths do not add up to the image's pixels")
    return hotcoco.mask.frPyObjects([outline], height, width)[0]


def _corners(entry: dict[str, Any]) -> tuple[float, float, float, float]:
    """From `bbox`, or else around the outline."""
    box, outline = entry.get("bbox"), entry.get("segmentation")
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
