"""YOLO: one text file for each image, with names and splits in a YAML file or in the layout."""

import itertools
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from netwright.core.errors import InputError
from netwright.core.files import SETTINGS, read_start, read_text
from netwright.core.folders import is_image, list_files
from netwright.data.dataset import SPLITS, Note
from netwright.data.readers import dota
from netwright.data.readers.documents import naming, read_yaml
from netwright.data.readers.records import Annotations, Record, class_name, numbered_lines
from netwright.data.readers.tree import Tree, fold, split_named, two_images
from netwright.data.readers.yolo_rows import RowReader, declared_points

EXPECTED = "a YOLO data.yaml, or .txt labels in labels/ or beside the images"
_SURVEYED, _UNTESTED = 50, "test image(s) without labels"
type _Images = list[tuple[str | None, Path]]  # each with its split
_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")


def find(tree: Tree) -> list[Path]:
    """The YAML files that describe a data set or, without any, one label file as evidence."""
    described = last_resort(tree)
    if tree.named_file:
        return [file for file in described if b"masks_dir" not in read_start(file, SETTINGS)]
    texts = {fold(str(file)): file for file in tree.with_suffix(".txt")}
    labels = (texts[key] for image in (tree.images if texts else ()) for key in _label_keys(image) if key in texts)
    first = list(itertools.islice(labels, _SURVEYED))
    return [] if not first or any(map(dota.has_rows, first)) else described or first[:1]


def last_resort(tree: Tree) -> list[Path]:
    """YAML files that describe a data set. Without label files in sight, they may be left over from another task."""
    files = tree.with_suffix(".yaml", ".yml")
    described = [
        file
        for file in files
        if tree.named_file or file.stem == "data" or re.search(rb"(names|train)[\"']?\s*:", read_start(file, SETTINGS))
    ]
    described = [file for file in described if "split" not in file.stem.lower() or tree.named_file]
    return [file for file in described if file.parent == tree.root] or described


def read(tree: Tree, files: list[Path]) -> Annotations:
    if len(files) > 1:
        raise InputError(f"{files[0]} and {files[1]} both describe a YOLO data set. Give one of them as the data.")
    config = {} if files[0].suffix.lower() == ".txt" else _parse(files[0])
    result = Annotations([], {}, used=set(files))
    images = _listed_images(config, files[0], result.used)
    if not images or not (tree.named_file or "test" in dict(images)):  # Roboflow's file may leave out its test folder
        listed, splits = {image for _, image in images}, {each: tree.split_of(each) for each in tree.image_folders}
        found = ((splits[image.parent], image) for image in tree.images if image not in listed)
        images += [each for each in found if not listed or each[0] == "test"]
    labels = _label_files([image for _, image in images], result)
    if images and not labels:
        expected = _label_folders(images[0][1].parent)[0] / f"{images[0][1].stem}.txt"
        raise InputError(f"{tree.path}: no image has a label file. They were expected at paths like {expected}.")
    names = _names_by_folder(config, files[0], tree, {label.parent for label in labels.values()}, result.used)
    with naming(files[0]):
        points, result.mirrored = declared_points(config, checked=tree.wants_points)
    rows = RowReader(points)
    for split, image in _with_labels(tree, images, labels, result):
        label = labels.get(image)
        boxes = rows.read(label, names[label.parent]) if label else []
        result.records.append(Record(image, label or image, split, boxes, fractions=True))
    rows.refuse_undeclared_keypoints()
    numbered = dict.fromkeys(each for own in (*names.values(), rows.seen) for each in sorted(own.items()))
    result.classes = {name: number for number, name in numbered}
    if len(numbered) > len({number for number, _ in numbered}) or len(numbered) > len(result.classes):
        result.classes = {name: number for number, name in enumerate(result.classes)}  # the lists disagree
    return result


def _label_files(images: list[Path], result: Annotations) -> dict[Path, Path]:
    """Of each image that has one."""
    folders = {folder for parent in {image.parent for image in images} for folder in _label_folders(parent)}
    texts = {
        fold(str(file)): file
        for folder in sorted(folders)
        for file in folder.glob("*.[tT][xX][tT]")
        if not file.name.startswith(".")
    }
    owners: dict[Path, Path] = {}
    for image in images:
        label = next((texts[key] for key in _label_keys(image) if key in texts), None)
        if label and owners.setdefault(label, image) != image:
            raise two_images(label, owners[label], image)
    spare = (f for f in texts.values() if f not in owners and f.name.lower() not in _NAME_FILES)
    orphans = [file for file in spare if not file.name.startswith("README")]
    result.skip(orphans, "no-image", "label file(s) without an image in any split")
    return {image: label for label, image in owners.items()}


def _with_labels(tree: Tree, images: _Images, labels: dict[Path, Path], result: Annotations) -> _Images:
    """An image without a label file is background. But a test split may have no labels at all, and where a whole folder
    has none, they may lie in the wrong place."""
    bare = defaultdict(list)
    tested = any(split == "test" and image in labels for split, image in images)
    kept = [(split, image) for split, image in images if split != "test" or tested]
    result.skip((image for split, image in images if split == "test" and not tested), "unlabelled", _UNTESTED)
    for _, image in kept:
        if image not in labels:
            bare[image.parent].append(image)
    labelled = {image.parent for image in labels}
    if unlabelled := {fold(image.stem): image for folder in bare.keys() - labelled for image in bare[folder]}:
        owned = {key for image in tree.images for key in _label_keys(image)}
        texts = [file for file in tree.files if file.suffix.lower() == ".txt" and fold(str(file)) not in owned]
        if astray := [file for file in texts if fold(file.stem) in unlabelled]:
            folder = unlabelled[fold(astray[0].stem)].parent
            raise InputError(
                f"{folder}: none of its {len(bare[folder])} images has a label file, and {len(astray)} label file(s) "
                f"with their names, such as {astray[0]}, would go unused. Move them to {_label_folders(folder)[0]}."
            )
    for folder, own in bare.items():
        message = f"has {len(own)} image(s) without a label file, such as {own[0].name}; they count as background"
        result.notes.append(Note("background", str(folder), message))
    return kept


def _parse(file: Path) -> dict[str, Any]:
    config = read_yaml(file)
    if not isinstance(config, dict):
        raise InputError(f"{file} should be a mapping with the keys names, train and val.")
    return {key: value for key, value in config.items() if value not in ("", "null", "~")}


def _names_by_folder(
    config: dict[str, Any], file: Path, tree: Tree, folders: set[Path], used: set[Path]
) -> dict[Path, dict[int, str]]:
    """For each folder of labels: the YAML file's names, or else those of the nearest list. Each batch of labelling may
    have had its own."""
    if "names" in config:
        return dict.fromkeys(sorted(folders), _names(config["names"], config, file))
    lists = [each for name in _NAME_FILES for each in tree.files if each.name.lower() == name]
    lists += [each for each in tree.with_suffix(".names") if each not in lists]
    known, found = tree.known, dict[Path | None, dict[int, str]]()
    nearest = {
        folder: max(lists, key=lambda each: len(each.parts) * folder.is_relative_to(each.parent), default=None)
        for folder in sorted(folders)
    }
    for listing in dict.fromkeys(nearest.values()):
        stated: Any = []
        if listing:
            used.add(listing)
            stated = [line for line in read_text(listing).splitlines() if line.strip()]
            stated = (stated and class_name(stated[0]) not in known.classes and numbered_lines(stated)) or stated
        elif all(isinstance(each, int) for each in known.class_ids):  # one split's folder has no names
            stated = dict(zip(known.class_ids, known.classes, strict=False))
        found[listing] = _names(stated, config, listing or file)
    return {folder: found[listing] for folder, listing in nearest.items()}


def _names(stated: Any, config: dict[str, Any], file: Path) -> dict[int, str]:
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


def _listed_images(config: dict[str, Any], file: Path, used: set[Path]) -> _Images:
    bases = [file.parent / str(config.get("path", ".")).replace("\\", "/"), file.parent]
    images: _Images = []
    for key, value in config.items():
        if not key.isalpha() or not (split := split_named(key)):
            continue
        for entry in map(str, value if isinstance(value, list) else [value]):
            path = _resolve(entry, bases)
            if path.is_dir():
                images += [(split, image) for image in list_files(path) if is_image(image)]
            elif path.is_file():
                used.add(path)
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
