"""`netwright predict`: from paths on the command line to lines and tables."""

import itertools
import json
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from netwright.cli import tables
from netwright.cli.inputs import Batch, Seen, has_frames, report_skipped
from netwright.cli.labels import Labels, label_format
from netwright.cli.output import printable
from netwright.cli.pictures import Pictures
from netwright.core.errors import InputError
from netwright.core.files import require_new, write_text
from netwright.core.folders import unused, whole_or_nothing
from netwright.runtime.gallery import Gallery
from netwright.runtime.live import is_live
from netwright.runtime.model import Model
from netwright.runtime.tracking import Tracker


class Wanted(NamedTuple):
    as_json: bool
    out: Path | None
    heat_map: bool
    csv: Path | None
    coco: Path | None
    image_ids: Path | None
    labels: Path | None
    format: str | None
    track: bool
    line: str | None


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
        print(json.dumps(seen.fields | vars(found)) if as_json else printable(f"{seen.name}: {words}"), flush=True)
    batch.raise_faults()


def predict(model: Model, inputs: Sequence[str], min_score: float | None, wanted: Wanted) -> None:
    batch = Batch(inputs)
    files, segmenting = batch.files, model.spec.labels == "masks"
    _check(wanted, model, files)
    # A segmenter's line names a file, so it always needs a folder.
    out = wanted.out or (unused(Path("predictions")) if segmenting and wanted.as_json else None)
    rows, detections = [], []
    results = _tracked(batch, model, min_score, wanted.line) if wanted.track else batch.results(model, min_score)
    with ExitStack() as stack:
        pictures = stack.enter_context(closing(Pictures(model, files, out, heat_map=wanted.heat_map))) if out else None
        ids = tables.image_ids(files, wanted.image_ids) if wanted.coco else {}
        labels = None
        if wanted.labels:
            format, folder = label_format(model, wanted.format), stack.enter_context(whole_or_nothing(wanted.labels))
            labels = stack.enter_context(closing(Labels(folder, format, model.classes, model.card.skeleton)))
        for seen in _until_stopped(results) if is_live(files[0]) else results:
            found = seen.found
            if labels:
                labels.add(seen)
            rows += [(seen.name, found.to_row())] if wanted.csv else []
            detections += [(seen.name, found)] * bool(wanted.coco)
            mask = pictures.save_mask(seen) if pictures and segmenting else None
            if pictures and wanted.out:
                pictures.save_picture(seen)
            if wanted.as_json:
                print(json.dumps(seen.fields | ({"mask": str(mask)} if mask else {}) | found.to_dict()), flush=True)
            else:
                print(printable(f"{seen.name}: {found.describe()}"), flush=True)
    if wanted.csv and rows:
        write_text(wanted.csv, tables.results_csv(rows))
    if wanted.coco and detections:
        write_text(wanted.coco, tables.coco_results(detections, ids))
    batch.raise_faults()
    if is_live(files[0]):
        raise KeyboardInterrupt


def _until_stopped(results: Iterator[Seen]) -> Iterator[Seen]:
    """A live source ends by Ctrl-C or SIGTERM. The frame in hand is then finished, and the files are saved."""
    waiting, stopped = True, False

    def stop(*_: object) -> None:
        nonlocal stopped
        stopped = True
        if waiting:
            raise KeyboardInterrupt

    before = {each: signal.signal(each, stop) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        with suppress(KeyboardInterrupt):
            for seen in results:
                waiting = False
                yield seen
                waiting = True
                if stopped:
                    break
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


def _tracked(batch: Batch, model: Model, min_score: float | None, line: str | None) -> Iterator[Seen]:
    """Each video is a sequence, and so are images that follow one another."""
    try:
        points = None if line is None else [float(each) for each in line.split(",")]
    except ValueError:
        points = []
    tracker = Tracker(model, points, min_score=min_score)  # it is slow to load, so it comes before the first frame
    for _, sequence in itertools.groupby(batch.results(model, 0), lambda seen: seen.image and seen.file):
        for seen in sequence:
            yield seen._replace(found=tracker.update(seen.found, seen.fields.get("seconds")))
        tracker = Tracker(model, points, min_score=min_score)


def _check(wanted: Wanted, model: Model, files: Sequence[str]) -> None:
    model.spec.require(heat_map=wanted.heat_map, coco=wanted.coco, track=wanted.track)
    if wanted.line and not wanted.track:
        raise InputError("--line belongs to --track.")
    if wanted.out and not model.spec.draw:
        raise InputError(f"--out saves pictures, and {model.spec.noun} have none. Use --json or --csv.")
    if wanted.coco and any(map(has_frames, files)):
        raise InputError("--coco is for images. For a video, use --json or --csv.")
    if wanted.heat_map and not wanted.out:
        raise InputError("--heat-map needs --out, the folder for the pictures.")
    if wanted.format and not wanted.labels:
        raise InputError("--format belongs to --labels.")
    if wanted.labels and not model.classes:
        raise InputError(f"--labels needs classes, and {model.spec.noun} have none.")
    if wanted.labels and any(
        each and each.resolve().is_relative_to(wanted.labels.resolve())
        for each in (wanted.out, wanted.csv, wanted.coco)
    ):
        raise InputError("--labels needs a folder of its own.")
    if wanted.image_ids and not wanted.coco:
        raise InputError("--image-ids belongs to --coco.")
    if wanted.csv and wanted.coco and wanted.csv.resolve() == wanted.coco.resolve():
        raise InputError("--csv and --coco need different files.")
    for option, path in (("--csv", wanted.csv), ("--coco", wanted.coco), ("--labels", wanted.labels)):
        if path:
            require_new(path, option)
    for path in filter(None, (wanted.csv, wanted.coco)):
        path.parent.mkdir(parents=True, exist_ok=True)
