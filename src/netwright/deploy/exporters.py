"""The formats that a delivered model can be converted to. Each imports its libraries when it is used."""

import functools
import io
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from netwright.core.errors import optional
from netwright.core.images import Pixels
from netwright.core.quiet import quietly
from netwright.deploy.conversion import raw_files
from netwright.runtime.card import Export
from netwright.runtime.session import DECODER, FILES, Files, Infer, open_files, timing_threads

if TYPE_CHECKING:
    from netwright.deploy.precision import Scheme

CLOSE_ENOUGH = 0.97  # agreement, at which the search for a better int8 graph ends


class Original(NamedTuple):
    graph: bytes  # in ONNX
    module: Callable[[], Any]  # builds the same in torch
    inputs: list[Pixels]  # typical ones, each a batch of one
    agreement: Callable[[Infer], float]  # of a converted graph with it


class Converted(NamedTuple):
    contents: list[bytes]  # of its files
    infer: Infer  # computes what they do
    export: Export | None = None  # tells `load` how to do the same
    precision: str | None = None  # if not the original's
    note: str = ""


class Exporter(NamedTuple):
    suffixes: tuple[str, ...]  # of its files; the last ones may be left out
    convert: Callable[[Original], Converted | tuple[list[bytes], Infer]]
    least_agreement: float  # with the original
    least_from_int8: float | None = None  # None: an int8 model is converted from its float weights
    calibrates: bool = False  # whether it needs the user's images


def _opened(files: Files, export: Export) -> Converted:
    return Converted(list(files.values()), open_files(files, export, timing_threads()), export)


def _whole(runtime: Any, *contents: bytes) -> Converted:
    return _opened(dict(zip(FILES[runtime], contents, strict=True)), Export(format="", runtime=runtime))


def _float16(original: Original) -> Converted:
    from netwright.deploy.precision import to_float16

    return _whole("onnxruntime", to_float16(original.graph))._replace(precision="float16")


def _raw(runtime: str, original: Original) -> Converted:
    return _opened(*raw_files(original.graph, runtime))


def _int8(scheme: Scheme, runtime: str | None, original: Original) -> Converted:
    """The first version that is close enough, or else the float graph. `runtime` is that of a raw graph."""
    from netwright.deploy.int8 import attempts
    from netwright.deploy.raw import cut

    def packed(graph: bytes) -> Converted:
        return _opened(*raw_files(raw._replace(graph=graph), runtime)) if raw else _whole("onnxruntime", graph)

    raw = cut(original.graph) if runtime else None
    plain = raw.graph if raw else original.graph
    for graph, account in attempts(plain, original.inputs, scheme, raw=bool(runtime)):
        if graph != plain and original.agreement((converted := packed(graph)).infer) >= CLOSE_ENOUGH:
            return converted._replace(precision="int8", note=account)
    return packed(plain)._replace(note="in float32, since no int8 version stayed close to the original")


def _openvino(original: Original) -> Converted:
    openvino = optional("openvino", "openvino")
    converted = openvino.Core().read_model(original.graph)
    converted.set_rt_info("f32", ["netwright", "INFERENCE_PRECISION_HINT"])
    with tempfile.TemporaryDirectory() as scratch:
        openvino.save_model(converted, path := Path(scratch, "model.xml"), compress_to_fp16=False)
        return _whole("openvino", path.read_bytes(), path.with_suffix(".bin").read_bytes())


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
        return _whole("torch", stream.getvalue())


def _raw_suffixes(runtime: str) -> tuple[str, ...]:
    return tuple(name.removeprefix("model") for name in (*FILES[runtime], DECODER))


EXPORTERS = {
    "onnx": Exporter((".onnx",), lambda original: _whole("onnxruntime", original.graph), 0.999, 0.999),
    "onnx-fp16": Exporter((".onnx",), _float16, 0.95),
    "onnx-int8": Exporter((".onnx",), functools.partial(_int8, "cpu", None), CLOSE_ENOUGH, calibrates=True),
    "openvino": Exporter((".xml", ".bin"), _openvino, 0.95, 0.7),  # runtimes round differently
    "torch": Exporter((".pt2",), _torch, 0.98),
}
for _name, _runtime, _scheme in (
    ("onnx-raw", "onnxruntime", "tensorrt"),
    ("litert", "litert", "litert"),
    ("ncnn", "ncnn", None),
):
    EXPORTERS[_name] = Exporter(_raw_suffixes(_runtime), functools.partial(_raw, _runtime), 0.95)
    if _scheme:
        _convert = functools.partial(_int8, _scheme, _runtime)  # type: ignore[arg-type]
        EXPORTERS[f"{_name}-int8"] = Exporter(_raw_suffixes(_runtime), _convert, CLOSE_ENOUGH, calibrates=True)
