"""The device that trains: choosing it, preparing it, and finding out how fast it is."""

import ctypes
import gc
import platform
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from netwright.core.errors import InputError

_PROBES_PER_STEP = 10  # a mobilenetv4 step on eight 160-pixel crops takes about this many probe convolutions
_PROBE_SECONDS = 0.3  # a shorter probe may fall wholly within a moment when the machine is slow
_GPU_PROBES = 32  # at once, or the time would be that of launching one
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def pick_device(name: str) -> torch.device:
    """Apple's GPU is taken only when it is named."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    choices = ["cpu", *["cuda"] * bool(gpus), *gpus, *["mps"] * torch.backends.mps.is_available()]
    if name not in choices:
        raise InputError(f"--device {name} is not available here. Choose from: auto, {', '.join(choices)}.")
    return torch.device(name)


def gpu_memory(device: torch.device) -> float:
    """Bytes that training can count on; 0 for a CPU."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return torch.mps.recommended_max_memory() if device.type == "mps" else 0


def describe_device(device: torch.device) -> str:
    if device.type == "cpu":
        unused = ", since PyTorch finds no usable GPU" * bool(
            shutil.which("nvidia-smi") and not torch.cuda.is_available()
        )
        return f"the CPU with {torch.get_num_threads()} thread(s){unused}"
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "Apple's GPU"
    return f"{name} with {gpu_memory(device) / 1e9:.0f} GB"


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


def release_device_memory() -> None:
    """After an allocation has failed. The traceback of that error holds tensors until it is collected."""
    gc.collect()
    if torch.accelerator.is_available():
        torch.accelerator.empty_cache()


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
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def steps_per_second(device: torch.device) -> float:
    """Roughly how many small training steps the device has the arithmetic for, from the time of one convolution.
    A CPU trains on two halves of its threads at once. Timing one is also steadier, since a busy core holds up all."""
    halves = 2 if device.type == "cpu" and torch.get_num_threads() % 2 == 0 else 1
    with using_threads(torch.get_num_threads() // halves):
        return halves / (_PROBES_PER_STEP * _convolution_seconds(device))


def _convolution_seconds(device: torch.device) -> float:
    count = 1 if device.type == "cpu" else _GPU_PROBES
    x = torch.ones(8 * count, 64, 40, 40, device=device).contiguous(memory_format=torch.channels_last)
    weight = torch.ones(64, 64, 3, 3, device=device)
    times: list[float] = []
    while len(times) < 8 or sum(times) < _PROBE_SECONDS:
        start = time.perf_counter()
        torch.conv2d(x, weight, padding=1)[0, 0, 0, 0].item()  # reading a value waits for a GPU
        times.append(time.perf_counter() - start)
    return min(times) / count
