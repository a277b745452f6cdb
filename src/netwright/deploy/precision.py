"""A float32 graph at lower precisions. Only its network changes, not its normalising, decoding or suppression."""

import tempfile
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import NDArray
from onnxruntime import quantization

from netwright.core.quiet import quietly
from netwright.deploy.graphs import descendants
from netwright.runtime.session import INPUT

CALIBRATION_INPUTS = 24
type Scheme = Literal["cpu", "litert", "tensorrt"]
_FLOAT_STEM = 3  # convolutions. Rounding the first few costs most of the accuracy that int8 can lose.
_QUANTISED = ["Conv", "Add", "Mul", "Relu", "Clip", "Concat", "MaxPool", "Resize", "GlobalAveragePool"]
_FLAT_BELOW = -3.0  # where HardSwish and HardSigmoid no longer tell values apart
_SCHEMES: dict[Scheme, dict[str, Any]] = {
    # Weights have seven bits: with eight, processors without VNNI overflow, and give other results than the rest.
    "cpu": {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True},
    "litert": {"activation_type": quantization.QuantType.QInt8},
    # It wants zero points of 0 and biases in float, and decides itself how to round a layer's output.
    "tensorrt": {
        "activation_type": quantization.QuantType.QInt8,
        "op_types_to_quantize": ["Conv"],
        "extra_options": {
            "ActivationSymmetric": True,
            "QuantizeBias": False,
            "OpTypesToExcludeOutputQuantization": ["Conv"],
        },
    },
}


def to_int8(
    graph: bytes, inputs: Iterable[NDArray[Any]], scheme: Scheme = "cpu", in_float: Collection[str] = ()
) -> bytes:
    """Static quantisation, to the ranges that `inputs` give. The first layers stay in float, and so do the last, so
    that scores do not tie, and the nodes that `in_float` names."""
    model, feeds = onnx.load_from_string(graph), ({INPUT: each} for each in inputs)
    nodes = model.graph.node
    chosen = [node.name for node in quantisable(nodes) if node.name not in in_float]
    if not chosen:
        return graph
    gated = {node.input[0] for node in nodes if node.op_type in ("HardSwish", "HardSigmoid")}
    gated -= {name for node in nodes if node.op_type not in ("HardSwish", "HardSigmoid") for name in node.input}
    floors = {name: [{"rmin": np.float32(_FLAT_BELOW)}] for name in gated}
    options = {"op_types_to_quantize": _QUANTISED, "extra_options": {"TensorQuantOverrides": floors}} | _SCHEMES[scheme]
    with tempfile.TemporaryDirectory() as folder, quietly():
        quantization.quantize_static(
            model,
            Path(folder, "int8.onnx"),
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            nodes_to_quantize=chosen,
            per_channel=True,
            weight_type=quantization.QuantType.QInt8,
            **options,
        )
        return Path(folder, "int8.onnx").read_bytes()


def quantisable(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    convolutions, body = [place for place, node in enumerate(nodes) if node.op_type == "Conv"], _body(nodes)
    return [node for node in nodes[convolutions[min(_FLOAT_STEM, len(convolutions) // 2)] :] if node.name in body]


def to_float16(graph: bytes) -> bytes:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = onnx.load_from_string(graph)
    halved = _body(model.graph.node) | {node.name for node in model.graph.node if node.op_type == "Conv"}
    kept = {node.name for node in model.graph.node} - halved
    converted = OnnxModel(convert_float_to_float16(model, keep_io_types=True, node_block_list=list(kept)))
    # It rounds to float16 even between two nodes that stay in float32.
    added = [node for node in converted.model.graph.node if node.name not in halved and node.name not in kept]
    rounded = {node.output[0]: node.input[0] for node in added if node.attribute[0].i == onnx.TensorProto.FLOAT16}
    for node in added:
        node.input[0] = rounded.get(node.input[0], node.input[0])
    converted.prune_graph()
    converted.topological_sort()
    return converted.model.SerializeToString()


def _body(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    """The names of the nodes from the first convolution up to, but without, the last ones."""
    later = descendants(nodes, (node.output[0] for node in nodes if node.op_type == "Conv"), by_shape=False)
    earlier: set[str] = set()
    for node in reversed(nodes):
        if node.op_type == "Conv" or (node.op_type != "Shape" and not earlier.isdisjoint(node.output)):
            earlier.update(node.input)
    return {node.name for node in nodes if not (later & earlier).isdisjoint(node.output)}
