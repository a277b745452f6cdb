"""Accounts for every file of a data set: it is used, or it is counted in a note with the reason."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from netwright.core.errors import InputError, NoLabelsError
from netwright.core.files import read_start
from netwright.core.folders import is_image
from netwright.core.speckle import RECORD
from netwright.data.archives import is_archive
from netwright.data.dataset import Note
from netwright.data.readers.labels import NO_LABELS
from netwright.data.readers.records import Annotations, Reason
from netwright.data.readers.tree import Tree, fold

_EXPECTED = {  # of files that may hold labels
    ".txt": "YOLO's rows (class, centre x, centre y, width, height) in labels/ or beside the images, or DOTA's",
    ".json": "from COCO, LabelMe, Label Studio, VIA or Create ML",
    ".jsonl": "Hugging Face's metadata, with file_name and a label or objects",
    ".xml": "from Pascal VOC or CVAT",
    **dict.fromkeys((".csv", ".tsv"), "a table that names images, with a label or a box on each row"),
    **dict.fromkeys((".yaml", ".yml"), "YOLO's description of a data set"),
    ".npz": "arrays such as x_train and y_train",
    **dict.fromkeys((".xls", ".xlsx", ".ods", ".parquet"), "saved as CSV"),
    **dict.fromkeys((".mat", ".npy", ".seg", ".pkl", ".h5", ".geojson"), "converted to PNG masks or to COCO"),
    **dict.fromkeys((".record", ".tfrecord"), "converted to COCO"),
}
_OTHER_PHOTOS = {".arw", ".cr2", ".cr3", ".dcm", ".dng", ".exr", ".jp2", ".jxl", ".nef", ".nii", ".orf", ".psd", ".raw"}
_PROSE = re.compile(r"readme|licen[cs]e|requirements|changelog", re.IGNORECASE)
_UNNAMED = Reason("unlabelled", "image(s) without labels")
_UNREAD = Reason("unread", "file(s) of a kind that can hold labels, which the reader has no use for")
_OTHER = Reason("other-file", "file(s) without images or labels")
_GEOMETRY = re.compile(r"[\"'<,](b(nd)?box|polygon|points|segmentation|x_?min|regions|coordinates)\b", re.IGNORECASE)
_IMAGE_NAME = re.compile(r"([^\s,;\"'/\\]+)\.(?:jpe?g|png|bmp|tiff?|webp)\b(.*)", re.IGNORECASE)
_EACH_NAMED, _SURVEYED = 3, 50  # files: a few get a note each; and so many are looked into


def unused_files(tree: Tree, annotations: Annotations) -> dict[Path, Reason]:
    """A named file is all of the data, so what lies beside it needs no account."""
    used = annotations.used | {file for record in annotations.records for file in (record.image, record.source)}
    used |= {Path(note.file) for note in annotations.notes} | {tree.root / RECORD}
    rest = [
        file for file in dict.fromkeys([*annotations.skipped, *tree.files * (not tree.named_file)]) if file not in used
    ]
    places = set(map(os.path.abspath, used if rest else ()))  # a YAML file may spell a path otherwise
    unused = {place: file for place, file in zip(map(os.path.abspath, rest), rest, strict=True) if place not in places}
    return {file: annotations.skipped.get(file) or _reason(file) for file in unused.values()}


def _reason(file: Path) -> Reason:
    suffix = file.suffix.lower()
    if is_image(file):
        return _UNNAMED
    if suffix in _OTHER_PHOTOS:
        return Reason("unreadable", f"photo(s) in the {suffix} format, which is not read")
    if is_archive(file):
        return Reason("archive", "packed file(s), read only when given as the data")
    return _UNREAD if suffix in _EXPECTED and not _PROSE.match(file.name) else _OTHER


def file_notes(root: Path, unused: Mapping[Path, Reason]) -> list[Note]:
    """Folder by folder, but for files that have nothing to do with the data."""
    groups: dict[tuple[Path, Reason], list[Path]] = defaultdict(list)
    for file, reason in unused.items():
        groups[root if reason == _OTHER else file.parent, reason].append(file)
    notes = []
    for (folder, reason), files in groups.items():
        if len(files) > _EACH_NAMED or reason == _OTHER:
            message = f"has {len(files)} {reason.what}, such as {files[0].name}; skipped"
            notes.append(Note(reason.kind, str(folder), message))
        else:
            what = reason.what.replace("(s)", "")
            notes += [
                Note(reason.kind, str(f), f"is {'an' if what[0] in 'iX' else 'a'} {what}; skipped") for f in files
            ]
    return notes


def refuse_unread_annotations(tree: Tree, unused: Mapping[Path, Reason], classes: Iterable[str]) -> None:
    """Before folders are taken for classes. Beside annotations, they are more likely sites, days or batches."""
    unread = [file for file, reason in unused.items() if reason == _UNREAD and not NO_LABELS.search(file.stem)]
    starts = tree.stems | {re.split("[_.-](?=[^_.-]*$)", stem)[0] for stem in tree.stems} if unread else set()
    paired = [file for file in unread if {fold(file.stem), fold(Path(file.stem).stem)} & starts]
    paired = paired if 10 * len(paired) >= len(tree.images) else []
    names = {fold(name) for name in classes}
    if found := paired or [file for file in unread[:_SURVEYED] if _annotates(file, tree, names)]:
        raise InputError(
            f"{tree.path} has what look like annotations, and they cannot be read. {_found(found)} "
            "If its folders are its classes, say so with --task classify."
        )


def _annotates(file: Path, tree: Tree, classes: set[str]) -> bool:
    """Whether it speaks of shapes, or gives images several numbers, or is a table that ignores their folders."""
    text = read_start(file, 16384).decode(errors="ignore")
    rows = [
        fold(line) for line in text.splitlines() if (name := _IMAGE_NAME.search(line)) and fold(name[1]) in tree.stems
    ]
    if rows and file.suffix.lower() in (".csv", ".tsv") and not text.startswith("image,label,score"):
        return not any(name in rows[0] for name in classes) or bool(_GEOMETRY.search(text))
    rests = (name[2] for row in rows if (name := _IMAGE_NAME.search(row)))
    return bool(_GEOMETRY.search(text)) or any(re.fullmatch(r"([\s,;]+-?[\d.]+){4,}\W*", rest) for rest in rests)


def without_labels(tree: Tree, expected: Sequence[str]) -> InputError:
    """Says what was found, and what was expected of it."""
    files = [tree.named_file] if tree.named_file else tree.files
    reasons = {file: _reason(file) for file in files}
    unread = [file for file in files if reasons[file] == _UNREAD]
    others = [
        f" {file} is a {reason.what}." for file, reason in reasons.items() if reason.kind in ("archive", "unreadable")
    ]
    images = sum(map(is_image, files))
    cause = "has no labels" if tree.named_file or images or unread or others else "is empty: it has no images or labels"
    found = f" It has {images} image(s)." * bool(images) + "".join(others[:1]).replace("(s)", "")
    kind = InputError if unread else NoLabelsError
    return kind(f"{tree.path} {cause}.{found} {_found(unread) or f'Expected {"; or ".join(expected)}.'}")


def _found(files: Sequence[Path]) -> str:
    """For the commonest kinds."""
    kinds = defaultdict(list)
    for file in files:
        kinds[file.suffix.lower()].append(file)
    sentences = []
    for suffix, own in sorted(kinds.items(), key=lambda item: -len(item[1]))[:2]:
        start = " ".join(read_start(own[0], 200).decode(errors="replace").strip().splitlines()[:1])[:50]
        shown = f", which begins {start!r}" * (suffix in (".txt", ".csv", ".tsv"))
        sentences.append(
            f"It has {len(own)} {suffix} file(s), such as {own[0]}{shown}; they should be {_EXPECTED[suffix]}."
        )
    return " ".join(sentences)
