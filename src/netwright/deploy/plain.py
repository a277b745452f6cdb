"""Rewrites a raw graph in the plainest operators, which older runtimes and accelerators' compilers take."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto, NodeProto, helper, numpy_helper

from netwright.deploy.graphs import attributes, descendants, shapes
from netwright.runtime.session import INPUT

_NEWER_ATTRIBUTES = {
    "antialias",
    "keep_aspect_ratio_policy",
    "noop_with_empty_axes",
    "num_outputs",
    "allowzero",
    "training_mode",
}


def plain(raw: ModelProto) -> bytes:
    for rewrite in (_with_channels_first, _with_softmax, _with_hard_swish, _with_slices, _for_older_readers):
        rewrite(raw)
    return helper.make_model(raw.graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def _with_channels_first(raw: ModelProto) -> None:
    """A speckle model reads its channels last."""
    axes = raw.graph.input[0].type.tensor_type.shape.dim
    if axes[1].dim_value != 3:
        for node in raw.graph.node:
            node.input[:] = ["channels_last" if each == INPUT else each for each in node.input]
        raw.graph.node.insert(0, helper.make_node("Transpose", [INPUT], ["channels_last"], perm=[0, 2, 3, 1]))
        axes[1].dim_value, axes[2].dim_value, axes[3].dim_value = 3, axes[1].dim_value, axes[2].dim_value


def _with_softmax(raw: ModelProto) -> None:
    """A dense head weighs its bins by bare exponentials, which overflow where a runtime computes in float16."""
    if not (pairs := _pairs(raw, "Exp", "MatMul")):
        return
    (clip, _), nodes = _pairs(raw, "Clip", "Exp")[0], list(raw.graph.node)
    later = descendants(nodes, clip.output)
    old = [node for node in nodes if node.output[0] in later]
    constants = {each.name: numpy_helper.to_array(each) for each in raw.graph.initializer}
    strides, centres = (next(constants[name] for name in node.input if name in constants) for node in old[-3:-1])
    distances, cells = constants[pairs[0][1].input[0]][4:].T, len(strides)
    steps: list[tuple[str, ArrayLike | None, dict[str, Any]]] = [
        ("Transpose", None, {"perm": [0, 2, 1]}),
        ("Reshape", [1, cells, 4, len(distances) // 4], {}),
        ("Softmax", None, {"axis": 3}),
        ("Reshape", [1, cells, len(distances)], {}),
        ("MatMul", distances, {}),
        ("Mul", strides.repeat(4).reshape(1, cells, 4), {}),
        ("Add", centres.T[None], {}),
    ]
    names, new = [clip.input[0], *(f"sides_{i}" for i in range(len(steps) - 1)), "boxes"], []
    for (kind, values, options), source, name in zip(steps, names, names[1:], strict=False):
        given = [] if values is None else [_constant(raw, f"{name}_values", values)]
        new.append(helper.make_node(kind, [source, *given], [name], f"{name}_node", **options))
    _replace(raw, old, new)


def _with_hard_swish(raw: ModelProto) -> None:
    """ONNX Runtime has spelt it out."""
    for gate, product in _pairs(raw, "HardSigmoid", "Mul"):
        if gate.input[0] in product.input:
            _replace(raw, [gate, product], [helper.make_node("HardSwish", gate.input, product.output, product.name)])


def _with_slices(raw: ModelProto) -> None:
    """OpenCV 4 splits into equal parts, whatever sizes it is given."""
    sizes = shapes(raw)
    for node in [each for each in raw.graph.node if each.op_type == "Split"]:
        axis, start, slices = attributes(node).get("axis", 0) % len(sizes[node.input[0]]), 0, []
        for name in node.output:
            limits = {"start": start, "end": (start := start + sizes[name][axis]), "axis": axis}
            given = [_constant(raw, f"{name}_{key}", [value]) for key, value in limits.items()]
            slices.append(helper.make_node("Slice", [node.input[0], *given], [name], f"{name}_slice"))
        _replace(raw, [node], slices)


def _constant(raw: ModelProto, name: str, values: ArrayLike) -> str:
    raw.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
    return name


def _for_older_readers(raw: ModelProto) -> None:
    """Opset 17 is the last that TensorRT 8 reads, and ONNX's own converter cannot go down to it."""
    constants, sizes = {each.name: each for each in raw.graph.initializer}, shapes(raw)
    for node in raw.graph.node:
        options = {name: each for name, each in attributes(node).items() if name not in _NEWER_ATTRIBUTES}
        if node.op_type in ("ReduceMean", "ReduceL2", "ReduceMax") and len(node.input) > 1:
            options["axes"] = sorted(
                axis % len(sizes[node.input[0]]) for axis in numpy_helper.to_array(constants[node.input.pop()]).tolist()
            )
        if node.op_type == "ReduceMean" and options["axes"] == [2, 3] and options.get("keepdims", 1):
            node.op_type, options = "GlobalAveragePool", {}
        if node.op_type in ("Add", "Mul") and sizes[node.input[0]] != sizes[node.output[0]]:
            node.input.reverse()  # OpenCV 4 gives the result the shape of the first
        if node.op_type == "Reshape":
            node.input[1] = _constant(raw, f"{node.output[0]}_shape", sizes[node.output[0]])
        node.ClearField("attribute")
        node.attribute.extend(helper.make_attribute(*each) for each in options.items())
    read = {name for node in raw.graph.node for name in node.input}
    kept = [each for each in raw.graph.initializer if each.name in read]
    raw.graph.ClearField("initializer")
    raw.graph.initializer.extend(kept)


def _pairs(raw: ModelProto, first: str, second: str) -> list[tuple[NodeProto, NodeProto]]:
    """Nodes of these two kinds, of which the second reads the first."""
    makers = {node.output[0]: node for node in raw.graph.node if node.op_type == first}
    readers = (node for node in raw.graph.node if node.op_type == second)
    return [(makers[name], node) for node in readers for name in node.input if name in makers]


def _replace(raw: ModelProto, old: list[NodeProto], new: list[NodeProto]) -> None:
    nodes = raw.graph.node
    place = list(nodes).index(old[-1])
    for node in reversed(new):
        nodes.insert(place, node)
    for node in old:
        nodes.remove(node)
