"""Gives each cleaned sample its mask, once the masks have been checked against the images and each other."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from netwright.core.errors import InputError
from netwright.core.images import VOID, Size, UnreadableImageError
from netwright.data.cleaning import Cleaned, widespread
from netwright.data.dataset import Mask, Note, Sample
from netwright.data.masks.coding import Coding, are_grey_levels, decide, has_stray_values, is_smoothed, refuse_rims
from netwright.data.masks.files import MaskFile, Survey, spelt, survey
from netwright.data.masks.outlines import Outlines
from netwright.data.masks.tables import Table, found_table, given_table, table_of
from netwright.data.readers.tree import Tree


@dataclass(frozen=True)
class MaskOptions:
    class_names: str | None = None
    void: str | None = None
    folder: str | None = None


def attach_files(
    cleaned: Cleaned, tree: Tree, options: MaskOptions, label_frame: str | None, used: set[Path]
) -> Coding:
    """The file that names the classes is added to `used`."""
    surveys, known = _survey_all(cleaned), tree.known
    holders, own = _holders(surveys), table_of(known)
    first, void = next(iter(surveys)), options.void
    fits = not options.class_names and holders.keys() <= {row.number for row in own.rows}
    if fits and known.conventions.own_class_names:
        table: Table | None = own
    else:
        table = given_table(options.class_names) if options.class_names else found_table(tree, first, set(holders))
        if fits and (
            not table or (table.rows[0][1:] == (None, None) and set(known.classes) <= {row.name for row in table.rows})
        ):
            table = own
    used.update(table.files if table else ())
    if void is None and table is not own and known.conventions.void is not None:
        void = str(known.conventions.void)
    binary = void is None and (not table or len(table.rows) <= 2)
    if smoothed := is_smoothed(surveys) or (has_stray_values(surveys) if binary else None):
        cleaned.notes.append(Note("mask-values", str(smoothed), "is not crisp, so all masks were thresholded at 128"))
        for path, each in surveys.items():
            surveys[path] = replace(each, palette={}, counts={255 * int(v > 127): 1 for v in each.counts})
        holders = _holders(surveys)
        table = table or (own if holders.keys() <= {row.number for row in own.rows} else None)
    by_colour = _palettes_are_colours(surveys, table)
    if by_colour:
        holders = _holders(
            {
                path: replace(each, counts=dict.fromkeys(each.palette.values(), 1) or each.counts)
                for path, each in surveys.items()
            }
        )
    if not table and void is None:
        _refuse_two_conventions(surveys, holders)
        if not known.classes:
            refuse_rims(surveys)
        if are_grey_levels(set(holders)) and (not known.classes or "255" in known.classes):
            void = "none"
    coding = decide(holders, table, void, tree.path, cleaned.notes)

    def mask(sample: Sample) -> tuple[Mask, set[int]]:
        record, orientation = cleaned.origins[sample]
        if record.source == record.image:
            return Outlines(sample.size, 1, [], background), {background}
        found, labels = surveys[record.source], coding.labels
        if by_colour and found.palette:
            labels = {index: coding.labels[colour] for index, colour in found.palette.items()}
        turn = _turn(sample, record.source, found.size, orientation, label_frame)
        size = None if (found.size[::-1] if turn > 4 else found.size) == sample.size else sample.size
        scaled.extend([record.source] * bool(size))
        return MaskFile(record.source, turn, labels, bool(smoothed), size), {labels[value] for value in found.counts}

    background, scaled = coding.labels[min(holders)], list[Path]()
    _attach(cleaned, mask)
    if scaled:
        message = f"and {len(scaled) - 1} more mask(s) have another scale than their images; resized"
        cleaned.notes.append(Note("mask-size", str(scaled[0]), message))
    return coding


def attach_outlines(cleaned: Cleaned, classes: Mapping[str, int | str], label_frame: str | None) -> Coding:
    records = [record for record, _ in cleaned.origins.values()]
    if not any(box.outline for record in records for box in record.boxes):
        raise InputError(f"{records[0].source} has boxes but no outlines, so it cannot train or score a segmenter.")
    first = next((name for name in classes if name.strip("_").lower() == "background"), "background")
    classes = {first: classes.get(first, 0 if 0 not in classes.values() else -1), **classes}
    if len(classes) > VOID:
        raise InputError(
            f"{records[0].source} has {len(classes)} classes with the background, and the limit is {VOID}."
        )
    labels = {name: label for label, name in enumerate(classes)}

    def mask(sample: Sample) -> tuple[Mask, set[int]]:
        record, orientation = cleaned.origins[sample]
        turn = orientation if label_frame == "stored" else 1
        outlines = Outlines.of(record, sample.size[::-1] if turn > 4 else sample.size, turn, labels)
        return outlines, {0, *(label for _, label in outlines.shapes)}

    _attach(cleaned, mask)
    return Coding(dict(classes), {})


def _survey_all(cleaned: Cleaned) -> dict[Path, Survey]:
    """Samples whose masks cannot be read are left out."""
    paths = list(
        dict.fromkeys(record.source for record, _ in cleaned.origins.values() if record.source != record.image)
    )
    with ThreadPoolExecutor(4) as pool:
        futures = {path: pool.submit(survey, path) for path in paths}
    errors = {path: error for path in paths if isinstance(error := futures[path].exception(), UnreadableImageError)}
    if widespread(len(errors), len(paths)):
        raise next(iter(errors.values()))
    cleaned.notes += [
        Note("unreadable", str(path), f"{e.cause}; skipped, with its image") for path, e in errors.items()
    ]
    for samples in cleaned.splits.values():
        samples[:] = [each for each in samples if cleaned.origins[each][0].source not in errors]
    return {path: futures[path].result() for path in paths if path not in errors}


def _attach(cleaned: Cleaned, mask: Callable[[Sample], tuple[Mask, set[int]]]) -> None:
    for split, samples in list(cleaned.splits.items()):
        for i, sample in enumerate(samples):
            source, present = mask(sample)
            labels = np.array(sorted(present - {VOID}), np.int64)
            samples[i] = replace(sample, boxes=sample.boxes[:0], labels=labels, roles=0 * labels, mask=source)
        if split == "test" and len(cleaned.splits) > 1 and not any(sample.objects for sample in samples):
            message = "and all other test images have wholly unlabelled masks; skipped"
            cleaned.notes.append(Note("unlabelled", str(cleaned.splits.pop(split)[0].path), message))


def _holders(surveys: Mapping[Path, Survey]) -> dict[int, Path]:
    return {value: path for path, each in reversed(list(surveys.items())) for value in each.counts}


def _palettes_are_colours(surveys: Mapping[Path, Survey], table: Table | None) -> bool:
    """Indices are the classes, unless a table names the palettes' colours. Optimisers give each file its own palette,
    and then indices mean nothing."""
    uses = {(colour, index): path for path, each in surveys.items() for index, colour in each.palette.items()}
    colours = {colour for colour, _ in uses}
    if table and colours and colours <= {row.colour for row in table.rows}:
        return True
    first: dict[int, tuple[int, Path]] = {}
    for (colour, index), path in uses.items():
        other, holder = first.setdefault(colour, (index, path))
        if other != index and surveys[holder].palette.get(index) not in (None, colour):
            raise InputError(
                f"{holder} and {path} give the colour {spelt(colour)} different palette indices, so the classes are "
                "unclear. Name the colours with --class-names, or save the masks as RGB."
            )
    return False


def _refuse_two_conventions(surveys: Mapping[Path, Survey], holders: Mapping[int, Path]) -> None:
    if holders.keys() == {0, 1, 255} and not any({1, 255} <= each.counts.keys() for each in surveys.values()):
        raise InputError(
            f"{holders[1]} marks regions with 1 and {holders[255]} with 255, and no mask has both. If they are one "
            "class, save them alike. If 255 means unlabelled, say so with --void 255."
        )


def _turn(sample: Sample, path: Path, size: Size, orientation: int, label_frame: str | None) -> int:
    """The EXIF orientation that makes the mask fit its upright image."""
    turn = orientation if label_frame == "stored" else 1
    (width, height), scale = size[::-1] if turn > 4 else size, max(sample.size) / max(size)
    if max(abs(width * scale - sample.size[0]), abs(height * scale - sample.size[1])) <= max(1, scale) * (scale != 1):
        return turn
    sizes = f"{path} is {size[0]}x{size[1]}, but its image {sample.path} is {sample.size[0]}x{sample.size[1]}"
    if orientation > 4 and size[::-1] == sample.size:
        raise InputError(f"{sizes} after its EXIF rotation. If masks were drawn before it, give --label-frame stored.")
    raise InputError(f"{sizes}. A mask must have its image's shape.")
