"""Recognises a data set's format and reads it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from netwright.core.depth import covering_range
from netwright.core.errors import InputError, choose, require_positive
from netwright.core.garbage import uncollected
from netwright.core.speckle import RECORD, Simulation
from netwright.core.task_spec import TASKS
from netwright.data.archives import is_archive
from netwright.data.classes import class_notes
from netwright.data.cleaning import LABEL_FRAMES
from netwright.data.dataset import Dataset, Note, Sample
from netwright.data.holding_out import hold_out_images
from netwright.data.identities import hold_out_identities, identity_notes, read_pairs
from netwright.data.known import NOTHING_KNOWN, Known
from netwright.data.masks.attaching import MaskOptions
from netwright.data.merging import merged
from netwright.data.readers import (
    coco,
    createml,
    cvat,
    dota,
    folders,
    huggingface,
    label_studio,
    labelme,
    labels,
    masks,
    npz,
    via,
    voc,
    yolo,
)
from netwright.data.readers.box_tables import BoxTables
from netwright.data.readers.choosing import Reader
from netwright.data.sources import Source, SourceOptions, read_source
from netwright.data.splitting import overlap_notes, overlaps, set_aside_unassigned, settle

READERS: dict[str, Reader] = {  # of two that hold the same labels equally well, the first is used
    "coco": coco,
    "voc": voc,
    "yolo": yolo,
    "labelme": labelme,
    "cvat": cvat,
    "label-studio": label_studio,
    "via": via,
    "createml": createml,
    "dota": dota,
    "huggingface": huggingface,
    "sku110k": BoxTables("SKU-110K CSV files", sku=True),
    "csv-boxes": BoxTables("a CSV file of boxes", sku=False),
    "masks": masks,
    "csv": labels,
    "folders": folders,
    "npz": npz,
}


@uncollected()
def read_dataset(
    data: Path | Sequence[Path],
    *,
    format: str | None = None,
    task: str | None = None,
    label_frame: str | None = None,
    group_by: str | None = None,
    mask_options: MaskOptions | None = None,
    class_depth: int | None = None,
    label_column: str | None = None,
    known: Known = NOTHING_KNOWN,
) -> Dataset:
    """Without `task`, boxes mean detection, and masks alone mean segmentation. Labels of whole images mean embedding
    if the splits have different classes or there is a list of pairs, and classification otherwise. Of several paths,
    the first decides."""
    require_positive("--class-depth", class_depth)
    label_frame = label_frame or known.conventions.label_frame
    if label_frame is not None:
        choose("--label-frame", label_frame, LABEL_FRAMES)
    spec = TASKS[choose("--task", task, TASKS)] if task else None
    if format is not None:
        choose("--format", format, spec.formats if spec else READERS)
    class_depth, mask_options = class_depth or known.conventions.class_depth, mask_options or MaskOptions()
    options = SourceOptions(READERS, format, spec, label_frame, mask_options, class_depth, label_column, known)
    paths, sources = [data] if isinstance(data, Path) else data, dict[Path, Source]()
    if not paths or len({path.resolve() for path in paths}) < len(paths):
        raise InputError("Give at least one folder or file as the data, and none twice.")
    for path in paths:
        source = sources[path] = read_source(path, options)
        source.cleaned.spare += set_aside_unassigned(source.cleaned.splits, source.cleaned.notes)
        options = replace(options, spec=source.spec, known=options.known._replace(skeleton=source.skeleton))
    dataset = _settled(paths[0], *merged(sources), group_by)
    archives = {source.root: path for path, source in sources.items() if is_archive(path)}
    homes = [path.parent if path.is_file() and not is_archive(path) else each.root for path, each in sources.items()]
    dataset = replace(dataset, homes=tuple(homes), archives=archives)
    notes = [Note(each.kind, *map(dataset.as_given, (each.file, each.message))) for each in dataset.notes]
    return replace(dataset, notes=notes)


def _settled(path: Path, source: Source, unvalidated: set[Sample], group_by: str | None) -> Dataset:
    spec, cleaned, classes, notes = source.spec, source.cleaned, tuple(source.classes), source.cleaned.notes
    listed = read_pairs(cleaned.splits, source.lists, notes)
    pixel_range = covering_range(cleaned.extremes) if cleaned.extremes else None
    own = {"train", "val", "test"}

    def hold_out(samples: list[Sample]) -> tuple[list[Sample], list[Sample]]:
        own.remove("val")
        if spec.open_set:
            return hold_out_identities(samples, classes)
        return hold_out_images(samples, group_by, pixel_range, path, notes)

    geometry = Simulation.read(source.root / RECORD).geometry if (source.root / RECORD).is_file() else None
    splits = settle(cleaned.splits, path, hold_out, notes, set() if listed else unvalidated)
    if spec.open_set or spec.has_classes:
        notes += (identity_notes if spec.open_set else class_notes)(path, classes, splits)
    # One wall makes all its frames alike.
    shared = {} if geometry else overlaps({split: splits[split] for split in splits if split in own}, pixel_range)
    notes += overlap_notes(path, shared)
    if pixel_range:
        message = "has images deeper than 8 bits; {:g} to {:g} becomes 0 to 255".format(*pixel_range)
        notes.append(Note("pixel-range", str(path), message))
    ids = tuple(source.classes.values())
    dataset = Dataset(path, source.format, classes, ids, splits, notes, pixel_range, spec.name, source.void, listed)
    dataset = replace(dataset, skeleton=source.skeleton)
    return replace(dataset, geometry=geometry, own_validation="val" in own, unassigned=cleaned.spare, overlaps=shared)
