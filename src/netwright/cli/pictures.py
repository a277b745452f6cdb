"""The files that `netwright predict` writes for each image and frame: pictures, videos and masks."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from netwright.cli.inputs import Seen
from netwright.core.errors import InputError
from netwright.core.files import require_new
from netwright.runtime import video
from netwright.runtime.drawing import draw_heat, mask_image
from netwright.runtime.live import CAPTURED, is_live
from netwright.runtime.model import Model


class Pictures:
    """Their paths mirror the inputs' folders. `out` may hold the user's own images, so no file is replaced."""

    def __init__(self, model: Model, files: Sequence[str], out: Path, *, heat_map: bool) -> None:
        if out.exists() and not out.is_dir():
            raise InputError(f"{out} is not a folder. Choose another --out.")
        self._model, self._pictures = model, _picture_paths(files, out)
        self._masks = _mask_paths(self._pictures) if model.spec.labels == "masks" else []
        self._paint: Any = draw_heat if heat_map else model.spec.load("draw")
        self._recorder: video.Recorder | None = None
        self._recorded = -1
        for path in self._pictures + self._masks:
            require_new(path, "--out")

    def save_mask(self, seen: Seen) -> Path:
        path = self._masks[seen.file] if seen.frame is None else self._masks[seen.file] / f"{seen.frame:06}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        mask_image(seen.found).save(path, bits=8, compress_level=3)
        return path

    def save_picture(self, seen: Seen) -> None:
        path = self._pictures[seen.file]
        path.parent.mkdir(parents=True, exist_ok=True)
        if seen.image is None:
            self._paint(self._model.read(seen.path), seen.found).save(path, quality=92)
            return
        if seen.file != self._recorded or self._recorder is None:
            self.close()
            self._recorder, self._recorded = video.Recorder(path, live=CAPTURED in seen.image.info), seen.file
        self._recorder.add(self._paint(seen.image, seen.found), seen.image.info["seconds"])

    def close(self) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder:
            recorder.close()


def _picture_paths(images: Sequence[str], out: Path) -> list[Path]:
    images = ["live.mp4" if is_live(image) else image for image in images]
    paths = [Path(os.path.abspath(image)) for image in images]  # noqa: PTH100 (resolving would rename links)
    root = os.path.commonpath([path.parent for path in paths])
    pictures = [out / path.relative_to(root) for path in paths]
    kept = ".jpg", ".jpeg", ".png", ".mp4"
    return [p if p.suffix.lower() in kept else Path(f"{p}.{'mp4' if video.is_video(p) else 'png'}") for p in pictures]


def _mask_paths(pictures: list[Path]) -> list[Path]:
    """NAME.mask.png, or for a video the folder NAME.mask. NAME keeps its suffix only if it must to be distinct."""
    for name in (lambda path: path.stem, lambda path: path.name, lambda path: f"{path.name}.classes"):
        masks = [picture.with_name(f"{name(picture)}.mask.png") for picture in pictures]
        if len({*masks, *pictures}) == 2 * len(set(pictures)):
            break
    return [mask.with_suffix("") if video.is_video(path) else mask for mask, path in zip(masks, pictures, strict=True)]
