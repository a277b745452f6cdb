"""Cuts a delivered graph in two: a raw graph that any runtime can take, and the decoder that follows it.

A raw graph reads one image as float32 [1, 3, H, W] from 0 to 255, and all its shapes are fixed. The decoder is the rest
of the original, such as suppression, so both together give the original's results.
"""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import onnx
import onnxruntime
from onnx import ModelProto, NodeProto
from onnx.utils import Extractor

from netwright.core.errors import UnconvertibleError
from netwright.deploy.graphs import descendants, shapes
from netwright.deploy.plain import plain
from netwright.runtime.session import INPUT

_CHOOSING = {"NonMaxSuppression", "Greater", "NonZero", "ArgMax", "TopK"}  # the first steps of decoding


class RawGraph(NamedTuple):
    graph: bytes
    outputs: tuple[str, ...]
    decoder: bytes | None  # from those outputs to the original's; None where they are the same


def cut(graph: bytes) -> RawGraph:
    """`graph` is in float32."""
    model = _for_one_image(graph)
    nodes, finals = list(model.graph.node), [each.name for each in model.graph.output]
    decoded = descendants(nodes, (node.output[0] for node in nodes if node.op_type in _CHOOSING))
    if any(node.op_type in ("Conv", "RoiAlign") and node.output[0] in decoded for node in nodes):
        raise UnconvertibleError(
            "A two-stage detector chooses regions in the middle of its network, so it has no graph of fixed shapes. "
            "Search with --space auto, or train a detector with one stage."
        )
    ends = {name: name for name in finals if name not in decoded} or _candidates(nodes, decoded, shapes(model))
    start, parts = next(node for node in nodes if node.op_type == "Cast").output[0], Extractor(model)
    raw = plain(_renamed(parts.extract_model([start], list(ends)), ends | {start: INPUT}))
    if not decoded:
        return RawGraph(raw, tuple(ends.values()), None)
    given = {old: f"raw_{new}" for old, new in ends.items() if old not in finals}
    decoder = _renamed(parts.extract_model(list(ends), finals), given)
    return RawGraph(raw, tuple(ends.values()), decoder.SerializeToString())


def _for_one_image(graph: bytes) -> ModelProto:
    """With its batch fixed, and all that then is constant worked out."""
    model, options = onnx.load_from_string(graph), onnxruntime.SessionOptions()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    _forget_shapes(model)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC  # standard operators alone
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        onnxruntime.InferenceSession(
            model.SerializeToString(),
            options,
            ["CPUExecutionProvider"],
            disabled_optimizers=["TransposeOptimizer", "MatMulAddFusion", "LayerNormFusionL1", "GeluFusionL1"],
        )
        folded = onnx.load(options.optimized_model_filepath)
    _forget_shapes(folded)
    return onnx.shape_inference.infer_shapes(folded, data_prop=True)


def _forget_shapes(model: ModelProto) -> None:
    model.graph.ClearField("value_info")
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")


def _candidates(nodes: list[NodeProto], decoded: set[str], sizes: Mapping[str, tuple[int, ...]]) -> dict[str, str]:
    """A detector's boxes, their scores, estimates of overlap and maps for shapes: the tensors' names, and new ones."""
    makers = {name: node for node in nodes for name in node.output}
    sampled = [node.input[0] for node in nodes if node.op_type == "GridSample"]
    read = [name for node in nodes if node.output[0] in decoded for name in node.input if name not in sampled]

    def computed(name: str) -> str:
        return name if makers[name].op_type in ("Conv", "Relu") else computed(makers[name].input[0])

    def unshaped(name: str) -> str:
        return (
            unshaped(makers[name].input[0])
            if makers[name].op_type in ("Reshape", "Flatten") and len(sizes[name]) < 3
            else name
        )

    def factors(name: str) -> int:
        """How many probabilities it is the product of."""
        kind = makers[name].op_type if name in makers else None
        return sum(map(factors, makers[name].input)) if kind == "Mul" else int(kind == "Sigmoid")

    found = sorted({unshaped(name) for name in read if name in makers and name not in decoded}, key=factors)
    maps = zip(sorted(set(map(computed, sampled)), key=list(makers).index), ("coarse_map", "fine_map"), strict=False)
    return dict(zip([found[0], *found[:0:-1]], ("boxes", "scores", "overlaps"), strict=False)) | dict(maps)


def _renamed(model: ModelProto, names: Mapping[str, str]) -> ModelProto:
    for node in model.graph.node:
        node.input[:], node.output[:] = ([names.get(each, each) for each in side] for side in (node.input, node.output))
    for value in (*model.graph.input, *model.graph.output):
        value.name = names.get(value.name, value.name)
    model.graph.ClearField("value_info")
    return model
