"""Latency, measured with ONNX Runtime on this machine."""

import itertools
import platform
import re
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import onnxruntime

from netwright.core.images import Pixels
from netwright.runtime.card import Latency
from netwright.runtime.session import INPUT

_WARM_UP = 0.015  # seconds; it also outlasts the spinning of torch's idle threads


def measure_ms(session: onnxruntime.InferenceSession, frames: Sequence[Pixels], seconds: float) -> float:
    """The median time of one call. `frames` should be real images, because suppression's time depends on them."""
    inputs = itertools.cycle([{INPUT: frame[None]} for frame in frames])
    for duration, least in ((_WARM_UP, 2), (seconds, 5)):
        times: list[float] = []
        while len(times) < least or sum(times) < duration:
            feed = next(inputs)
            start = time.perf_counter()
            session.run(None, feed)
            times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def describe_latency(ms: float, threads: int) -> Latency:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*:\s*(.+)", info.read_text()) if info.exists() else None
    hardware = f"{named[1] if named else platform.processor()} ({platform.machine()})".strip()
    return Latency(ms=ms, hardware=hardware, runtime=f"ONNX Runtime {onnxruntime.__version__}, CPU", threads=threads)
