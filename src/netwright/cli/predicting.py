"""`netwright predict`: from paths on the command line to lines and tables."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from netwright.cli import tables
from netwright.cli.inputs import Batch, report_skipped
from netwright.cli.output import printable
from netwright.cli.pictures import Pictures
from netwright.core.errors import InputError
from netwright.core.files import require_new, write_text
from netwright.core.folders import unused
from netwright.runtime import video
from netwright.runtime.gallery import Gallery
from netwright.runtime.model import Model


class Wanted(NamedTuple):
    as_json: bool
    out: Path | None
    heat_map: bool
    csv: Path | None
    coco: Path | None
    image_ids: Path | None


def identify(
    model: Model, folder: Path, inputs: Sequence[str], threshold: float | None, rate: float | None, as_json: bool
) -> None:
    batch, gallery = Batch(inputs), Gallery(model, folder, threshold=threshold, false_match_rate=rate)
    for error in gallery.skipped:
        report_skipped(error)
    for seen in batch.results(model, None):
        found = gallery.match(seen.found)
        words = (
            f"{found.identity} ({'' if found.known else f'nearest {found.nearest}, '}similarity {found.similarity:.3f})"
        )
        print(json.dumps(seen.fields | vars(found)) if as_json else printable(f"{seen.name}: {words}"))
    batch.raise_faults()


def predict(model: Model, inputs: Sequence[str], min_score: float | None, wanted: Wanted) -> None:
    batch = Batch(inputs)
    files, task = batch.files, model.card.task
    segmenting, whole = task == "segment", model.card.architecture.whole
    _check(wanted, model, files)
    # A segmenter's line names a file, so it always needs a folder.
    out = wanted.out or (unused(Path("predictions")) if segmenting and wanted.as_json else None)
    counts, detections = [], []
    with ExitStack() as stack:
        pictures = stack.enter_context(closing(Pictures(model, files, out, heat_map=wanted.heat_map))) if out else None
        ids = tables.image_ids(files, wanted.image_ids) if wanted.coco else {}
        for seen in batch.results(model, min_score):
            found = seen.found
            count = found if whole else +Counter(found.pixels if segmenting else found.labels)
            counts += [(seen.name, count)] * bool(wanted.csv)
            detections += [(seen.name, found)] * bool(wanted.coco)
            mask = pictures.save_mask(seen) if pictures and segmenting else None
            if pictures and wanted.out:
                pictures.save_picture(seen)
            if wanted.as_json:
                print(json.dumps(seen.fields | ({"mask": str(mask), "pixels": count} if mask else found.to_dict())))
            else:
                print(printable(f"{seen.name}: {_in_words(count, task)}"))
    if wanted.csv and counts:
        write_text(wanted.csv, tables.answers_csv(counts) if whole else tables.counts_csv(counts, model.classes))
    if wanted.coco and detections:
        write_text(wanted.coco, tables.coco_results(detections, ids))
    batch.raise_faults()


def _in_words(found: Any, task: str) -> str:
    """`found` is a whole image's result, or else the counts of each class."""
    if task == "classify":
        return f"{found.label} ({found.score:.3f})"
    if task == "embed":
        return " ".join(f"{value:.4f}" for value in found.embedding)
    amounts = (
        f"{n / found.total():.1%} {name}" if task == "segment" else f"{n} {name}" for name, n in found.most_common()
    )
    return ", ".join(amounts) or "nothing found"


def _check(wanted: Wanted, model: Model, files: Sequence[str]) -> None:
    task = model.card.task
    if task != "detect" and (wanted.heat_map or wanted.coco):
        raise InputError(f"--heat-map and --coco are for detectors, and the task of {model.path} is {task}.")
    if task == "embed" and wanted.out:
        raise InputError("An embedder has no pictures for --out. Use --json or --csv.")
    if wanted.coco and any(video.is_video(Path(file)) for file in files):
        raise InputError("--coco is for images. For a video, use --json or --csv.")
    if wanted.heat_map and not wanted.out:
        raise InputError("--heat-map needs --out, the folder for the pictures.")
    if wanted.image_ids and not wanted.coco:
        raise InputError("--image-ids belongs to --coco.")
    if wanted.csv and wanted.coco and wanted.csv.resolve() == wanted.coco.resolve():
        raise InputError("--csv and --coco need different files.")
    for option, path in (("--csv", wanted.csv), ("--coco", wanted.coco)):
        if path:
            require_new(path, option)
    for path in filter(None, (wanted.csv, wanted.coco)):
        path.parent.mkdir(parents=True, exist_ok=True)
