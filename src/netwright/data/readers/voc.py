"""Pascal VOC: one XML file for each image, with splits in `ImageSets` or in folder names."""

import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from xml.etree.ElementTree import Element

from netwright.core.errors import InputError
from netwright.core.files import read_text
from netwright.core.folders import is_image
from netwright.data.dataset import Note, Role
from netwright.data.readers import shapes
from netwright.data.readers.documents import naming, read_xml, xml_root
from netwright.data.readers.records import Annotations, Box, Record, class_name, declared_size, numbered_classes
from netwright.data.readers.tree import Tree, fold, split_named

EXPECTED = "Pascal VOC XML files"
_SURVEYED = 20  # files


def find(tree: Tree) -> list[Path]:
    """A damaged file that is named after an image counts too, so that it is reported."""
    files = tree.with_suffix(".xml")
    paired = [file for file in files if fold(file.stem) in tree.stems]
    roots = {xml_root(file) for file in (paired or files)[:_SURVEYED]}
    return files if "annotation" in roots or (paired and None in roots) else []


def read(tree: Tree, files: list[Path]) -> Annotations:
    result = Annotations([], {})
    for split, sources in _splits(tree, files, result).items():
        images = tree.locate([(source.stem, source) for source in sources], split)
        for source, image in zip(sources, images, strict=True):
            if record := _record(source, image, split):
                result.records.append(record)
    _to_pixel_edges(result.records, result.notes)
    result.classes = numbered_classes(result.records)
    return result


def _splits(tree: Tree, files: list[Path], result: Annotations) -> dict[str | None, list[Path]]:
    by_stem = defaultdict(list)
    for file in files:
        by_stem[fold(file.stem)].append(file)
    splits: dict[str | None, list[Path]] = defaultdict(list)
    trainval: list[Path] = []
    for listing in _image_sets(tree):
        result.used.add(listing)
        # Several years may lie side by side, each with its own lists.
        home = next(folder.parent for folder in listing.parents if folder.name.lower() == "imagesets")
        members = trainval if listing.stem.lower() == "trainval" else splits[split_named(listing.stem)]
        for line in filter(None, map(str.strip, read_text(listing).splitlines())):
            name = Path(fold(line))
            if matches := by_stem.get(name.name) or (is_image(name) and by_stem.get(name.stem)):
                members += [file for file in matches if file.is_relative_to(home)] or matches
            else:
                result.notes.append(Note("unlabelled", str(listing), f"lists {line}, which has no XML file; skipped"))
    taken = {*splits["train"], *splits["val"], *splits["dev"]}
    splits["train"] += [file for file in trainval if file not in taken]
    listed, has_training_list = {file for sources in splits.values() for file in sources}, bool(splits["train"])
    for file in (file for file in files if file not in listed):
        if has_training_list:
            result.skip([file], "unlisted", "XML file(s) in none of the ImageSets lists")
        else:
            splits[tree.split_of(file.parent)].append(file)
    return {split: list(dict.fromkeys(sources)) for split, sources in splits.items() if sources}


def _image_sets(tree: Tree) -> list[Path]:
    """The split lists, without those for single classes, segmentation and the like."""
    return [
        file
        for file in tree.files
        if file.suffix.lower() == ".txt"
        and file.stem.isalpha()
        and split_named(file.stem)
        and fold(str(file.parent)).endswith(("imagesets", "imagesets/main"))
    ]


def _record(source: Path, image: Path, split: str | None) -> Record | None:
    root = read_xml(source)
    if root.tag != "annotation":
        return None
    size = declared_size(root.findtext("size/width"), root.findtext("size/height"))
    record = Record(image, source, split, declared_size=size)
    for number, element in enumerate(root.findall("object"), 1):
        name = class_name(element.findtext("name") or "")
        if not name:
            raise InputError(f"{source}, object {number}: it has no <name>.")
        difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
        role, corners = Role.DIFFICULT if difficult else Role.OBJECT, []
        with naming(f"{source}, object {number}"):
            outlined = _outlined(element, name)
        if outlined and element.find("bndbox") is None:
            record.boxes.append(outlined._replace(role=role))
            continue
        for tag in ("xmin", "ymin", "xmax", "ymax"):
            text = element.findtext(f"bndbox/{tag}")
            try:
                corners.append(float(text or ""))
            except ValueError:
                raise InputError(f"{source}, object {number}: <{tag}> should hold a number, not {text!r}.") from None
        x1, y1, x2, y2 = corners
        record.boxes.append(Box(x1, y1, x2, y2, name, role, outlined and outlined.outline))
    return record


def _outlined(element: Element, name: str) -> Box | None:
    """From roLabelImg's turned box, or from Roboflow's polygon."""
    if (turned := element.find("robndbox")) is not None:
        x, y, width, height, angle = (float(turned.findtext(tag, "")) for tag in ("cx", "cy", "w", "h", "angle"))
        return shapes.rectangle(
            (x - width / 2, y - height / 2, x + width / 2, y + height / 2), name, math.degrees(angle)
        )
    values = [float(each.text) for each in element.findall("polygon/*") if each.tag[1:].isdecimal() and each.text]
    return shapes.polygon(zip(values[::2], values[1::2], strict=False), name) if len(values) > 1 else None


def _to_pixel_edges(records: list[Record], notes: list[Note]) -> None:
    """VOC names a box's first and last pixel, counting from one. We want its edges, counting from zero."""
    before, after = 1, 0

    def count(test: Callable[[Box, tuple[float, float]], bool]) -> list[Record]:
        return [r for r in records if any(b[:2] != b[2:4] and test(b, r.declared_size or (-9, -9)) for b in r.boxes)]

    # Boxes that touch a border show the convention. A few against it are slips, and are clipped.
    zeros, ones = count(lambda box, _: 0 in box[:4]), count(lambda box, _: 1 in box[:4])
    if len(zeros) >= max(3, len(records) / 100) and len(zeros) > len(ones):
        # Counting from zero, no pixel has the number `width`: a set that uses it already names edges.
        edges = count(lambda box, size: box.x2 == size[0] or box.y2 == size[1])
        last = count(lambda box, size: box.x2 == size[0] - 1 or box.y2 == size[1] - 1)
        before, after = 0, 0 if len(edges) > max(len(last), len(zeros) / 3) else 1
        message = f"and {len(zeros) - 1} more have a corner at 0, so the whole set is read as zero-based"
        notes.append(Note("zero-based", str(zeros[0].source), message))

    def widen(a: float, b: float) -> tuple[float, float]:
        return (a - before, b + after) if a <= b else (a + after, b - before)

    for record in records:
        for i, box in enumerate(record.boxes):
            if (box.x1, box.y1) != (box.x2, box.y2):  # a single point is a stray click, and keeps its zero area
                (x1, x2), (y1, y2) = widen(box.x1, box.x2), widen(box.y1, box.y2)
                record.boxes[i] = box._replace(x1=x1, y1=y1, x2=x2, y2=y2)
