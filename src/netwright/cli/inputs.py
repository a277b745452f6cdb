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
from netwright.runtime import video
from netwright.runtime.live import CAPTURED, is_live, without_password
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
        info = self.image.info if self.image else {}
        return {"image": self.path} | {key: info[key] for key in ("frame", "seconds", CAPTURED) if key in info}


def expand(inputs: Sequence[str]) -> list[str]:
    """Paths of files, spelt as the user spelt them. A folder gives its images or, if it has none, its videos."""
    if any(map(is_live, inputs)) and not all(Path(each).exists() for each in inputs):
        if len(inputs) > 1:
            raise InputError("A camera or a stream never ends, so it must be the only input.")
        return list(inputs)
    files = []
    for given in inputs:
        path = Path(given)
        if not path.exists():
            raise InputError(f"{given} does not exist.")
        listed = [file.relative_to(path) for file in list_files(path)] if path.is_dir() else []
        within = list(filter(is_image, listed)) or list(filter(video.is_video, listed))
        if path.is_dir() and not within:
            raise InputError(f"{given} holds no images.")
        given = os.path.join(os.curdir, given) if is_live(given) and not within else given  # noqa: PTH118
        files += [os.path.join(given, file) for file in within] or [given]  # noqa: PTH118 (a Path would drop "./")
    return files


def has_frames(file: str) -> bool:
    return is_live(file) or video.is_video(Path(file))


class Batch:
    """Goes on past what cannot be read, with a line on standard error for each such item."""

    def __init__(self, inputs: Sequence[str]) -> None:
        self.files, self._named = expand(inputs), set(inputs)
        self._faults: list[InputError] = []  # that the exit code should tell of
        self._failed = 0

    def results(self, model: Model, min_score: float | None) -> Iterator[Seen]:
        for are_videos, run in itertools.groupby(enumerate(self.files), lambda each: has_frames(each[1])):
            files = dict(run)
            if are_videos:
                for place, file in files.items():
                    yield from self._frames(model, place, file, min_score)
                continue
            for place, found in zip(files, model.stream_past_errors(files.values(), min_score=min_score), strict=True):
                if isinstance(found, InputError):
                    self._skip(files[place], found)
                else:
                    yield Seen(place, files[place], found)

    def raise_faults(self) -> None:
        """An image that merely lay in a folder is none, if there are others."""
        if self._faults:
            more = f" And {len(self._faults) - 1} more could not be read." * (len(self._faults) > 1)
            raise InputError(f"{self._faults[0]}{more}")

    def _skip(self, file: str, error: InputError) -> None:
        self._failed += 1
        if file in self._named or has_frames(file) or self._failed == len(self.files):
            self._faults.append(error)
        if len(self.files) > 1:
            report_skipped(error)

    def _frames(self, model: Model, place: int, file: str, min_score: float | None) -> Iterator[Seen]:
        waiting = deque[Image.Image]()

        def remembered() -> Iterator[Image.Image]:
            try:
                for frame in video.frames(file, warn=_report if is_live(file) else report_skipped):
                    waiting.append(frame)
                    yield frame
            except InputError as error:
                self._skip(file, error)

        for found in model.stream(remembered(), min_score=min_score):
            yield Seen(place, without_password(file), found, waiting[0].info["frame"], waiting.popleft())


def report_skipped(what: object) -> None:
    _report(f"skipped {what}")


def _report(message: str) -> None:
    print(printable(message), file=sys.stderr)
