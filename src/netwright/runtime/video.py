"""Video files, through PyAV."""

import itertools
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

from PIL import Image

from netwright.core.errors import InputError, optional

SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"})
_SLACK_SECONDS = 0.25  # by which a whole video may be shorter than it says
_CONTAINERS = "avi,matroska,mov,mpeg,mpegvideo,asf"  # none of these is a playlist that could name other files or hosts


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def frames(path: str | os.PathLike[str], *, warn: Callable[[str], None] = warnings.warn) -> Iterator[Image.Image]:
    """A video's upright frames, one at a time. Each has its number under "frame" and its time under "seconds" in its
    `info`. A damaged frame is skipped, and `warn` is told. A video that is cut short raises after its last frame."""
    with _opened(Path(path)) as container:
        av, stream = optional("av", "video"), container.streams.video[0]
        stream.cctx.thread_type = "AUTO"  # which decodes the next frames while the caller works
        numbers, end, whole = itertools.count(), 0.0, 0
        for packet in container.demux():
            if (time := packet.dts if packet.pts is None else packet.pts) is not None:
                end = max(end, float((time + (packet.duration or 0)) * packet.time_base))
            try:
                decoded = packet.decode() if packet.stream is stream else []
            except av.InvalidDataError:
                warn(f"{path}: a damaged frame, near number {next(numbers)}")
                continue
            for frame in decoded:
                image = Image.fromarray(frame.to_ndarray(format="rgb24"))
                image = image.rotate(frame.rotation, expand=True) if frame.rotation else image
                image.info |= {"frame": next(numbers), "seconds": frame.time}
                whole += 1
                yield image
        rate = float(stream.average_rate or 25)
        # An AVI file's duration is scaled to the bytes that are left, so only its count of frames tells.
        stated = max((container.duration or 0) / av.time_base, stream.frames / rate * (container.format.name == "avi"))
        if not whole or end < stated - max(_SLACK_SECONDS, 2 / rate):
            raise InputError(f"{path} is cut short: it ends after {whole} frames, at {end:.1f} of {stated:.1f} s.")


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
