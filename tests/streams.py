"""Live sources on loopback. Each frame shows the time at which it was captured."""

import re
import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction

import av
import numpy as np

BITS, CELL = 24, 8
_SDP = "v=0\r\ns=test\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:0\r\n"


def stamped(pixels):
    """With the clock's milliseconds as a row of black and white cells."""
    now, pixels = round(1000 * time.time()), pixels.copy()
    pixels[:CELL, : BITS * CELL] = np.repeat([255 * (now >> bit & 1) for bit in range(BITS)], CELL)[:, None]
    return pixels


def age(image):
    """Seconds since a frame was captured."""
    cells = np.asarray(image)[CELL // 2, CELL // 2 : BITS * CELL : CELL, 1] > 128
    return (round(1000 * time.time()) - sum(int(bit) << i for i, bit in enumerate(cells))) % 2**BITS / 1000


def _packets(pixels, codec, rate, stopped):
    encoder = av.CodecContext.create(codec, "w")
    encoder.height, encoder.width, encoder.time_base = *pixels.shape[:2], Fraction(1, rate)
    encoder.pix_fmt, encoder.thread_count = "yuvj420p" if codec == "mjpeg" else "yuv420p", 1
    encoder.options = {"b": "8M"} if codec == "mjpeg" else {"preset": "ultrafast", "tune": "zerolatency", "g": "15"}
    start, number = time.monotonic(), 0
    while not stopped.wait(start + number / rate - time.monotonic()):
        frame = av.VideoFrame.from_ndarray(stamped(pixels), "rgb24")
        frame.pts, number = number, number + 1
        yield from ((bytes(each), number) for each in encoder.encode(frame))


def _mjpeg(client, *source):
    client.recv(9999)
    client.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
    for data, _ in _packets(source[0], "mjpeg", *source[1:]):
        client.sendall(b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(data), data))


def _rtsp(client, pixels, rate, stopped):
    """H.264 in RTP packets (RFC 6184) within the RTSP connection."""
    request, count = "", 0
    while not request.startswith("PLAY"):
        if not (request := client.recv(9999).decode()):
            return
        body = _SDP * request.startswith("DESCRIBE")
        head = f"{re.search('CSeq: .*', request)[0]}\nSession: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
        client.sendall(f"RTSP/1.0 200 OK\r\n{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    for data, number in _packets(pixels, "libx264", rate, stopped):
        parts, sent = [], b""
        for unit in re.split(b"\0?\0\0\1", data)[1:]:
            pieces = [unit[i : i + 1400] for i in range(1, len(unit), 1400)]
            flags = [0x80 * (i == 0) | 0x40 * (i == len(pieces) - 1) | unit[0] & 31 for i in range(len(pieces))]
            fragments = [bytes([unit[0] & 0xE0 | 28, flag]) + each for flag, each in zip(flags, pieces, strict=True)]
            parts += fragments if len(pieces) > 1 else [unit]
        for i, part in enumerate(parts, 1):
            count, kind = count + 1, 96 | 0x80 * (i == len(parts))
            header = struct.pack(">BBHII", 0x80, kind, count % 2**16, number * 90_000 // rate % 2**32, 1)
            sent += b"$\0" + struct.pack(">H", 12 + len(part)) + header + part
        client.sendall(sent)


@contextmanager
def streaming(kind, pixels, rate=30, port=0):
    """Yields the address of an `mjpeg` or `rtsp` stream, and its port."""
    stopped, listener = threading.Event(), socket.create_server(("127.0.0.1", port))
    listener.settimeout(0.05)

    def serve():
        while not stopped.is_set():
            with suppress(OSError), listener.accept()[0] as client:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                client.settimeout(5)
                {"mjpeg": _mjpeg, "rtsp": _rtsp}[kind](client, pixels, rate, stopped)

    (thread := threading.Thread(target=serve)).start()
    try:
        port = listener.getsockname()[1]
        yield f"{'rtsp' if kind == 'rtsp' else 'http'}://127.0.0.1:{port}/camera", port
    finally:
        stopped.set()
        thread.join()
        listener.close()
