"""`netwright predict`: from paths on the command line to lines and pictures."""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from netwright.cli import tables
from netwright.cli.output import printable
from netwright.core.errors import InputError
from netwright.core.files import write_text
from netwright.core.folders import is_image, list_files, unused
from netwright.core.images import UnreadableImageError
from netwright.runtime.drawing import draw, draw_heat, draw_label, draw_mask, mask_image
from netwright.runtime.gallery import Gallery
from netwright.runtime.model import Model, Prediction


class Wanted(NamedTuple):
    as_json: bool
    out: Path | None
    heat_map: bool
    csv: Path | None
    coco: Path | None
    image_ids: Path | None


def identify(model: Model, folder: Path, inputs: Sequence[str], threshold: float | None, as_json: bool) -> None:
    images = _expand(inputs)
    gallery = Gallery(model, folder, threshold=threshold)
    for i, embedding in _results(model, images, set(inputs), None):
        found = gallery.match(embedding)
        words = (
            f"{found.identity} ({'' if found.known else f'nearest {found.nearest}, '}similarity {found.similarity:.3f})"
        )
        print(json.dumps({"image": images[i]} | vars(found)) if as_json else printable(f"{images[i]}: {words}"))


def predict(model: Model, inputs: Sequence[str], min_score: float | None, wanted: Wanted) -> None:
    images, task = _expand(inputs), model.card.task
    segmenting = task == "segment"
    if task != "detect" and (wanted.heat_map or wanted.coco):
        raise InputError(f"--heat-map and --coco are for detectors, and the task of {model.path} is {task}.")
    if task == "embed" and wanted.out:
        raise InputError("An embedder has no pictures for --out. Use --json or --csv.")
    _check(wanted)
    # A segmenter's line names a file, so it always needs a folder.
    out = wanted.out or (unused(Path("predictions")) if segmenting and wanted.as_json else None)
    pictures = _picture_paths(images, out) if out else []
    masks = _mask_paths(pictures) if segmenting else []
    if taken := next((path for path in pictures + masks if path.exists()), None):
        raise InputError(f"{taken} already exists. Choose another --out, or delete it first.")
    ids = tables.image_ids(images, wanted.image_ids) if wanted.coco else {}
    counts, detections, whole = [], [], model.card.architecture.whole
    for i, found in _results(model, images, set(inputs), min_score):
        counts.append((images[i], found if whole else +Counter(found.pixels if segmenting else found.labels)))
        detections += [(images[i], found)] * bool(wanted.coco)
        if pictures:
            pictures[i].parent.mkdir(parents=True, exist_ok=True)
        if masks:
            mask_image(found).save(masks[i], bits=8, compress_level=3)
        if wanted.out:
            painter: Any = draw_label if whole else draw_mask if segmenting else draw_heat if wanted.heat_map else draw
            painter(model.read(images[i]), found).save(pictures[i], quality=92)
        if wanted.as_json:
            fields = {"mask": str(masks[i]), "pixels": counts[-1][1]} if segmenting else found.to_dict()
            print(json.dumps({"image": images[i]} | fields))
        else:
            print(printable(f"{images[i]}: {_in_words(counts[-1][1], task)}"))
    if wanted.csv:
        write_text(wanted.csv, tables.answers_csv(counts) if whole else tables.counts_csv(counts, model.classes))
    if wanted.coco:
        write_text(wanted.coco, tables.coco_results(detections, ids))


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
) -> Iterator[tuple[int, Prediction]]:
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
    """They mirror the inputs' folders. `out` may hold the user's own images, so callers replace no file."""
    paths = [Path(os.path.abspath(image)) for image in images]  # noqa: PTH100 (resolving would rename links)
    root = os.path.commonpath([path.parent for path in paths])
    pictures = [out / path.relative_to(root) for path in paths]
    pictures = [p if p.suffix.lower() in (".jpg", ".jpeg", ".png") else p.with_name(f"{p.name}.png") for p in pictures]
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is not a folder. Choose another --out.")
    return pictures


def _mask_paths(pictures: list[Path]) -> list[Path]:
    """NAME.mask.png, where NAME keeps its suffix only if it must to be distinct."""
    for name in (lambda path: path.stem, lambda path: path.name, lambda path: f"{path.name}.classes"):
        masks = [picture.with_name(f"{name(picture)}.mask.png") for picture in pictures]
        if len({*masks, *pictures}) == 2 * len(set(pictures)):
            break
    return masks
