"""Latency, measured on this machine."""

import itertools
import math
import platform
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from netwright.runtime.card import Latency
from netwright.runtime.session import describe_runtime

_TURN = 0.008  # seconds for which one model runs before the other
_LONG_SECONDS = 0.2
_SLOW_MS = 10  # slower models take fewer turns


class LatencyMeter:
    """Times models against a reference, the first model that it was given.

    On a shared or throttled machine, speed drifts by tens of percent within seconds, which would decide rankings.
    So a model and the reference take short turns, and the ratio of their times is scaled by the reference's usual time.
    """

    def __init__(self) -> None:
        self._reference: _Job | None = None
        self._history: list[float] = []
        self.usual_ms = 0.0

    def measure_ms(self, calls: Sequence[Callable[[], object]], turns: int) -> float:
        """The time of one of `calls`. They should run real images, because suppression's time depends on them."""
        job = _Job(calls)
        first_ms = job.turn()  # warms it up, and outlasts the spinning of torch's idle threads
        turns = math.ceil(turns * min(1, _SLOW_MS / first_ms))
        if self._reference is None:
            self._reference = job
            self._history = [job.turn() for _ in range(4 * turns)]
            self.recalibrate()
            return self.usual_ms
        pairs = [(job.turn(), self._reference.turn()) for _ in range(turns)]
        self._history += [reference for _, reference in pairs]
        return self.usual_ms * statistics.median(own / reference for own, reference in pairs)

    def recalibrate(self) -> None:
        """Take the reference's median so far as its usual time. Earlier results are then on another scale."""
        self.usual_ms = statistics.median(self._history or [0])


class _Job:
    def __init__(self, calls: Sequence[Callable[[], object]]) -> None:
        self._calls = itertools.cycle(calls)

    def turn(self) -> float:
        """Median milliseconds. The first call only refills the processor's caches."""
        times: list[float] = []
        while len(times) < (3 if sum(times) < _LONG_SECONDS else 2) or sum(times) < _TURN:
            call = next(self._calls)
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return 1000 * statistics.median(times[1:])


def describe_machine(runtime: str, threads: int) -> Latency:
    """Where latencies are measured. It has no time yet."""
    name, info = describe_runtime(runtime), Path("/proc/cpuinfo")
    named = re.search(r"model name\s*:\s*(.+)", info.read_text()) if info.exists() else None
    hardware = f"{named[1] if named else platform.processor()} ({platform.machine()})".strip()
    if runtime == "cuda":
        gpus = subprocess.check_output(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], text=True)
        hardware = f"{gpus.splitlines()[0]}, with {hardware}"
    return Latency(ms=0, hardware=hardware, runtime=name, threads=threads)
