"""Recognises a data set's format and reads it."""

from dataclasses import replace
from pathlib import Path
from typing import Protocol

from netwright.core.depth import covering_range
from netwright.core.errors import InputError, choose, is_exhaustion, require_positive
from netwright.core.garbage import uncollected
from netwright.core.speckle import RECORD, Simulation
from netwright.core.task_spec import TASKS
from netwright.data.classes import class_notes, unify_spellings
from netwright.data.cleaning import LABEL_FRAMES, clean
from netwright.data.dataset import Dataset, Note, Sample
from netwright.data.holding_out import hold_out_images
from netwright.data.identities import are_disjoint, hold_out_identities, identity_notes, read_pairs
from netwright.data.known import NOTHING_KNOWN, Known, respelt
from netwright.data.masks.attaching import MaskOptions, attach_files, attach_outlines
from netwright.data.readers import coco, folders, labels, masks, npz, pairs, sku, voc, yolo
from netwright.data.readers.records import Annotations, require_within_limits
from netwright.data.readers.tree import Tree
from netwright.data.splitting import overlap_notes, resolve_names, set_aside_unassigned, settle


class Reader(Protocol):
    EXPECTED: str

    def find(self, tree: Tree) -> list[Path]:
        """The files that show the data set to be in this format; none if it is not."""

    def read(self, tree: Tree, files: list[Path]) -> Annotations: ...


# Of these, the first that fits is used, if no other reader does.
_IMAGE_LEVEL: dict[str, Reader] = {"csv": labels, "folders": folders, "npz": npz}
READERS: dict[str, Reader] = {"coco": coco, "voc": voc, "yolo": yolo, "sku110k": sku, "masks": masks, **_IMAGE_LEVEL}


@uncollected()
def read_dataset(
    path: Path,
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
    if the splits have different classes or there is a list of pairs, and classification otherwise."""
    require_positive("--class-depth", class_depth)
    label_frame = label_frame or known.conventions.label_frame
    class_depth = class_depth or known.conventions.class_depth
    if label_frame is not None:
        choose("--label-frame", label_frame, LABEL_FRAMES)
    spec = TASKS[choose("--task", task, TASKS)] if task else None
    formats, may_pair = (spec.formats, spec.open_set) if spec else (tuple(READERS), True)
    formats = formats if format is None else (choose("--format", format, formats),)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    try:
        listing = path.is_file() and pairs.is_list(path) and may_pair
        tree = Tree(path.parent if listing else path, class_depth, label_column, known)
        name, annotations = _annotations(tree, {each: READERS[each] for each in formats}, task)
    except OSError as error:
        if is_exhaustion(error):
            raise
        raise InputError(f"{error.filename or path}: {error.strerror}.") from None
    if not annotations.records:
        raise InputError(f"{path} is empty: its {name} annotations list no images.")
    if label_column and name != "csv":
        raise InputError(f"--label-column is for CSV files of path and label, but {path} was read as {name} data.")
    require_within_limits(annotations)
    resolve_names(annotations.records)
    unify_spellings(annotations, known.classes, path)
    cleaned = clean(annotations, label_frame)
    lists = {"test": path} if listing else pairs.find(tree) if name in ("csv", "folders") and may_pair else {}
    if spec is None:
        identities = name in _IMAGE_LEVEL and bool(lists or are_disjoint(cleaned.splits))
        spec = next(each for each in TASKS.values() if name in each.formats and each.open_set == identities)
        if identities and not lists:
            message = "has other classes in a held-out split than in training, so they are taken for identities"
            cleaned.notes.append(Note("task", str(path), f"{message}; --task chooses otherwise"))
    named, void = annotations.classes, tuple[int | str, ...]()
    if name == "masks":
        coding = attach_files(cleaned, tree, mask_options or MaskOptions(), label_frame)
        named, void = coding.classes, coding.void
        if len(set(names := respelt(named, known.classes))) == len(named):
            named = dict(zip(names, named.values(), strict=True))
    elif mask_options and (mask_options.class_names or mask_options.void):
        raise InputError(f"--class-names and --void are for mask files, but {path} was read as {name} data.")
    elif spec.labels == "masks":
        named = attach_outlines(cleaned, named, label_frame).classes
    if spec.labels == "masks" and len(named) < 2:
        raise InputError(f"{path}: its masks have {len(named)} class(es), and a segmenter needs two. See --void.")
    if not any(sample.objects for samples in cleaned.splits.values() for sample in samples):
        raise InputError(
            f"{path} has no labelled objects in its {name} annotations, such as {annotations.records[0].source}."
        )
    classes, notes = tuple(named), cleaned.notes
    unassigned, listed = set_aside_unassigned(cleaned.splits, notes), read_pairs(cleaned.splits, lists, notes)
    pixel_range = covering_range(cleaned.extremes) if cleaned.extremes else None
    own = {"train", "val", "test"}

    def hold_out(samples: list[Sample]) -> tuple[list[Sample], list[Sample]]:
        own.remove("val")
        if spec.open_set:
            return hold_out_identities(samples, classes)
        return hold_out_images(samples, group_by, pixel_range, path, notes)

    geometry = Simulation.read(tree.root / RECORD).geometry if (tree.root / RECORD).is_file() else None
    splits = settle(cleaned.splits, path, hold_out, notes)
    if spec.open_set or spec.has_classes:
        notes += (identity_notes if spec.open_set else class_notes)(path, classes, splits)
    if not geometry:  # one wall makes all its frames alike
        notes += overlap_notes(path, {split: splits[split] for split in splits if split in own}, pixel_range)
    if pixel_range:
        message = "has images deeper than 8 bits; {:g} to {:g} becomes 0 to 255".format(*pixel_range)
        notes.append(Note("pixel-range", str(path), message))
    dataset = Dataset(path, name, classes, tuple(named.values()), splits, notes, pixel_range, spec.name, void, listed)
    return replace(dataset, geometry=geometry, own_validation="val" in own, unassigned=unassigned)


def _annotations(tree: Tree, readers: dict[str, Reader], task: str | None) -> tuple[str, Annotations]:
    found = {
        name: files for name, reader in readers.items() if name not in _IMAGE_LEVEL and (files := reader.find(tree))
    }
    for name in sorted(_IMAGE_LEVEL, key=lambda each: each != tree.known.conventions.format):
        if not found and name in readers and (files := readers[name].find(tree)):
            found = {name: files}
    spare = found.pop("masks") if "masks" in found and len(found) > 1 and task is None else []
    if (usual := tree.known.conventions.format) in found:
        found = {str(usual): found[str(usual)]}
    if len(found) > 1:
        evidence = " and ".join(f"{name} ({files[0]})" for name, files in found.items())
        raise InputError(f"{tree.path} holds labels in several formats: {evidence}. Choose one with --format.")
    if not found:
        cause = "has no labels" if tree.named_file or tree.images else "is empty: it has no images and no labels"
        raise InputError(
            f"{tree.path} {cause}. Expected {'; or '.join(reader.EXPECTED for reader in readers.values())}."
        )
    ((name, files),) = found.items()
    annotations = readers[name].read(tree, files)
    if spare or (task is None and any(box.outline for record in annotations.records for box in record.boxes)):
        message = f"has {'masks' if spare else 'outlines'} beside its boxes; --task segment uses them"
        annotations.notes.append(Note("task", str(tree.path), message))
    return name, annotations
