"""A float32 graph at lower precisions. Only its network changes, not its normalising, decoding or suppression."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace

import onnx
from onnxruntime import quantization

from netwright.core.images import Pixels
from netwright.core.quiet import quietly
from netwright.runtime.session import INPUT

CALIBRATION_INPUTS = 24
_FLOAT_STEM = 3  # convolutions. Rounding the first few costs most of the accuracy that int8 can lose.
_QUANTISED = ["Conv", "Add", "Mul", "Relu", "Clip", "Concat", "MaxPool", "Resize", "GlobalAveragePool"]


def to_int8(graph: bytes, inputs: Iterable[Pixels]) -> bytes:
    """Static quantisation, to the ranges that `inputs` give. The last layers stay in float, so that scores do not tie.
    Weights have seven bits: with eight, processors without VNNI overflow, and give other results than the rest."""
    model, feeds = onnx.load_from_string(graph), ({INPUT: each} for each in inputs)
    nodes = model.graph.node
    convolutions = [place for place, node in enumerate(nodes) if node.op_type == "Conv"]
    stem = {node.name for node in nodes[: convolutions[min(_FLOAT_STEM, len(convolutions) // 2)]]}
    with tempfile.TemporaryDirectory() as folder, quietly():
        quantization.quantize_static(
            model,
            Path(folder, "int8.onnx"),
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=_QUANTISED,
            nodes_to_quantize=sorted(_body(nodes) - stem),
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
        return Path(folder, "int8.onnx").read_bytes()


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
    later: set[str] = set()
    for node in nodes:
        if node.op_type == "Conv" or (node.op_type != "Shape" and not later.isdisjoint(node.input)):
            later.update(node.output)
    earlier: set[str] = set()
    for node in reversed(nodes):
        if node.op_type == "Conv" or (node.op_type != "Shape" and not earlier.isdisjoint(node.output)):
            earlier.update(node.input)
    return {node.name for node in nodes if not (later & earlier).isdisjoint(node.output)}
