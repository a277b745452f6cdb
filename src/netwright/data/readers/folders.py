"""One folder of images for each class, with or without folders for splits above or below."""

import os
import re
from pathlib import Path

from netwright.core.files import read_text
from netwright.core.speckle import PREVIEW
from netwright.data.dataset import Note
from netwright.data.readers.records import Annotations, Record, class_name, image_classes
from netwright.data.readers.tree import Tree, fold, split_named

EXPECTED = "a folder of images for each class"
_IMAGES = {"images", "imgs", "jpegimages"}
_NOT_CLASSES = {*_IMAGES, "labels", "masks", "annotations"}
_BATCH = re.compile(
    r"(batch|part|day|date|session|shift|cam(era)?|video|clip|run|lot|set|images?)[\W_]*\d*|\d{4}\W?\d\d\W?\d\d.*"
)
_Places = dict[Path, tuple[str | None, tuple[str, ...]]]  # each folder's split, and its names without the split's


def find(tree: Tree) -> list[Path]:
    if tree.named_file:
        return []
    places = _places(tree)
    tops = {names[0].lower() for _, names in places.values() if names}
    return list(places)[:1] if len(tops) > 1 and not tops & _NOT_CLASSES else []


def read(tree: Tree, files: list[Path]) -> Annotations:
    places, records, notes = _places(tree), list[Record](), []
    depth = tree.class_depth
    if depth is None and (nested := next((names for _, names in places.values() if len(names) > 1), None)):
        depth = 1 if _are_batches(places) else None
        message = f"has nested folders; {'/'.join(nested)} counts as the class {'/'.join(nested[:depth])!r}"
        notes.append(Note("nested", str(tree.root), f"{message}. --class-depth chooses otherwise"))
    result = Annotations(records, {}, notes, used={tree.root / PREVIEW})
    for image in tree.images:
        split, names = places.get(image.parent, (None, ()))
        if names:
            records.append(Record(image, image.parent, split, label="/".join(map(class_name, names[:depth]))))
        elif image not in result.used:
            result.skip([image], "unlabelled", "image(s) outside the folders of any split's classes")
    _label_from_lists(tree, result)
    result.classes = image_classes(records)
    return result


def _label_from_lists(tree: Tree, result: Annotations) -> None:
    """A held-out split may be one folder, with a text file whose rows begin with an image's name and its class."""
    loose = {(tree.split_of(image.parent), fold(image.name)): image for image in result.skipped}
    classes = {record.label for record in result.records}
    for file in tree.with_suffix(".txt") if loose else ():
        if split := tree.split_of_listing(file):
            for name, label in re.findall(r"^(\S+)[ \t,]+([^\s,]+)", read_text(file), re.MULTILINE):
                if label in classes and (image := loose.get((split, Path(fold(name)).name))):
                    result.records.append(Record(image, file, split, label=label))
                    result.skipped.pop(image, None)


def _places(tree: Tree) -> _Places:
    """A level of folders holds splits if two are named for different ones, or if its only name is one. So a class may
    be called "train" or "test tube"."""
    parts = {folder: folder.relative_to(tree.root).parts for folder in dict.fromkeys(i.parent for i in tree.images)}
    places: _Places = {folder: (None, names) for folder, names in parts.items() if names}
    for level in range(max(map(len, parts.values()), default=0)):
        present = {names[level] for names in parts.values() if len(names) > level}
        splits = {name: split for name in present if (split := split_named(name))}
        if 2 * len(splits) >= len(present) and (len(set(splits.values())) > 1 or len(splits) == len(present) == 1):
            places = {}
            for folder, names in parts.items():
                if len(names) > level and names[level] in splits:
                    repeated = len(names) > level + 2 and names[level + 1] == names[level]  # as unpacking leaves it
                    inner = names[level + 1 + repeated :]
                    inner = inner[:-1] if inner and inner[-1].lower() in _IMAGES else inner
                    places[folder] = splits[names[level]], names[:level] + inner
            break
    shared = len(os.path.commonprefix([names for _, names in places.values() if names]))  # noqa: RUF071
    return {folder: (split, names[shared:]) for folder, (split, names) in places.items()}


def _are_batches(places: _Places) -> bool:
    """Whether the inner folders merely divide their class, rather than being classes of a group, as the letters of
    an alphabet are."""
    paths = [(split, names) for split, names in places.values() if names]
    outer = {names[0] for _, names in paths if len(names) > 1}
    trained, held = ({names for split, names in paths if (split in ("train", None)) == side} for side in (True, False))
    return (
        any(len(names) == 1 and names[0] in outer for _, names in paths)
        or all(_BATCH.fullmatch(names[1].lower()) for _, names in paths if len(names) > 1)
        or (bool(held) and not held & trained and {names[0] for names in held} == {names[0] for names in trained})
    )
