"""From a torch module to the bytes of model.onnx."""

import copy
import io
import warnings
from collections.abc import Sequence

import torch
from torch import nn

from netwright.core.images import Size
from netwright.nets.network import Network
from netwright.nets.standardising import fold_standardisation
from netwright.runtime.session import INPUT

OPSET = 18


def portable(network: Network) -> Network:
    """A copy as it is exported."""
    copied = copy.deepcopy(network).to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    fold_standardisation(copied)
    return copied


def export_onnx(graph: nn.Module, size: Size, output_names: Sequence[str]) -> bytes:
    """`graph` is on the CPU, and takes uint8 [N, H, W, 3]."""
    return export_module(graph, torch.zeros(1, size[1], size[0], 3, dtype=torch.uint8), output_names)


def export_module(graph: nn.Module, example: torch.Tensor, output_names: Sequence[str] = ()) -> bytes:
    """This uses the tracing exporter. The newer one takes seconds for each model, and a search exports dozens."""
    stream = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # it warns of its age, and of each fixed size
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
