"""The device that trains: choosing it, preparing it, and finding out how fast it is."""

import ctypes
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from netwright.core.errors import InputError

_PROBES_PER_STEP = 10  # a mobilenetv4 step on eight 160-pixel crops takes about this many probe convolutions
_PROBE_SECONDS = 0.3  # a shorter probe may fall wholly within a moment when the machine is slow
_MOST_PACE = 120  # beyond it, Python is the limit: a GPU takes larger batches than a CPU, but few more of them
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    choices = ["cpu", *["cuda"] * bool(gpus), *gpus]
    if name not in choices:
        raise InputError(f"--device {name} is not available here. Choose from: auto, {', '.join(choices)}.")
    return torch.device(name)


@contextmanager
def prepared(threads: int) -> Iterator[None]:
    """Set torch's threads for a while, and have glibc keep freed memory rather than fault it in at every step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
        libc.mallopt(_M_MMAP_THRESHOLD, 256 << 20)
    with using_threads(threads):
        yield


def release_memory() -> None:
    """Hand freed memory back to the system. Networks of many shapes leave gaps in the heap that would add up."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def using_threads(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16 itself. Emulation is always slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def steps_per_second(device: torch.device) -> float:
    """Roughly how many small training steps the device manages, from the time of one convolution. A CPU trains on
    two halves of its threads at once. Timing one half is also steadier, since a busy core would hold up all of them."""
    halves = 2 if device.type == "cpu" and torch.get_num_threads() % 2 == 0 else 1
    with using_threads(torch.get_num_threads() // halves):
        return min(halves / (_PROBES_PER_STEP * _convolution_seconds(device)), _MOST_PACE)


def _convolution_seconds(device: torch.device) -> float:
    x = torch.ones(8, 64, 40, 40, device=device).contiguous(memory_format=torch.channels_last)
    weight = torch.ones(64, 64, 3, 3, device=device)
    times: list[float] = []
    while len(times) < 8 or sum(times) < _PROBE_SECONDS:
        start = time.perf_counter()
        torch.conv2d(x, weight, padding=1)[0, 0, 0, 0].item()  # reading a value waits for a GPU
        times.append(time.perf_counter() - start)
    return min(times)
