"""From a torch module to the bytes of an ONNX graph."""

import copy
import functools
import io
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnx import ModelProto, compose
from torch import nn

from netwright.core.garbage import uncollected
from netwright.core.images import Size
from netwright.core.quiet import quietly
from netwright.nets.folding import folded
from netwright.nets.network import Network
from netwright.nets.standardising import fold_standardisation
from netwright.runtime.session import INPUT
from netwright.tasks.detect.graph import DetectorGraph, Merger

OPSET = 18
_MERGED = "found_boxes", "found_scores", "found_weights", "found_groups"


def portable(network: Network) -> Network:
    """A copy as it is exported."""
    copied = copy.deepcopy(network).to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    fold_standardisation(copied)
    return copied


def export_onnx(graph: nn.Module, size: Size, output_names: Sequence[str]) -> bytes:
    """A file to deliver, from torch's own exporter. `graph` is on the CPU, and takes uint8 [N, H, W, 3]."""
    example = _example(size, 2)  # a batch of one would be taken for a constant
    with quietly(), uncollected(), torch.no_grad(), folded(graph):  # its time grows with the number of layers
        graph(example)  # fills caches of constants, which an export would fill with fakes
        if not (isinstance(graph, DetectorGraph) and graph.suppression.method == "em-merger"):
            return _exported(graph, {INPUT: example}, output_names).SerializeToString()
        start = _Call(lambda images: graph.candidates(images).above(graph.suppression.floor), graph)
        parts = _exported(start, {INPUT: example}, _MERGED), _merger(graph.merger(graph.suppression), *output_names)
        return compose.merge_models(*parts, [(name, name) for name in _MERGED]).SerializeToString()


class _Call(nn.Module):
    def __init__(self, function: Callable[..., Any], weights: nn.Module | None = None) -> None:
        super().__init__()
        self._function, self.weights = function, weights

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self._function(*inputs)


@functools.cache
def _merger(merger: Merger, *output_names: str) -> ModelProto:
    """It takes three times as long to export as a network."""
    inputs = torch.rand(8, 4).cumsum(1), torch.rand(8), torch.rand(8), torch.arange(8)
    model = _exported(_Call(merger.__call__), dict(zip(_MERGED, inputs, strict=True)), output_names, "found")
    # Each export numbers its unknown sizes from u0, and ONNX Runtime shares buffers between sizes of one name.
    for value in (*model.graph.value_info, *model.graph.output):
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param:
                axis.dim_param = f"merger/{axis.dim_param}"
    return compose.add_prefix(model, "merger/", rename_inputs=False, rename_outputs=False)


def _exported(
    module: nn.Module, inputs: dict[str, torch.Tensor], output_names: Sequence[str], axis: str = "batch"
) -> ModelProto:
    """The first axis of each input may vary."""
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass
    from onnxscript import opset18

    def suppress(boxes: Any, scores: Any, cap: int, overlap: float, floor: float) -> Any:
        limits: list[Any] = [opset18.Constant(value_ints=[cap])]
        limits += [opset18.Constant(value_floats=[each]) for each in (overlap, floor)]
        return opset18.NonMaxSuppression(boxes, scores, *limits)

    def remainder(whole: Any, divisor: Any) -> Any:  # the exporter's own fails where the divisor is a size that varies
        return opset18.Mod(whole, divisor)

    def at_most(size: Any, bound: Any) -> Any:  # the exporter's own checks of sizes can have bounds beyond int64
        bound = min(bound, sys.maxsize) if isinstance(bound, int) else bound
        return opset18.LessOrEqual(size, bound)

    shapes = tuple({0: axis} for _ in inputs)
    program = torch.onnx.export(
        module.eval(),
        tuple(inputs.values()),
        opset_version=OPSET,
        input_names=list(inputs),
        output_names=list(output_names),
        dynamic_shapes=(shapes,) if isinstance(module, _Call) else shapes,
        custom_translation_table={
            torch.ops.netwright.suppress.default: suppress,
            torch.ops.aten.remainder.Scalar: remainder,
            operator.le: at_most,
        },
        verbose=False,
    )
    assert program
    ClearMetadataAndDocStringPass()(program.model)  # each node has a stack trace, with this machine's paths
    return program.model_proto


def trace_onnx(graph: nn.Module, size: Size, output_names: Sequence[str]) -> bytes:
    """The same computation in a tenth of the time, for timing a candidate. It is never delivered."""
    return export_module(graph, _example(size, 1), output_names)


def _example(size: Size, batch: int) -> torch.Tensor:
    return torch.zeros(batch, size[1], size[0], 3, dtype=torch.uint8)


def export_module(graph: nn.Module, example: torch.Tensor, output_names: Sequence[str] = ()) -> bytes:
    """By torch's deprecated tracing exporter, which is why pyproject.toml has an upper bound on torch."""
    stream = io.BytesIO()
    with quietly(), torch.no_grad():
        torch.onnx.export(
            graph,
            (example,),
            stream,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=[INPUT],
            output_names=list(output_names),
            dynamic_axes={INPUT: {0: "batch"}} | {name: {0: "rows"} for name in output_names},
        )
    return stream.getvalue()
