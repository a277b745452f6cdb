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
from netwright.runtime.live import is_live, live_frames

SUFFIXES = frozenset(
    ".264 .265 .3g2 .3gp .asf .avi .dav .flv .h264 .h265 .hevc .m2ts .m4v .mjpeg .mjpg .mkv .mov .mp4 .mpeg .mpg .mts "  # noqa: SIM905
    ".mxf .ogv .ts .vob .webm .wmv".split()
)
_TICK = Fraction(1, 90_000)  # of the times in a saved video
_SLACK_SECONDS = 0.25  # by which a whole video may be shorter than it says
# None of these is a playlist that could name other files or hosts.
_CONTAINERS = "asf,avi,dhav,flv,h264,hevc,jpeg_pipe,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mpjpeg,mxf,ogg"


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def frames(
    source: str | os.PathLike[str] | int, *, warn: Callable[[str], None] = warnings.warn
) -> Iterator[Image.Image]:
    """The upright frames of a video file, a camera or a stream. Each has its number under "frame" and its time under
    "seconds" in its `info`. `warn` is told of a damaged frame, which is skipped, and of a lost stream."""
    if isinstance(source, int) or (isinstance(source, str) and is_live(source)):
        return live_frames(source, warn)
    return _recorded(Path(source), warn)


def _recorded(path: Path, warn: Callable[[str], None]) -> Iterator[Image.Image]:
    """A video that is cut short raises after its last frame."""
    with _opened(path) as container:
        av, stream = optional("av", "video"), container.streams.video[0]
        stream.cctx.thread_type = "AUTO"  # which decodes the next frames while the caller works
        numbers, end, whole, rate = itertools.count(), 0.0, 0, float(stream.average_rate or 25)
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
                number = next(numbers)  # a bare stream of frames has no times
                image.info |= {"frame": number, "seconds": number / rate if frame.time is None else frame.time}
                whole += 1
                yield image
        # An AVI file's duration is scaled to the bytes that are left, so only its count of frames tells.
        stated = max((container.duration or 0) / av.time_base, stream.frames / rate * (container.format.name == "avi"))
        if not whole or 0 < end < stated - max(_SLACK_SECONDS, 2 / rate):
            raise InputError(f"{path} is cut short: it ends after {whole} frames, at {end:.1f} of {stated:.1f} s.")


class Recorder:
    """Writes pictures as an MP4 file. One of a `live` source can be played even if it is never closed."""

    def __init__(self, path: Path, *, live: bool = False) -> None:
        self._av, options = optional("av", "video"), {"movflags": "frag_keyframe+empty_moov"} if live else {}
        self._container = self._av.open(str(path.absolute()), "w", options=options)
        self._stream = self._container.add_stream("h264", options={"preset": "veryfast", "bf": "0"})
        self._stream.cctx.time_base = self._stream.time_base = _TICK
        self._last: int | None = None

    def add(self, picture: Image.Image, seconds: float) -> None:
        if self._last is None:
            self._stream.cctx.width, self._stream.cctx.height = (side + side % 2 for side in picture.size)
        frame = self._av.VideoFrame.from_image(picture)
        frame.pts = self._last = max(round(seconds / _TICK), 0 if self._last is None else self._last + 1)
        frame.time_base = _TICK
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        if self._last is not None:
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
