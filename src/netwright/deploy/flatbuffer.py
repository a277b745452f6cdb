"""Writes LiteRT's file format, through the schema that comes with LiteRT."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netwright.core.errors import optional


class Grid(NamedTuple):
    """What a quantised tensor's integers stand for."""

    scale: NDArray[np.float32]  # one, or one for each place along `axis`
    zero: NDArray[Any]
    axis: int = 0


class Flatbuffer:
    """One graph. Tensors go by their numbers."""

    def __init__(self) -> None:
        self._schema = optional("ai_edge_litert.schema_py_generated", "litert")
        self._graph = self._new("SubGraph", name="main", tensors=[], operators=[])
        self._buffers, self._codes = [self._new("Buffer")], list[int]()

    def shape(self, tensor: int) -> tuple[int, ...]:
        return tuple(self._graph.tensors[tensor].shape)

    def tensor(self, shape: Sequence[int], grid: Grid | None = None, kind: str | None = None) -> int:
        kind = getattr(self._schema.TensorType, (kind or ("int8" if grid else "float32")).upper())
        tensor = self._new("Tensor", shape=list(shape), type=kind, name=f"t{len(self._graph.tensors)}")
        if grid:
            scale, zero = grid.scale.ravel(), np.broadcast_to(grid.zero, grid.scale.shape).astype(np.int64).ravel()
            fields = {"scale": scale, "zeroPoint": zero, "quantizedDimension": grid.axis}
            tensor.quantization = self._new("QuantizationParameters", **fields)
        self._graph.tensors.append(tensor)
        return len(self._graph.tensors) - 1

    def constant(self, values: ArrayLike, grid: Grid | None = None) -> int:
        array = np.asarray(values)
        array = array.astype({"int64": np.int32, "float64": np.float32}.get(array.dtype.name, array.dtype))
        tensor = self.tensor(array.shape, grid, array.dtype.name)
        self._graph.tensors[tensor].buffer = len(self._buffers)
        self._buffers.append(self._new("Buffer", data=np.frombuffer(array.tobytes(), np.uint8)))
        return tensor

    def operator(self, name: str, inputs: Sequence[int], output: int, options: str = "", /, **fields: object) -> int:
        """`options` names the schema's table for `fields`. Returns `output`."""
        if (code := getattr(self._schema.BuiltinOperator, name)) not in self._codes:
            self._codes.append(code)
        operator = self._new("Operator", opcodeIndex=self._codes.index(code), inputs=list(inputs), outputs=[output])
        if options:
            operator.builtinOptionsType = getattr(self._schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = self._new(f"{options}Options", **fields)
        self._graph.operators.append(operator)
        return output

    def finish(self, inputs: dict[str, int], outputs: dict[str, int]) -> bytes:
        for name, tensor in (inputs | outputs).items():
            self._graph.tensors[tensor].name = name
        self._graph.inputs, self._graph.outputs = list(inputs.values()), list(outputs.values())
        ends = (
            [self._new("TensorMap", name=name, tensorIndex=i) for name, i in each.items()] for each in (inputs, outputs)
        )
        model = self._new(
            "Model",
            version=3,
            subgraphs=[self._graph],
            buffers=self._buffers,
            operatorCodes=[
                self._new("OperatorCode", builtinCode=c, deprecatedBuiltinCode=min(c, 127)) for c in self._codes
            ],
            signatureDefs=[
                self._new("SignatureDef", inputs=next(ends), outputs=next(ends), signatureKey="serving_default")
            ],
        )
        builder = optional("flatbuffers", "litert").Builder(1 << 20)
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _new(self, table: str, /, **fields: object) -> Any:
        return getattr(self._schema, f"{table}T")(**fields)
