"""The runtimes that execute a graph, set up alike for timing, scoring and predicting."""

import importlib.metadata
import io
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from netwright.core.errors import InputError, choose, optional, require_positive
from netwright.core.machine import usable_cores
from netwright.runtime.card import GRAPH, Export
from netwright.runtime.edge import in_litert, in_ncnn

Infer = Callable[[NDArray[Any]], Sequence[NDArray[Any]]]  # a graph, in any runtime: [N, H, W, 3] to its outputs
type Files = Mapping[str, bytes]  # of a model folder, by name
ONNX_RUNTIMES, EDGE_RUNTIMES = ("onnxruntime", "openvino", "cuda"), ("ncnn", "litert")
RUNTIMES = *ONNX_RUNTIMES, *EDGE_RUNTIMES
FILES = {
    "onnxruntime": (GRAPH,),
    "openvino": ("model.xml", "model.bin"),
    "ncnn": ("model.ncnn.param", "model.ncnn.bin"),
    "litert": ("model.tflite",),
    "torch": ("model.pt2",),
}
DECODER, INPUT = "model.decoder.onnx", "images"
ORIGINAL = Export(format="onnx", runtime="onnxruntime")
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_MOST_DEFAULT_THREADS = 4  # small models get no faster beyond this


def timing_threads(wanted: int | None = None) -> int:
    require_positive("--threads", wanted)
    return min(wanted or _MOST_DEFAULT_THREADS, usable_cores())


def describe_runtime(runtime: str) -> str:
    """Its name and version. One that is not installed is refused."""
    if runtime == "torch":
        return f"PyTorch {importlib.metadata.version('torch')}, CPU"
    if runtime == "ncnn":
        return f"NCNN {optional('ncnn', 'ncnn').__version__}, CPU"
    if runtime == "litert":
        return f"LiteRT {optional('ai_edge_litert', 'litert').__version__}, CPU"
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
    """An ONNX graph as a function that takes a batch of one."""
    describe_runtime(runtime)
    if runtime == "openvino":
        return _in_openvino([model], threads)
    session = open_session(model, threads, _CUDA if runtime == "cuda" else _CPU)
    return lambda images: session.run(None, {INPUT: images})


def open_files(files: Files, export: Export, threads: int, runtime: str | None = None) -> Infer:
    """The same for a model in any format: it takes and gives what the original model.onnx does."""
    assert export.runtime
    graph, runtime = [files[name] for name in FILES[export.runtime]], runtime or export.runtime
    if export.runtime == "onnxruntime":
        infer = open_graph(graph[0], threads, runtime)
    else:
        openers: dict[str, Callable[[Sequence[bytes], int], Infer]] = {"ncnn": in_ncnn, "litert": in_litert}
        opener = (openers | {"openvino": _in_openvino, "torch": _in_torch})[export.runtime]
        infer = opener(graph, threads)
    if not export.raw_outputs:
        return infer
    decoder = open_session(files[DECODER], 1) if DECODER in files else None
    inputs = decoder.get_inputs() if decoder else ()
    axes = (0, 1, 2, 3) if runtime == "litert" else (0, 3, 1, 2)

    def run(images: NDArray[Any]) -> Sequence[NDArray[Any]]:
        raw = infer(images.transpose(axes).astype(np.float32, order="C"))
        if decoder is None:
            return raw
        return decoder.run(None, {each.name: x.reshape(each.shape) for each, x in zip(inputs, raw, strict=True)})

    return run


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


def _in_openvino(model: Sequence[Path | bytes], threads: int) -> Infer:
    """Left to itself, OpenVINO computes in bfloat16 where it can, which changes the results."""
    core = optional("openvino", "openvino").Core()
    graph = core.read_model(*model)
    _, *shape = graph.input().partial_shape
    graph.reshape([1, *(each.get_length() for each in shape)])
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(graph, "CPU", settings | {"ENABLE_CPU_PINNING": False}).create_infer_request()
    lock = threading.Lock()

    def infer(images: NDArray[Any]) -> Sequence[NDArray[Any]]:
        with lock:
            return request.infer(images).to_tuple()

    return infer


def _in_torch(model: Sequence[bytes], threads: int) -> Infer:
    torch, _ = importlib.import_module("torch"), importlib.import_module("torchvision")  # which has suppression
    module = torch.export.load(io.BytesIO(model[0])).module()
    return lambda images: [each.detach().numpy() for each in module(torch.tensor(images))]
