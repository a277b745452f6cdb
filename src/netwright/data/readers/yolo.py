"""YOLO: one text file for each image, with names and splits in a YAML file or in the layout."""

import re
from pathlib import Path
from typing import Any

from netwright.core.errors import InputError
from netwright.core.files import SETTINGS, read_start, read_text
from netwright.core.folders import is_image, list_files
from netwright.data.dataset import SPLITS, Note
from netwright.data.readers.documents import read_yaml
from netwright.data.readers.records import Annotations, Record, class_name, numbered_lines
from netwright.data.readers.tree import Tree, fold, split_named, two_images
from netwright.data.readers.yolo_rows import RowReader

EXPECTED = "a YOLO data.yaml, or .txt labels in labels/ or beside the images"
_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")


def find(tree: Tree) -> list[Path]:
    """The YAML files that describe a data set or, without any, one label file as evidence."""
    files = tree.with_suffix(".yaml", ".yml")
    if tree.named_file:
        return files
    described = [
        file
        for file in files
        if file.stem == "data" or re.search(rb"(names|train)[\"']?\s*:", read_start(file, SETTINGS))
    ]
    if described:
        return [file for file in described if file.parent == tree.root] or described
    texts = {fold(str(file)): file for file in tree.with_suffix(".txt")}
    return next(([texts[key]] for image in tree.images if texts for key in _label_keys(image) if key in texts), [])


def read(tree: Tree, files: list[Path]) -> Annotations:
    if len(files) > 1:
        raise InputError(f"{files[0]} and {files[1]} both describe a YOLO data set. Give one of them as the data.")
    config = {} if files[0].suffix.lower() == ".txt" else _parse(files[0])
    images = _listed_images(config, files[0]) or [(tree.split_of(image.parent), image) for image in tree.images]
    folders = {folder for parent in {image.parent for _, image in images} for folder in _label_folders(parent)}
    texts = {
        fold(str(file)): file
        for folder in sorted(folders)
        for file in folder.glob("*.[tT][xX][tT]")
        if not file.name.startswith(".")
    }
    names = _names(config, files[0], tree)
    rows = RowReader(names, config.get("kpt_shape"))
    records: list[Record] = []
    owners: dict[Path, Path] = {}
    for split, image in images:
        label = next((texts[key] for key in _label_keys(image) if key in texts), None)
        if label and owners.setdefault(label, image) != image:
            raise two_images(label, owners[label], image)
        records.append(Record(image, label or image, split, rows.read(label) if label else [], fractions=True))
    if images and not owners:
        expected = _label_folders(images[0][1].parent)[0] / f"{images[0][1].stem}.txt"
        raise InputError(f"{tree.path}: no image has a label file. They were expected at paths like {expected}.")
    rows.refuse_undeclared_keypoints()
    notes = [
        Note("no-image", str(file), "is a label file without an image in any split; skipped")
        for file in texts.values()
        if file not in owners and file.name.lower() not in _NAME_FILES and not file.name.startswith("README")
    ]
    return Annotations(records, {name: i for i, name in sorted((names or rows.seen).items())}, notes)


def _parse(file: Path) -> dict[str, Any]:
    config = read_yaml(file)
    if not isinstance(config, dict):
        raise InputError(f"{file} should be a mapping with the keys names, train and val.")
    return {key: value for key, value in config.items() if value not in ("", "null", "~")}


def _names(config: dict[str, Any], file: Path, tree: Tree) -> dict[int, str]:
    stated = config.get("names")
    if stated is None:
        listing = next((f for name in _NAME_FILES for f in tree.files if f.name.lower() == name), None)
        stated = [line for line in read_text(listing).splitlines() if line.strip()] if listing else []
        file, known = listing or file, tree.known
        if (
            not listing and known.class_ids and all(isinstance(each, int) for each in known.class_ids)
        ):  # one split's folder has no names
            stated = dict(zip(known.class_ids, known.classes, strict=False))
        elif stated and class_name(stated[0]) not in known.classes:
            stated = numbered_lines(stated) or stated
    try:
        items = enumerate(stated) if isinstance(stated, list) else stated.items()
        names = {int(key): class_name(name) for key, name in items}
    except AttributeError, TypeError, ValueError:
        raise InputError(f"{file}: names should be a list, or a mapping from class numbers to names.") from None
    if not all(names.values()):
        raise InputError(f"{file}: a class has an empty name. Give it one.")
    if len(set(names.values())) < len(names):
        raise InputError(f"{file}: two classes have the same name. Rename one.")
    count = str(config.get("nc", ""))
    if count.isdecimal() and names and int(count) != len(names):
        raise InputError(f"{file}: nc is {count}, but there are {len(names)} names. Correct one of them.")
    return names


def _listed_images(config: dict[str, Any], file: Path) -> list[tuple[str | None, Path]]:
    bases = [file.parent / str(config.get("path", ".")).replace("\\", "/"), file.parent]
    images: list[tuple[str | None, Path]] = []
    for key, value in config.items():
        if not key.isalpha() or not (split := split_named(key)):
            continue
        for entry in map(str, value if isinstance(value, list) else [value]):
            path = _resolve(entry, bases)
            if path.is_dir():
                images += [(split, image) for image in list_files(path) if is_image(image)]
            elif path.is_file():
                lines = filter(None, map(str.strip, read_text(path).splitlines()))
                images += [(split, _resolve(line, [path.parent, *bases])) for line in lines]
            elif split in ("train", "val"):  # Roboflow names a test folder whether or not there is one
                raise InputError(f"{file}: {key} is {entry!r}, but {path} does not exist.")
    return images


def _resolve(entry: str, bases: list[Path]) -> Path:
    """Paths are often stale ("../train/images", another machine's folders), so leading parts may be dropped."""
    path = Path(entry.replace("\\", "/"))
    keep = next(
        (len(path.parts) - i for i in reversed(range(len(path.parts))) if split_named(path.parts[i]) in SPLITS), 1
    )
    tails = [Path(*path.parts[i:]) for i in range(max(1, len(path.parts) - keep + 1))]
    return next((base / tail for tail in tails for base in bases if (base / tail).exists()), bases[0] / path)


def _label_folders(folder: Path) -> list[Path]:
    """Where the labels of the images in `folder` may lie, the usual place first."""
    parts = folder.parts
    last = next((i for i in reversed(range(len(parts))) if parts[i].lower() in ("images", "jpegimages")), None)
    if last is None:
        return [folder / "labels", folder]
    return [Path(*parts[:last], "Labels" if parts[last] == "Images" else "labels", *parts[last + 1 :]), folder]


def _label_keys(image: Path) -> list[str]:
    return [fold(str(folder / f"{image.stem}.txt")) for folder in _label_folders(image.parent)]
