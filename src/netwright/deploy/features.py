"""The amounts of each kind of work in a graph, from which a profile predicts its time."""

import json
import math
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from netwright.core.images import PADDING
from netwright.runtime.session import INPUT

_KINDS = {
    "pointwise": "Add Sub Mul Div Max Min Neg Cast Where Greater Less Equal",
    "curved": "Sigmoid HardSigmoid HardSwish Tanh Exp Log Sqrt Pow BatchNormalization InstanceNormalization",
    "copied": "Concat Split Slice Pad Expand Tile",
    "scattered": "Transpose Gather GatherElements GatherND ScatterElements ScatterND",
    "pooled": "MaxPool AveragePool",
    "reduced": "GlobalAveragePool ReduceMean ReduceSum ReduceMax ReduceL2",
    "free": "Reshape Squeeze Unsqueeze Flatten Shape Identity",
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}
_OWN = ("Resize", "ArgMax", "Softmax", "TopK", "NonMaxSuppression", "RoiAlign", "GridSample")


def blank_input(session: onnxruntime.InferenceSession) -> Any:
    return np.full((1, *session.get_inputs()[0].shape[1:]), PADDING, np.uint8)


def features(graph: bytes) -> dict[str, float]:
    """Shapes come from one traced call, since some depend on values."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC  # alike on all hardware
    options.enable_profiling, options.log_severity_level, options.intra_op_num_threads = True, 3, 1
    options.add_session_config_entry("session.disable_prepacking", "1")  # which would hide the weights' shapes
    with tempfile.TemporaryDirectory() as folder:
        options.profile_file_prefix = str(Path(folder, "trace"))
        session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        session.run(None, {INPUT: (image := blank_input(session))})
        events = json.loads(Path(session.end_profiling()).read_bytes())
    amounts = Counter({"call": 1, "pixels": image.size})
    for node in (event["args"] for event in events if "input_type_shape" in event.get("args", ())):
        inputs, outputs = (
            [shape for each in node[f"{side}_type_shape"] for shape in each.values()] for side in ("input", "output")
        )
        if inputs and outputs:
            amounts.update(_work(node["op_name"], inputs, outputs[0]))
    return dict(amounts)


def _work(operator: str, inputs: list[list[int]], output: list[int]) -> dict[str, int]:
    read, written = math.prod(inputs[0]), math.prod(output)
    if operator in ("Gemm", "MatMul"):
        return {"products": written * inputs[0][-1], "weights": math.prod(inputs[1]), "nodes": 1}
    if operator != "Conv":
        kind = _KIND_OF.get(operator, operator if operator in _OWN else "scattered")
        kind = "fused" if operator in ("Relu", "Clip") else kind  # into the convolution before it
        kind += " narrow" * (kind in ("Resize", "pooled") and output[1] % 8 > 0)
        return {kind: written if kind in ("scattered", "RoiAlign") else max(read, written), "nodes": kind != "free"}
    (filters, depth, *window), channels = inputs[1], inputs[0][1]
    area = math.prod(window)
    if depth == 1 < channels:
        kind = "depthwise" + " large" * (area > 9)
    else:
        kind = "first" if channels < 4 else "grouped" if depth < channels else "1x1" if area == 1 else "dense"
    # Runtimes work on blocks of 8 or 16 channels, and take a slower path where those do not fit.
    kind += " odd" * (kind != "first" and channels % 4 > 0)
    padded = written // filters * -(-filters // 8) * 8
    return {
        f"{kind} products": padded * depth * area,
        f"{kind} values": read + padded,
        f"{kind} layers": 1,
        "ragged products": padded * depth * area * (filters % 16 > 0),
        "small map products": padded * depth * area * (output[-1] <= 8),
        "weights": filters * depth * area,
    }
