"""Video files, through PyAV."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

from PIL import Image

from netwright.core.errors import InputError, optional

SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"})
_CONTAINERS = "avi,matroska,mov,mpeg,mpegvideo,asf"  # none of these is a playlist that could name other files or hosts


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def frames(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    """A video's upright frames, one at a time. Each has its time under "seconds" in its `info`."""
    with _opened(Path(path)) as container:
        stream = container.streams.video[0]
        stream.cctx.thread_type = "AUTO"  # which decodes the next frames while the caller works
        for frame in container.decode(stream):
            image = Image.fromarray(frame.to_ndarray(format="rgb24"))
            image = image.rotate(frame.rotation, expand=True) if frame.rotation else image
            image.info["seconds"] = frame.time
            yield image


class Recorder:
    """Writes pictures as an MP4 file, at the pace of the video `like`."""

    def __init__(self, path: Path, like: Path) -> None:
        with _opened(like) as container:
            rate = Fraction(float(container.streams.video[0].average_rate or 25))
        self._av = optional("av", "video")
        self._container = self._av.open(str(path.absolute()), "w")
        self._stream = self._container.add_stream("h264", rate.limit_denominator(1001), {"preset": "veryfast"})
        self._started = False

    def add(self, picture: Image.Image) -> None:
        if not self._started:
            self._stream.cctx.width, self._stream.cctx.height = (side + side % 2 for side in picture.size)
            self._started = True
        self._container.mux(self._stream.encode(self._av.VideoFrame.from_image(picture)))

    def close(self) -> None:
        if self._started:
            self._container.mux(self._stream.encode())
        self._container.close()


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    av = optional("av", "video")
    try:
        options = {"protocol_whitelist": "file", "format_whitelist": _CONTAINERS}
        with av.open(str(path.absolute()), options=options) as container:
            if not container.streams.video:
                raise InputError(f"{path} holds no video.")
            yield container
    except av.FFmpegError as error:
        raise InputError(f"{path}: unreadable video ({error.strerror}).") from None
