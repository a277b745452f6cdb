"""`netwright predict`: from paths on the command line to lines and pictures."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from netwright.cli.output import printable
from netwright.core.errors import InputError
from netwright.core.folders import is_image, list_files
from netwright.runtime.drawing import draw
from netwright.runtime.model import Model


def predict(model: Model, inputs: Sequence[str], out: Path | None, min_score: float | None, as_json: bool) -> None:
    images = _expand(inputs)
    pictures = _picture_paths(images, out) if out else None
    for i, found in enumerate(model.stream(images, min_score=min_score)):
        if as_json:
            print(json.dumps({"image": images[i]} | found.to_dict()))
        else:
            counts = ", ".join(f"{count} {label}" for label, count in Counter(found.labels).most_common())
            print(printable(f"{images[i]}: {counts or 'nothing found'}"))
        if pictures:
            pictures[i].parent.mkdir(parents=True, exist_ok=True)
            draw(model.read(images[i]), found).save(pictures[i], quality=92)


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
