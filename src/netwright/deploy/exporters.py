"""The formats that a delivered model can be converted to. Each imports its libraries when it is used."""

import io
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from netwright.core.errors import optional
from netwright.core.images import Pixels
from netwright.core.quiet import quietly
from netwright.runtime.session import Infer, open_graph, timing_threads


class Original(NamedTuple):
    graph: bytes  # in ONNX
    module: Callable[[], Any]  # builds the same in torch
    inputs: list[Pixels]  # typical ones, each a batch of one


type Converted = tuple[list[bytes], Infer]  # the files' contents, and a function that computes what they do


class Exporter(NamedTuple):
    suffixes: tuple[str, ...]  # of its files
    convert: Callable[[Original], Converted]
    least_agreement: float  # with the original
    least_from_int8: float | None = None  # None: an int8 model is converted from its float weights
    calibrates: bool = False  # whether it needs the user's images


def _onnx(graph: bytes) -> Converted:
    return [graph], open_graph(graph, timing_threads())


def _float16(original: Original) -> Converted:
    from netwright.deploy.precision import to_float16

    return _onnx(to_float16(original.graph))


def _int8(original: Original) -> Converted:
    from netwright.deploy.precision import to_int8

    return _onnx(to_int8(original.graph, original.inputs))


def _openvino(original: Original) -> Converted:
    openvino = optional("openvino", "openvino")
    converted = openvino.Core().read_model(original.graph)
    converted.set_rt_info("f32", ["netwright", "INFERENCE_PRECISION_HINT"])
    with tempfile.TemporaryDirectory() as scratch:
        openvino.save_model(converted, path := Path(scratch, "model.xml"), compress_to_fp16=False)
        files = [path.read_bytes(), path.with_suffix(".bin").read_bytes()]
        return files, open_graph(path, timing_threads(), "openvino")


def _torch(original: Original) -> Converted:
    import torch

    module, pixels = original.module(), torch.tensor(original.inputs[0])
    module(pixels)  # fills caches of constants, which an export would fill with fakes
    with quietly():
        program, stream = torch.export.export(module, (pixels,)), io.BytesIO()
    program.example_inputs = None  # or the file would hold the user's image
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # and this machine's paths
    torch.export.save(program, stream)
    module = program.module()
    return [stream.getvalue()], lambda images: [each.detach().numpy() for each in module(torch.tensor(images))]


EXPORTERS = {
    "onnx": Exporter((".onnx",), lambda original: _onnx(original.graph), 0.999, 0.999),
    "onnx-fp16": Exporter((".fp16.onnx",), _float16, 0.95),
    "onnx-int8": Exporter((".int8.onnx",), _int8, 0.7, calibrates=True),
    "openvino": Exporter((".xml", ".bin"), _openvino, 0.95, 0.7),  # runtimes round differently
    "torch": Exporter((".pt2",), _torch, 0.98),
}
