"""From the paths on a command line to a model's result for each image and each frame of video."""

import itertools
import os
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from netwright.cli.output import printable
from netwright.core.errors import InputError
from netwright.core.folders import is_image, list_files
from netwright.core.images import UnreadableImageError
from netwright.runtime import video
from netwright.runtime.model import Model, Prediction


class Seen(NamedTuple):
    file: int  # its place among the files
    path: str
    found: Prediction
    frame: int | None = None
    image: Image.Image | None = None  # of a frame

    @property
    def name(self) -> str:
        return self.path if self.frame is None else f"{self.path}#{self.frame}"

    @property
    def fields(self) -> dict[str, Any]:
        return {"image": self.path} | (
            {"frame": self.frame, "seconds": self.image.info["seconds"]} if self.image else {}
        )


def expand(inputs: Sequence[str]) -> list[str]:
    """Paths of files, spelt as the user spelt them. A folder gives its images or, if it has none, its videos."""
    files = []
    for given in inputs:
        path = Path(given)
        if not path.exists():
            raise InputError(f"{given} does not exist.")
        listed = [file.relative_to(path) for file in list_files(path)] if path.is_dir() else []
        within = list(filter(is_image, listed)) or list(filter(video.is_video, listed))
        if path.is_dir() and not within:
            raise InputError(f"{given} holds no images.")
        files += [os.path.join(given, file) for file in within] or [given]  # noqa: PTH118 (a Path would drop "./")
    return files


def results(model: Model, files: list[str], named: set[str], min_score: float | None) -> Iterator[Seen]:
    """An unreadable image is skipped if it merely lay in a folder, and there are others."""
    position = skipped = 0
    while position < len(files):
        if video.is_video(Path(files[position])):
            yield from _frames(model, position, files[position], min_score)
            position += 1
            continue
        images = itertools.takewhile(lambda file: not video.is_video(Path(file)), files[position:])
        try:
            for found in model.stream(images, min_score=min_score):
                yield Seen(position, files[position], found)
                position += 1
        except UnreadableImageError as error:
            skipped += 1
            if files[position] in named or skipped == len(files):
                raise
            print(printable(f"skipped {error}"), file=sys.stderr)
            position += 1


def _frames(model: Model, file: int, path: str, min_score: float | None) -> Iterator[Seen]:
    waiting = deque[Image.Image]()

    def remembered() -> Iterator[Image.Image]:
        for frame in video.frames(path):
            waiting.append(frame)
            yield frame

    for number, found in enumerate(model.stream(remembered(), min_score=min_score)):
        yield Seen(file, path, found, number, waiting.popleft())
