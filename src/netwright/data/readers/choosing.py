"""Chooses the reader for a data set."""

import itertools
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from netwright.core.errors import InputError
from netwright.core.task_spec import TaskSpec
from netwright.data.dataset import Note
from netwright.data.probing import Probe, probe
from netwright.data.readers import coco
from netwright.data.readers.listings import alike
from netwright.data.readers.records import Annotations
from netwright.data.readers.tree import Tree, fold

MASKS, FOLDERS = "masks", "folders"
_PLAIN = ("csv", FOLDERS, "npz")  # of these, the first that fits is used, if no other reader does
_STATED_BOXES = ("coco", "yolo")  # other formats' outlines were drawn to make masks from
_COMPARED, _AGREEING = 50, 0.8  # images, and the share of them that two formats of the same labels agree on


class Reader(Protocol):
    """It may also have a `last_resort`, which is like `find`, and is asked only if no reader finds anything."""

    @property
    def EXPECTED(self) -> str: ...

    def find(self, tree: Tree) -> list[Path]:
        """The files that show the data set to be in this format; none if it is not."""

    def read(self, tree: Tree, files: list[Path]) -> Annotations: ...


def choose_reader(tree: Tree, readers: Mapping[str, Reader], spec: TaskSpec | None) -> tuple[str, Annotations] | None:
    usual = tree.known.conventions.format
    plain = sorted((name for name in _PLAIN if name in readers), key=lambda name: name != usual)
    found = {name: files for name in readers if name not in plain and (files := readers[name].find(tree))}
    found = {usual: found[usual]} if usual in found else found
    masks, read = found.pop(MASKS, None), dict[str, Annotations]()
    for name, files in found.items() if not (masks and spec) else ():
        try:
            read[name] = readers[name].read(tree, files)
        except InputError as error:
            others = " or ".join(each for each in (*found, *[MASKS] * bool(masks)) if each != name)
            advice = f" The data is in another format too, which --format {others} would read." * bool(others)
            raise InputError(f"{error}{advice}") from None
    if spec:
        read = {name: each for name, each in read.items() if not each.records or each.whole == (spec.labels == "image")}
        holds = _pointed if spec.has_points else _outlined
        read = {
            name: each for name, each in read.items() if (spec.labels == "masks" or spec.shapes) and holds(each)
        } or read
    if masks and not any(_has_boxes(name, each) for name, each in read.items()):
        return MASKS, readers[MASKS].read(tree, masks)
    if read:
        name = _among_equals(tree, read)
        if spec is None and (message := _richer(tree, read[name], masks=bool(masks))):
            read[name].notes.append(Note("task", str(tree.path), message))
        return name, read[name]
    resorts = ((name, getattr(reader, "last_resort", None)) for name, reader in readers.items())
    for name, find in (*((name, readers[name].find) for name in plain), *resorts):
        if find and (files := find(tree)):
            return name, readers[name].read(tree, files)
    return None


def found_formats(tree: Tree, readers: Mapping[str, Reader]) -> list[str]:
    formats = []
    for name, reader in readers.items():
        with suppress(InputError):
            formats += [name] * bool(reader.find(tree))
    return formats


def _outlined(annotations: Annotations) -> bool:
    return any(box.outline for record in annotations.records for box in record.boxes)


def _pointed(annotations: Annotations) -> bool:
    return any(each.points or any(box.points for box in each.boxes) for each in annotations.records)


def _richer(tree: Tree, annotations: Annotations, *, masks: bool) -> str:
    """What a plain detector would leave unused."""
    outlines = [box.outline for record in annotations.records for box in record.boxes if box.outline]
    parts = (part for each in outlines for part in (each if isinstance(each, list) else [None]))
    turned = all(isinstance(each, list) and len(each) == 8 for each in parts)
    found = {
        ("masks", "segment"): masks,
        ("outlines of four corners", "oriented, --task instances or --task segment"): outlines and turned,
        ("outlines", "instances or --task segment"): outlines and not turned,
        ("keypoints", "keypoints"): _pointed(annotations) or coco.keypoint_files(tree),
    }
    advice = [f"has {what} beside its boxes; --task {task} uses them" for (what, task), there in found.items() if there]
    return ", and ".join(advice)


def _has_boxes(name: str, annotations: Annotations) -> bool:
    return name in _STATED_BOXES or any(not box.outline for record in annotations.records for box in record.boxes)


def _among_equals(tree: Tree, read: Mapping[str, Annotations]) -> str:
    """The format that has the most images, or nearly so, and then splits, and then names for its classes."""
    counts = {name: len({fold(record.image.stem) for record in each.records}) for name, each in read.items()}

    def merit(name: str) -> tuple[bool, ...]:
        splits, classes = {record.split for record in read[name].records}, read[name].classes
        return counts[name] >= 0.9 * max(counts.values()), len(splits) > 1, not all(map(str.isdecimal, classes))

    best = max(read, key=merit)
    for name, other in read.items():
        if name == best or not other.records:
            continue
        if not _same(read[best], other):
            evidence = " and ".join(f"{each} ({read[each].records[0].source})" for each in (best, name))
            raise InputError(
                f"{tree.path} holds labels in several formats that differ: {evidence}. Choose one with --format."
            )
        sources = {record.source for record in other.records if record.source != record.image}
        read[best].skip(sources | other.used, "repeated", f"file(s) of the same labels in the {name} format")
        message = (
            f"has the same labels in the formats {best} and {name}; {best} is read, and --format chooses otherwise"
        )
        read[best].notes.append(Note("format", str(tree.path), message))
    return best


def _same(a: Annotations, b: Annotations) -> bool:
    """Images are matched by path or, where each format has its own copies, by name."""
    index = {key: each for each in a.records for key in (each.image, fold(each.image.stem))}
    pairs = [(twin, each) for each in b.records if (twin := index.get(each.image) or index.get(fold(each.image.stem)))]
    if 2 * len(pairs) < min(len(a.records), len(b.records)):
        return False
    labelled = [pair for pair in pairs if any(each.boxes or each.label for each in pair)]
    some = list(itertools.islice(labelled, 0, None, len(labelled) // _COMPARED + 1))
    probes = (probe(first.image) for first, _ in some)
    agreeing = [alike(*pair, found.size) for pair, found in zip(some, probes, strict=True) if isinstance(found, Probe)]
    return sum(agreeing) >= _AGREEING * len(agreeing)
