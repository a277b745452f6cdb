"""Joins the files that each annotate many images, and tells whether two of them say the same."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from netwright.core.errors import InputError
from netwright.core.images import Size
from netwright.data.dataset import Note, Role
from netwright.data.readers.records import Annotations, Record, image_classes, numbered_classes
from netwright.data.readers.tree import Tree

_ORDER = ("train", "val", "dev", "eval", "test", None)
_TOLERANCE = 2  # pixels, by which formats' conventions and rounding differ


def read_listings(tree: Tree, files: Sequence[Path], read: Callable[[Path], Annotations]) -> Annotations:
    """`read` gives one file's records, with each image's name as the file has it. A file may repeat another's images
    if it labels them alike, as one for the whole set does beside those for the splits."""
    parts = {file: _located(tree, file, read(file)) for file in files}
    result, taken = Annotations([], {}), dict[Path, Record]()
    for file in sorted(parts, key=lambda each: (_ORDER.index(tree.split_of_listing(each)), -len(parts[each].records))):
        part, fresh = parts[file], []
        for record in part.records:
            twin = taken.get(record.image)
            if not twin or (record.split and twin.split and record.split != twin.split):
                fresh.append(record)
            elif not alike(record, twin):
                raise InputError(
                    f"{twin.source} and {file} both hold annotations of {record.image.name}, and they differ. "
                    "Remove one of the files, or give the other as the data."
                )
        if part.records and not fresh:
            result.skip([file], "repeated", "file(s) with labels that another file has too")
            continue
        taken |= {record.image: record for record in fresh}
        result.records += fresh
        result.classes |= {name: number for name, number in part.classes.items() if name not in result.classes}
        result.notes += part.notes
        result.used.add(file)
    result.classes = result.classes or (image_classes if result.whole else numbered_classes)(result.records)
    return result


def _located(tree: Tree, file: Path, part: Annotations) -> Annotations:
    """A record's split is its own, or its file's, or its image's folder's if the file's images lie in several."""
    by_split: dict[str | None, list[Record]] = defaultdict(list)
    stated = tree.split_of_listing(file)
    for record in part.records:
        by_split[record.split or stated].append(record)
    for split, records in by_split.items():
        found = tree.locate([(str(record.image), file) for record in records], split)
        folders = {} if split or part.whole else {each.parent: tree.split_of(each.parent) for each in found}
        divided = len(set(folders.values()) - {None}) > 1
        for record, image in zip(records, found, strict=True):
            record.image, record.split = image, folders[image.parent] if divided else split
    return part


def alike(a: Record, b: Record, size: Size = (1, 1)) -> bool:
    """Whether two records give an image of this size the same label, or boxes in the same places."""
    first, second = _corners(a, size), _corners(b, size)
    tolerance = 1e-3 if a.fractions and b.fractions and size == (1, 1) else _TOLERANCE
    return a.label == b.label and len(first) == len(second) and np.allclose(first, second, 0, tolerance, equal_nan=True)


def _corners(record: Record, size: Size) -> NDArray[np.float64]:
    """Each coordinate is sorted by itself, which rounding cannot upset. Not all formats keep crowds."""
    boxes = np.reshape([box[:4] for box in record.boxes if box.role != Role.CROWD], (-1, 4))
    return np.sort(boxes * (size * 2 if record.fractions else 1), 0)


def drawn(records: list[Record], unused: Counter[str], file: Path) -> Annotations:
    """What a labelling tool saved: boxes if any image has one, or else each image's one label. `unused` counts the
    kinds of shapes that have no area."""
    labelled = [record for record in records if record.label is not None]
    result = Annotations(records, {})
    if labelled and not any(record.boxes for record in records):
        result.records = labelled
    else:
        unused = unused + Counter({"label of the whole image": len(labelled)})
        for record in labelled:
            record.label = None
    if unused:
        kinds = ", ".join(f"{kind} ({count})" for kind, count in unused.items())
        result.notes.append(Note("shape", str(file), f"holds labels that are neither boxes nor outlines: {kinds}"))
    return result


def only_label(names: Sequence[str]) -> str | None:
    """Of a whole image. With several, it has none that a classifier could learn."""
    return names[0] if len(set(names)) == 1 else None
