"""The runtimes that execute a graph, set up alike for timing, scoring and predicting."""

import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnxruntime
from numpy.typing import NDArray

from netwright.core.errors import InputError, choose, optional, require_positive

Infer = Callable[[NDArray[Any]], Sequence[NDArray[Any]]]  # a graph, in any runtime: [N, H, W, 3] to its outputs
RUNTIMES = ("onnxruntime", "openvino", "cuda")
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
INPUT = "images"
_MOST_DEFAULT_THREADS = 4  # small models get no faster beyond this


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def timing_threads(wanted: int | None = None) -> int:
    require_positive("--threads", wanted)
    return min(wanted or _MOST_DEFAULT_THREADS, usable_cores())


def describe_runtime(runtime: str) -> str:
    """Its name and version. One that is not installed is refused."""
    if choose("--runtime", runtime, RUNTIMES) == "openvino":
        return f"OpenVINO {optional('openvino', 'openvino').__version__.split('-')[0]}, CPU, pinned to f32"
    if runtime == "cuda" and _CUDA not in onnxruntime.get_available_providers():
        raise InputError("--runtime cuda needs the package onnxruntime-gpu in place of onnxruntime.")
    return f"ONNX Runtime {onnxruntime.__version__}, {'CUDA' if runtime == 'cuda' else 'CPU'}"


def require_support(runtime: str, suppression: str | None) -> None:
    if runtime == "openvino" and suppression == "em-merger":
        raise InputError(
            "OpenVINO gives wrong results for EM-Merger. For a model that it can run, "
            "search or train with --runtime openvino and without --suppression em-merger."
        )


def open_graph(model: Path | bytes, threads: int, runtime: str = "onnxruntime") -> Infer:
    """The function takes a batch of one."""
    describe_runtime(runtime)
    if runtime == "openvino":
        return _in_openvino(model, threads)
    session = open_session(model, threads, _CUDA if runtime == "cuda" else _CPU)
    return lambda images: session.run(None, {INPUT: images})


def open_session(model: Path | bytes, threads: int, provider: str = _CPU) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()  # for programs that imported ONNX Runtime before Netwright
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores free between calls
    session = onnxruntime.InferenceSession(model, options, providers=[provider])
    if provider not in session.get_providers():  # it would fall back to the CPU
        raise InputError("ONNX Runtime cannot use the GPU here. Its warning above names the library that it lacks.")
    return session


def _in_openvino(model: Path | bytes, threads: int) -> Infer:
    """Left to itself, OpenVINO computes in bfloat16 where it can, which changes the results."""
    core = optional("openvino", "openvino").Core()
    graph = core.read_model(model)
    _, *shape = graph.input().partial_shape
    graph.reshape([1, *(each.get_length() for each in shape)])
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(graph, "CPU", settings | {"ENABLE_CPU_PINNING": False}).create_infer_request()
    lock = threading.Lock()

    def infer(images: NDArray[Any]) -> Sequence[NDArray[Any]]:
        with lock:
            return request.infer(images).to_tuple()

    return infer
