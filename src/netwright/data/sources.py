"""One of the folders, files or archives that make up a data set, read as far as its labelled images."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from netwright.core.errors import InputError, is_exhaustion
from netwright.core.skeleton import Skeleton
from netwright.core.task_spec import TASKS, TaskSpec
from netwright.data import accounting
from netwright.data.archives import is_archive, unpacked
from netwright.data.classes import unify_spellings
from netwright.data.cleaning import Cleaned, clean
from netwright.data.dataset import Note
from netwright.data.identities import are_disjoint
from netwright.data.known import Known, respelt
from netwright.data.masks.attaching import MaskOptions, attach_files, attach_outlines
from netwright.data.plausibility import require_same_filing
from netwright.data.readers import pairs
from netwright.data.readers.choosing import FOLDERS, MASKS, Reader, choose_reader, found_formats
from netwright.data.readers.records import Annotations, require_within_limits
from netwright.data.readers.split_lists import listed_splits
from netwright.data.readers.tree import Tree
from netwright.data.shapes import attach_shapes
from netwright.data.skimming import skimming
from netwright.data.splitting import resolve_names

_WITH_COLUMNS = ("csv", "csv-boxes", "sku110k", "via", "huggingface")


@dataclass(frozen=True)
class SourceOptions:
    readers: Mapping[str, Reader]
    format: str | None
    spec: TaskSpec | None
    label_frame: str | None
    masks: MaskOptions
    class_depth: int | None
    label_column: str | None
    known: Known


@dataclass(frozen=True)
class Source:
    root: Path  # the folder in which its files lie
    format: str
    spec: TaskSpec
    classes: dict[str, int | str]  # each name's id in the files
    void: tuple[int | str, ...]
    cleaned: Cleaned
    lists: dict[str, Path]  # of pairs, by split
    skeleton: Skeleton | None


def read_source(path: Path, options: SourceOptions) -> Source:
    """Notes and errors name the files of an archive as if it were a folder."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    place = path
    try:
        place = unpacked(path) if is_archive(path) and path.is_file() else path
        return _read(place, options)
    except OSError as error:
        if is_exhaustion(error):
            raise
        raise InputError(f"{error.filename or path}: {error.strerror}.") from None
    except InputError as error:
        error.args = (str(error).replace(str(place), str(path)),)
        raise


def _read(path: Path, options: SourceOptions) -> Source:
    spec, known = options.spec, options.known
    may_pair = spec is None or spec.open_set
    listing = path.is_file() and pairs.is_list(path) and may_pair
    tree = Tree(
        path.parent if listing else path, options.class_depth, options.label_column, options.masks.folder, known
    )
    tree.wants_points = bool(spec and spec.has_points)
    with skimming([] if tree.named_file else tree.images) as skimmed:
        (name, annotations), skims = _annotations(tree, options), skimmed()
    lists = {"test": path} if listing else pairs.find(tree) if name in ("csv", FOLDERS) and may_pair else {}
    annotations.used.update(lists.values())
    if name == FOLDERS and not (spec or options.format or known.classes):
        accounting.refuse_unread_annotations(tree, accounting.unused_files(tree, annotations), annotations.classes)
    resolve_names(annotations.records)
    labelling = spec and spec.load("labelling")
    skeleton = labelling.prepare(annotations, known.skeleton) if labelling else None
    unify_spellings(annotations, known.classes, path)
    cleaned = clean(annotations, options.label_frame, skims, doubtful=not known.classes, shaped=bool(labelling))
    if not known.classes and not (spec and spec.open_set):
        require_same_filing(path, tuple(annotations.classes), cleaned.splits)
    spec = spec or _task(path, name, annotations.whole, cleaned, has_pairs=bool(lists))
    classes, void = annotations.classes, tuple[int | str, ...]()
    if name == MASKS:
        coding = attach_files(cleaned, tree, options.masks, options.label_frame, annotations.used)
        classes, void = coding.classes, coding.void
        if len(set(names := respelt(classes, known.classes))) == len(classes):
            classes = dict(zip(names, classes.values(), strict=True))
    elif options.masks != MaskOptions():
        raise InputError(f"--class-names, --void and --mask-folder are for mask files, but {path} has {name} data.")
    elif spec.labels == "masks":
        classes = attach_outlines(cleaned, classes, options.label_frame).classes
    elif labelling:
        attach_shapes(cleaned, spec, skeleton, options.label_frame, path)
    if spec.labels == "masks" and len(classes) < 2:
        raise InputError(f"{path}: its masks have {len(classes)} class(es), and a segmenter needs two. See --void.")
    if not any(sample.objects for samples in cleaned.splits.values() for sample in samples):
        ignored = any(record.boxes for record in annotations.records) * " All are crowds, difficult or to be ignored."
        ignored += " It has points, which --task keypoints reads." * any(each.points for each in annotations.records)
        source = annotations.records[0].source
        raise InputError(f"{path} has no labelled objects in its {name} annotations, such as {source}.{ignored}")
    cleaned.notes += accounting.file_notes(path, accounting.unused_files(tree, annotations))
    cleaned.origins.clear()
    cleaned.rows.clear()
    return Source(tree.root, name, spec, classes, void, cleaned, lists, skeleton)


def _task(path: Path, format: str, whole: bool, cleaned: Cleaned, *, has_pairs: bool) -> TaskSpec:
    identities = whole and (has_pairs or are_disjoint(cleaned.splits))
    fitting = [each for each in TASKS.values() if format in each.formats and (each.labels == "image") == whole]
    spec = next((each for each in fitting if each.open_set == identities), fitting[0])
    if spec.open_set and not has_pairs:
        message = "has other classes in a held-out split than in training, so they are taken for identities"
        cleaned.notes.append(Note("task", str(path), f"{message}; --task chooses otherwise"))
    return spec


def _annotations(tree: Tree, options: SourceOptions) -> tuple[str, Annotations]:
    spec, path = options.spec, tree.path
    names = (options.format,) if options.format else spec.formats if spec else options.readers
    readers = {name: options.readers[name] for name in names}
    if not (chosen := choose_reader(tree, readers, spec)):
        if (spec or options.format) and (others := found_formats(tree, options.readers)):
            wanted = f"in the format {options.format}" if options.format else spec and f"for {spec.noun}"
            raise InputError(f"{path} has no labels {wanted}. It holds {others[0]} data; see --task and --format.")
        raise accounting.without_labels(tree, [reader.EXPECTED for reader in readers.values()])
    name, annotations = chosen
    if not annotations.records:
        raise InputError(f"{path} is empty: its {name} annotations list no images.")
    if options.label_column and name not in _WITH_COLUMNS:
        raise InputError(f"--label-column is for CSV files and the like, but {path} was read as {name} data.")
    require_within_limits(annotations)
    records = annotations.records
    if name != MASKS and not any(record.split or record.array is not None for record in records):
        listed = listed_splits(tree, [record.image for record in records], annotations.used)
        for record in records:
            record.split = listed.get(record.image)
    return name, annotations
