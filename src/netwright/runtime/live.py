"""Cameras and network streams. A thread keeps reading, so that a caller always gets the newest frame."""

import itertools
import re
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import NamedTuple

from PIL import Image

from netwright.core.errors import InputError, optional

CAPTURED = "captured"  # in a live frame's `info`: when it arrived, by `time.time`
_TIMEOUT, _LONGEST_PAUSE = 5.0, 2.0  # seconds: of silence before a source counts as lost, and between attempts
_OPTIONS = {
    "protocol_whitelist": "http,https,tls,tcp,udp,rtp",
    "format_whitelist": "rtsp,mpjpeg,mjpeg,mpegts,flv,h264,hevc,matroska,mov",  # no playlist, which names other hosts
    "max_redirects": "0",
    "rtsp_flags": "prefer_tcp",  # over UDP, lost packets smear the picture
    "allowed_media_types": "video",
    "analyzeduration": "1",
    "fpsprobesize": "0",
}
type _Picture = Callable[[], Image.Image]  # converts a frame, which is wasted on those that are dropped


class _Frame(NamedTuple):
    picture: _Picture
    number: int
    arrival: float  # by `time.monotonic`


def is_live(source: object) -> bool:
    """A camera's number, or a stream's address."""
    return isinstance(source, int) or (
        isinstance(source, str) and bool(re.match(r"(?i)(rtsps?|https?)://|\d{1,2}$", source))
    )


def without_password(source: object) -> str:
    if not is_live(source):
        return str(source)
    return re.sub(r"(?i)^(\w+://).*@|([?&](?:pass\w*|pwd|token|key|auth)=)[^&]*", r"\1\2", str(source))


def live_frames(source: int | str, warn: Callable[[str], None]) -> Iterator[Image.Image]:
    """Without end. A source that cannot be opened at first is an error; one that is lost later is tried again."""
    reader = _Reader(source, warn)
    thread = threading.Thread(target=reader.run, daemon=True)
    thread.start()
    try:
        frame = first = reader.take()
        while True:
            image, age = frame.picture(), time.monotonic() - frame.arrival
            image.info |= {"frame": frame.number, "seconds": frame.arrival - first.arrival, CAPTURED: time.time() - age}
            yield image
            frame = reader.take()
    finally:
        reader.stopped.set()
        thread.join(_TIMEOUT)


class _Reader:
    def __init__(self, source: int | str, warn: Callable[[str], None]) -> None:
        self._source, self._warn, self.stopped = source, warn, threading.Event()
        self._changed = threading.Condition()
        self._newest: _Frame | Exception | None = None

    def take(self) -> _Frame:
        with self._changed:
            while (newest := self._newest) is None:
                self._changed.wait(0.2)  # without a limit, Ctrl-C would not get through on Windows
            self._newest = None
        if isinstance(newest, Exception):
            raise newest
        return newest

    def run(self) -> None:
        try:
            self._read()
        except Exception as error:
            self._offer(error)

    def _read(self) -> None:
        numbers, failures, name = itertools.count(), None, without_password(self._source)
        while not self.stopped.wait(min(0.1 * (failures or 0), _LONGEST_PAUSE)):
            cause = "it has ended"
            try:
                with closing((_camera if str(self._source).isdecimal() else _stream)(str(self._source))) as pictures:
                    for picture in pictures:
                        if self.stopped.is_set():
                            return
                        failures = 0
                        self._offer(_Frame(picture, next(numbers), time.monotonic()))
            except ConnectionError as error:
                cause = str(error)
            if failures is None:
                raise InputError(f"Cannot read {name}: {cause}.")
            if not failures:
                self._warn(f"{name} is lost ({cause}); trying again until it is back")
            failures += 1

    def _offer(self, newest: _Frame | Exception) -> None:
        with self._changed:
            self._newest = newest
            self._changed.notify()


def _stream(address: str) -> Generator[_Picture]:
    av = optional("av", "video")
    try:
        with av.open(address, options=_OPTIONS, timeout=_TIMEOUT) as container:
            if not container.streams.video:
                raise ConnectionError("it holds no video")
            if container.duration and container.size > 0:
                raise ConnectionError("it is a recording, and no live stream; save it as a file, and name that")
            stream = container.streams.video[0]
            stream.cctx.thread_type = "SLICE"  # each thread with a frame of its own would hold one back
            for packet in container.demux(stream):
                try:
                    yield from (
                        lambda frame=frame: Image.fromarray(frame.to_ndarray(format="rgb24"))
                        for frame in packet.decode()
                    )
                except av.InvalidDataError:  # as before the first key frame
                    continue
    except av.FFmpegError as error:
        raise ConnectionError(error.strerror) from None  # its own text has the address, with any password


def _camera(number: str) -> Generator[_Picture]:
    """PyAV's builds cannot open cameras."""
    cv2 = optional("cv2", "camera")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    camera = cv2.VideoCapture(int(number))
    try:
        while (pixels := camera.read()[1]) is not None:
            yield lambda pixels=pixels: Image.fromarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))  # type: ignore[misc]
    finally:
        camera.release()
    raise ConnectionError("there is no such camera, or it is in use")
