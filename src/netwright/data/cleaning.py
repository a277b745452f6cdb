"""Checks a reader's records against the images, repairs what is harmless, and stops at what is not."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netwright.core.errors import InputError
from netwright.core.images import Size, UnreadableImageError
from netwright.data.dataset import Note, Role, Sample
from netwright.data.probing import Probe, probe_all, probe_array
from netwright.data.readers.records import Annotations, Record
from netwright.data.similarity import look_alike

LABEL_FRAMES = ("upright", "stored")
_COMPARED = 40  # images that may be copies
_INSIDE = 0.9  # a box with less of its area in the image overflows
_NO_BOXES, _OBJECT = np.zeros((0, 4), np.float32), np.array([Role.OBJECT], np.int64)


@dataclass
class Cleaned:
    splits: dict[str | None, list[Sample]] = field(default_factory=lambda: defaultdict(list))
    notes: list[Note] = field(default_factory=list)
    extremes: list[tuple[float, float]] = field(default_factory=list)  # of deep images outside the test split
    origins: dict[Sample, tuple[Record, int]] = field(default_factory=dict)  # with the image's EXIF orientation
    spare: list[Sample] = field(default_factory=list)  # labelled, and left out


def widespread(faulty: int, total: int) -> bool:
    return faulty > 0 and (faulty == total or (faulty > 2 and 4 * faulty > total))


def clean(annotations: Annotations, label_frame: str | None, *, doubtful: bool = True) -> Cleaned:
    """Data that is not `doubtful` is a model's own kind, whose boxes may overflow as they did in its training."""
    result = Cleaned(notes=list(annotations.notes))
    records = _merge(annotations.records, result.notes)
    files = probe_all([record.image for record in records if record.array is None])
    probes = [next(files) if record.array is None else probe_array(record.array) for record in records]
    _refuse_unreadable_splits(records, probes)
    labels = {name: i for i, name in enumerate(annotations.classes)}
    dropped: list[Note] = []
    total = lost = overflowing = 0
    for record, found in zip(records, probes, strict=True):
        if isinstance(found, UnreadableImageError):
            result.notes.append(
                Note("unreadable", str(record.image), f"{found.cause}; skipped, with its labels in {record.source}")
            )
            continue
        if found.truncated:
            result.notes.append(Note("truncated", str(record.image), "is a truncated JPEG; what it holds is used"))
        if found.extremes and record.split != "test":
            result.extremes.append(found.extremes)
        if record.label is not None:
            label = np.array([labels[record.label]])
            fields = record.image, found.size, found.digest, _NO_BOXES, label, _OBJECT, record.group
            result.splits[record.split].append(Sample(*fields, array=record.array))
            continue
        table = np.array([(*box[:4], labels[box.label], box.role) for box in record.boxes], np.float64).reshape(-1, 6)
        table[:, :4] = _upright_pixels(table[:, :4], record, found, label_frame)
        overflowing += _overflowing(table[:, :4], found.size)
        table, repairs = _repair(table, found.size)
        for kind, count in repairs.items():
            if count:
                note = Note(kind, str(record.source), f"{count} of the boxes of {record.image.name} {_REPAIRS[kind]}")
                result.notes.append(note)
                dropped += [note] * (kind == "dropped")
        total, lost = total + len(record.boxes), lost + repairs["dropped"]
        boxes, (classes, roles) = table[:, :4].astype(np.float32), table[:, 4:].T.astype(np.int64)
        sample = Sample(record.image, found.size, found.digest, boxes, classes, roles, record.group)
        result.splits[record.split].append(sample)
        result.origins[sample] = record, found.orientation
    if widespread(lost, total):
        raise InputError(
            f"{dropped[0].file}: {lost} of the data set's {total} boxes are empty, not finite or outside their image. "
            "The coordinates probably follow another convention than this format's."
        )
    if doubtful and overflowing > max(2, total / 2):
        raise InputError(
            f"{records[0].source}: {overflowing} of the data set's {total} boxes reach far outside their image. They "
            "may give far corners where this format has a width and height, or the images may have been shrunk."
        )
    if total and all(
        sample.boxes.max(initial=0) <= 2 < min(sample.size) for s in result.splits.values() for sample in s
    ):
        raise InputError(
            f"{records[0].source}: every box lies in its image's first two pixels. Give pixels, not fractions."
        )
    _leave_out_copies(result)
    return result


def _overflowing(boxes: NDArray[np.float64], size: Size) -> int:
    if not len(boxes) or (boxes.min() >= 0 and (boxes <= size * 2).all()):
        return 0
    with np.errstate(invalid="ignore", over="ignore"):
        whole, inside = ((each[:, 2:] - each[:, :2]).prod(1) for each in (boxes, boxes.clip(0, size * 2)))
    return int((np.abs(inside) < _INSIDE * np.abs(whole)).sum())


def _leave_out_copies(result: Cleaned) -> None:
    """A split may hold a second folder of the same photos, saved again, with the same names and boxes."""
    for samples in result.splits.values():
        firsts, copies = dict[object, Sample](), dict[Sample, Sample]()
        for sample in (each for each in samples if len(each.boxes)):
            twin = firsts.setdefault(
                (sample.path.stem, sample.size, sample.boxes.tobytes(), sample.labels.tobytes()), sample
            )
            if twin is not sample:
                copies[sample] = twin
        some = list(copies.items())[:: len(copies) // _COMPARED + 1]
        if copies and sum(look_alike(*pair) for pair in some) >= 0.75 * len(some):
            copy, twin = next(iter(copies.items()))
            message = f"and {len(copies) - 1} more repeat an image and its boxes, as in {twin.path.parent}; skipped"
            result.notes.append(Note("duplicate-image", str(copy.path), message))
            result.spare += copies
            samples[:] = [sample for sample in samples if sample not in copies]


def _merge(records: list[Record], notes: list[Note]) -> list[Record]:
    """One record for each image and split, in an order that does not depend on the files' own."""
    merged: dict[tuple[str, Path], Record] = {}
    for record in records:
        key = (record.split or "", record.image)
        if key in merged and merged[key].label != record.label:
            raise InputError(
                f"{record.source} labels {record.image.name} both {merged[key].label!r} and {record.label!r}. "
                "An image can have one label."
            )
        if key in merged:
            notes.append(
                Note("merged", str(record.source), f"lists {record.image.name} twice; the entries were merged")
            )
            record = replace(merged[key], boxes=merged[key].boxes + record.boxes)
        merged[key] = record
    return sorted(merged.values(), key=lambda record: (record.split or "", str(record.image)))


def _refuse_unreadable_splits(records: list[Record], probes: list[Probe | UnreadableImageError]) -> None:
    for split, total in Counter(record.split for record in records).items():
        failed = [(r, p) for r, p in zip(records, probes, strict=True) if r.split == split and not isinstance(p, Probe)]
        if widespread(len(failed), total):
            record, error = failed[0]
            raise InputError(
                f"{record.source}: {len(failed)} of the {total} {split or 'listed'} images are missing or unreadable. "
                f"The first is {error}"
            )


def _upright_pixels(
    boxes: NDArray[np.float64], record: Record, found: Probe, label_frame: str | None
) -> NDArray[np.float64]:
    upright = found.size
    stored = upright[::-1] if found.orientation > 4 else upright
    declared = record.declared_size
    if declared and declared != upright:
        sizes = f"{record.source} gives {record.image.name} the size {declared[0]:g}x{declared[1]:g}"
        if declared != stored:
            raise InputError(f"{sizes}, but it is {upright[0]}x{upright[1]}. Was the image resized after labelling?")
        if label_frame is None:
            raise InputError(
                f"{sizes}, which fits it only before its EXIF rotation, so the boxes may be in either frame. "
                "Choose with --label-frame stored or --label-frame upright."
            )
    if record.fractions:
        boxes = boxes * ((stored if label_frame == "stored" else upright) * 2)
    if label_frame == "stored":
        if found.orientation in (2, 3, 7, 8):
            boxes[:, [0, 2]] = stored[0] - boxes[:, [2, 0]]
        if found.orientation in (3, 4, 6, 7):
            boxes[:, [1, 3]] = stored[1] - boxes[:, [3, 1]]
        if found.orientation > 4:
            boxes = boxes[:, [1, 0, 3, 2]]
    return boxes


_REPAIRS = {
    "reordered": "had swapped corners; reordered",
    "clipped": "reached outside the image; clipped",
    "dropped": "had no area, lay outside the image or were not finite; dropped",
    "duplicate-box": "repeated another exactly; merged",
}


def _repair(table: NDArray[np.float64], size: Size) -> tuple[NDArray[np.float64], dict[str, Any]]:
    """`table` has the columns x1, y1, x2, y2, label and role. The result is sorted."""
    first, second = table[:, :2], table[:, 2:4]
    ordered = np.concatenate([np.minimum(first, second), np.maximum(first, second)], 1)
    inside = np.minimum(np.maximum(ordered, 0), size * 2).round(3)
    valid = np.isfinite(ordered).all(1) & (inside[:, 2:] > inside[:, :2]).all(1)
    kept = np.concatenate([inside, table[:, 4:]], 1)[valid]
    kept = kept[np.lexsort(kept.T[::-1])]
    if (repeated := (kept[1:] == kept[:-1]).all(1)).any():
        kept = kept[np.append(True, ~repeated)]
    return kept, {
        "reordered": np.count_nonzero((first > second).any(1) & valid),
        "clipped": np.count_nonzero((np.abs(inside - ordered) > 0.01).any(1) & valid),  # less is rounding in the file
        "dropped": len(table) - np.count_nonzero(valid),
        "duplicate-box": np.count_nonzero(valid) - len(kept),
    }
