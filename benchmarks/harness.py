"""Measuring commands and graphs."""

import os
import subprocess
import sys
import time
import timeit

import numpy as np

from netwright.core.images import fit, padded
from netwright.core.machine import usable_cores
from netwright.runtime.session import open_session


def run_measured(command, log):
    """Wall seconds and peak resident gigabytes of a command."""
    start = time.perf_counter()
    with log.open("w") as stream:
        process = subprocess.Popen([sys.executable, *map(str, command)], stdout=stream, stderr=stream)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed. See {log}.")
    return {"seconds": time.perf_counter() - start, "gigabytes": usage.ru_maxrss * 1024 / 1e9}


def latencies(jobs):
    """The median milliseconds of each (graph, inputs). They take turns, so that drift in the machine hits all alike."""
    times = [[] for _ in jobs]
    for _ in range(5):
        for (graph, inputs), measured in zip(jobs, times, strict=True):
            session = open_session(graph, usable_cores())
            for i, pixels in enumerate(inputs[:5] + inputs * 2):
                start = time.perf_counter()
                session.run(None, {"images": pixels})
                measured += [time.perf_counter() - start] * (i >= 5)
    return [1000 * float(np.median(measured)) for measured in times]


def in_turns(jobs):
    """The same for lists of calls."""
    times = [[] for _ in jobs]
    for _ in range(7):
        for calls, measured in zip(jobs, times, strict=True):
            time.sleep(0.05)  # some runtimes' idle threads spin for a while
            measured += [timeit.timeit(call, number=1) for call in calls[:3] + calls][3:]
    return [1000 * float(np.median(measured)) for measured in times]


def peer_input(pixels):
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32) / 255


def letterbox(image, frame):
    """The image fitted into the top left of a grey frame, as [H, W, 3], and the size that it has there."""
    fitted = fit(image, frame)
    return padded(fitted, frame), fitted.size
