"""`netwright predict`: from paths on the command line to lines and pictures."""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from netwright.cli import tables
from netwright.cli.output import printable
from netwright.core.errors import InputError
from netwright.core.files import write_text
from netwright.core.folders import is_image, list_files
from netwright.core.images import UnreadableImageError
from netwright.runtime.detections import Detections
from netwright.runtime.drawing import draw, draw_heat
from netwright.runtime.model import Model


class Wanted(NamedTuple):
    as_json: bool
    out: Path | None
    heat_map: bool
    csv: Path | None
    coco: Path | None
    image_ids: Path | None


def predict(model: Model, inputs: Sequence[str], min_score: float | None, wanted: Wanted) -> None:
    images = _expand(inputs)
    _check(wanted)
    pictures = _picture_paths(images, wanted.out) if wanted.out else None
    ids = tables.image_ids(images, wanted.image_ids) if wanted.coco else {}
    results = []
    for i, found in _results(model, images, set(inputs), min_score):
        if wanted.csv or wanted.coco:
            results.append((images[i], found))
        if wanted.as_json:
            print(json.dumps({"image": images[i]} | found.to_dict()))
        else:
            counts = ", ".join(f"{count} {label}" for label, count in Counter(found.labels).most_common())
            print(printable(f"{images[i]}: {counts or 'nothing found'}"))
        if pictures:
            pictures[i].parent.mkdir(parents=True, exist_ok=True)
            (draw_heat if wanted.heat_map else draw)(model.read(images[i]), found).save(pictures[i], quality=92)
    if wanted.csv:
        write_text(wanted.csv, tables.counts_csv(results, model.classes))
    if wanted.coco:
        write_text(wanted.coco, tables.coco_results(results, ids))


def _check(wanted: Wanted) -> None:
    if wanted.heat_map and not wanted.out:
        raise InputError("--heat-map needs --out, the folder for the pictures.")
    if wanted.image_ids and not wanted.coco:
        raise InputError("--image-ids belongs to --coco.")
    if wanted.csv and wanted.coco and wanted.csv.resolve() == wanted.coco.resolve():
        raise InputError("--csv and --coco need different files.")
    for option, path in (("--csv", wanted.csv), ("--coco", wanted.coco)):
        if path and path.exists():
            raise InputError(f"{path} already exists. Choose another {option}, or delete it first.")
    for path in filter(None, (wanted.csv, wanted.coco)):
        path.parent.mkdir(parents=True, exist_ok=True)


def _results(
    model: Model, images: list[str], named: set[str], min_score: float | None
) -> Iterator[tuple[int, Detections]]:
    """An unreadable image is skipped if it merely lay in a folder, and there are others."""
    position = skipped = 0
    while position < len(images):
        try:
            for found in model.stream(images[position:], min_score=min_score):
                yield position, found
                position += 1
        except UnreadableImageError as error:
            skipped += 1
            if images[position] in named or skipped == len(images):
                raise
            print(printable(f"skipped {error}"), file=sys.stderr)
            position += 1


def _expand(inputs: Sequence[str]) -> list[str]:
    """Image paths, spelt as the user spelt them."""
    images = []
    for given in inputs:
        path = Path(given)
        if not path.exists():
            raise InputError(f"{given} does not exist.")
        within = [file.relative_to(path) for file in list_files(path) if is_image(file)] if path.is_dir() else []
        if path.is_dir() and not within:
            raise InputError(f"{given} holds no images.")
        images += [os.path.join(given, file) for file in within] or [given]  # noqa: PTH118 (a Path would drop "./")
    return images


def _picture_paths(images: Sequence[str], out: Path) -> list[Path]:
    """They mirror the inputs' folders. No file is ever replaced, since `out` may hold the user's own images."""
    paths = [Path(os.path.abspath(image)) for image in images]  # noqa: PTH100 (resolving would rename links)
    root = os.path.commonpath([path.parent for path in paths])
    pictures = [out / path.relative_to(root) for path in paths]
    pictures = [p if p.suffix.lower() in (".jpg", ".jpeg", ".png") else p.with_name(f"{p.name}.png") for p in pictures]
    if taken := next((picture for picture in pictures if picture.exists()), None):
        raise InputError(f"{taken} already exists. Choose another --out, or delete it first.")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is not a folder. Choose another --out.")
    return pictures
