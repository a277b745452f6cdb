"""Raw graphs in NCNN and LiteRT."""

import re
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netwright.core.errors import optional
from netwright.core.quiet import without_native_messages

type _Raw = Callable[[NDArray[np.float32]], Sequence[NDArray[Any]]]


def in_ncnn(files: Sequence[bytes], threads: int) -> _Raw:
    """Takes [1, 3, H, W]. NCNN's own tensors have no axis for the batch."""
    ncnn = optional("ncnn", "ncnn")
    network = ncnn.Net()
    network.opt.num_threads, network.opt.use_vulkan_compute = threads, False
    with tempfile.TemporaryDirectory() as folder, without_native_messages():
        Path(folder, "weights").write_bytes(files[1])
        if network.load_param_mem(files[0].decode()) or network.load_model(str(Path(folder, "weights"))):
            raise RuntimeError("NCNN cannot read the graph")
    outputs = sorted(set(re.findall(r" (out\d)\b", files[0].decode())))

    def infer(images: NDArray[np.float32]) -> Sequence[NDArray[Any]]:
        with network.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(images[0]).clone())
            found = [extractor.extract(name) for name in outputs]
            if any(status for status, _ in found):
                raise RuntimeError("NCNN cannot run the graph")
            return [np.array(each)[None] for _, each in found]

    return infer


def in_litert(files: Sequence[bytes], threads: int) -> _Raw:
    """Takes [1, H, W, 3]. An interpreter holds its tensors, so each thread that calls gets its own."""
    litert, local = optional("ai_edge_litert.interpreter", "litert"), threading.local()

    def interpreter() -> Any:
        if not hasattr(local, "interpreter"):
            with without_native_messages():
                local.interpreter = litert.Interpreter(model_content=files[0], num_threads=threads)
                local.interpreter.allocate_tensors()
        return local.interpreter

    (source,), outputs = interpreter().get_input_details(), interpreter().get_output_details()

    def infer(images: NDArray[np.float32]) -> Sequence[NDArray[Any]]:
        (own := interpreter()).set_tensor(source["index"], images)
        own.invoke()
        return [own.get_tensor(each["index"]) for each in outputs]

    return infer
