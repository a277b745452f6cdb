"""Checks a reader's records against the images, repairs what is harmless, and stops at what is not."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from netwright.core.errors import InputError
from netwright.core.images import UnreadableImageError
from netwright.data.boxes import REPAIRS, repaired
from netwright.data.dataset import Note, Role, Sample
from netwright.data.probing import Probe, probe_all, probe_array
from netwright.data.readers.records import Annotations, Record
from netwright.data.similarity import look_alike
from netwright.data.skimming import Skim

LABEL_FRAMES = ("upright", "stored")
_COMPARED = 40  # images that may be copies
_NO_BOXES, _OBJECT = np.zeros((0, 4), np.float32), np.array([Role.OBJECT], np.int64)


@dataclass
class Cleaned:
    splits: dict[str | None, list[Sample]] = field(default_factory=lambda: defaultdict(list))
    notes: list[Note] = field(default_factory=list)
    extremes: list[tuple[float, float]] = field(default_factory=list)  # of deep images outside the test split
    origins: dict[Sample, tuple[Record, int]] = field(default_factory=dict)  # with the image's EXIF orientation
    rows: dict[Sample, NDArray[np.int64]] = field(default_factory=dict)  # each box's place in its record
    spare: list[Sample] = field(default_factory=list)  # labelled, and left out


def widespread(faulty: int, total: int) -> bool:
    return faulty > 0 and (faulty == total or (faulty > 2 and 4 * faulty > total))


def clean(
    annotations: Annotations,
    label_frame: str | None,
    skims: Mapping[str, Skim],
    *,
    doubtful: bool = True,
    shaped: bool = False,
) -> Cleaned:
    """Data that is not `doubtful` is a model's own kind, whose boxes may overflow as they did in its training."""
    result = Cleaned(notes=list(annotations.notes))
    records = _merge(annotations.records, result.notes)
    files = probe_all([record.image for record in records if record.array is None], skims)
    probes = [next(files) if record.array is None else probe_array(record.array) for record in records]
    _refuse_unreadable_splits(records, probes)
    labels = {name: i for i, name in enumerate(annotations.classes)}
    readable = [(record, found) for record, found in zip(records, probes, strict=True) if isinstance(found, Probe)]
    mended = repaired([each for each in readable if each[0].label is None], labels, label_frame, shaped=shaped)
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
        boxes, classes, roles, rows, repairs, outside = next(mended)
        for kind, count in zip(REPAIRS, repairs, strict=True):
            if count:
                note = Note(kind, str(record.source), f"{count} of the boxes of {record.image.name} {REPAIRS[kind]}")
                result.notes.append(note)
                dropped += [note] * (kind == "dropped")
                lost += count * (kind == "dropped")
        total, overflowing = total + len(record.boxes), overflowing + outside
        sample = Sample(
            record.image, found.size, found.digest, boxes, classes, roles, record.group, number=record.number
        )
        result.splits[record.split].append(sample)
        result.origins[sample], result.rows[sample] = (record, found.orientation), rows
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
