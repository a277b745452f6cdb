"""Looking into ONNX graphs."""

from collections.abc import Iterable
from typing import Any

import onnx
from onnx import ModelProto, NodeProto, helper


def descendants(nodes: Iterable[NodeProto], names: Iterable[str], *, by_shape: bool = True) -> set[str]:
    """These tensors, and all that are computed from their values or, with `by_shape`, from their shapes."""
    found = set(names)
    for node in nodes:
        if (by_shape or node.op_type != "Shape") and not found.isdisjoint(node.input):
            found.update(node.output)
    return found


def shapes(model: ModelProto) -> dict[str, tuple[int, ...]]:
    """Of every tensor in a graph of fixed shapes."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    values = *graph.input, *graph.value_info, *graph.output
    found = {each.name: tuple(axis.dim_value for axis in each.type.tensor_type.shape.dim) for each in values}
    return found | {each.name: tuple(each.dims) for each in graph.initializer}


def attributes(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}
