"""A raw graph for LiteRT, operator by operator.

LiteRT's converter for PyTorch cannot be installed beside current releases of torch, NumPy and Typer, and there is none
for ONNX. LiteRT keeps a feature map's channels last, so each tensor here is in that order or in ONNX's, and is
transposed only when an operator needs the other.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper

from netwright.core.errors import UnconvertibleError
from netwright.deploy.flatbuffer import Flatbuffer, Grid
from netwright.deploy.graphs import attributes, shapes
from netwright.runtime.session import INPUT

_LAST, _FIRST = (0, 2, 3, 1), (0, 3, 1, 2)  # to channels last, and back
_SAME, _VALID = 0, 1
_UNARY = {name: name.upper() for name in ("Abs", "Exp", "Log", "Neg", "Relu", "Sign", "Sqrt", "Tanh")}
_UNARY |= {"Sigmoid": "LOGISTIC", "HardSwish": "HARD_SWISH"}
_BINARY = "Add", "Sub", "Mul", "Div", "Pow"
_RESHAPING = "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"
_IN_INT8 = "Conv", "Add", "Mul", "Resize", "HardSwish"


def to_litert(graph: bytes) -> list[bytes]:
    """Its input is [1, H, W, 3], and its outputs are the raw graph's. What is quantised there runs in int8."""
    return [_Translation(onnx.load_from_string(graph)).run()]


class _Translation:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph, self._file, self._shapes = model.graph, Flatbuffer(), shapes(model)
        self._constants = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
        self._tensors: dict[tuple[str, bool], int] = {}  # by name, and by whether the channels are last
        self._grids: dict[str, Grid] = {}

    def run(self) -> bytes:
        source = self._new(INPUT, last=True)
        for node in self._with_int8_operators():
            kind = node.op_type
            kind = (
                "unary"
                if kind in _UNARY
                else "binary"
                if kind in _BINARY
                else "reshape"
                if kind in _RESHAPING
                else kind
            )
            if not hasattr(self, method := f"_on_{kind.lower()}"):
                raise UnconvertibleError(
                    f"LiteRT has no operator for this model's {kind}. Choose another model or format."
                )
            getattr(self, method)(node, **attributes(node))
        return self._file.finish({INPUT: source}, {each.name: self._get(each.name) for each in self._graph.output})

    def _with_int8_operators(self) -> list[NodeProto]:
        """An operator that reads dequantised tensors alone, and whose result is quantised at once, skips both steps."""
        nodes, makers = list(self._graph.node), {node.output[0]: node for node in self._graph.node}
        sources = {name: node.input[0] for name, node in makers.items() if node.op_type == "DequantizeLinear"}
        reads = Counter(name for node in nodes for name in node.input)
        for node in (each for each in nodes if each.op_type in ("QuantizeLinear", "DequantizeLinear")):
            name = node.output[0] if node.op_type == "QuantizeLinear" else node.input[0]
            self._grids[name] = Grid(self._constants[node.input[1]], self._constants[node.input[2]])
        for step in [each for each in nodes if each.op_type == "QuantizeLinear" and each.input[0] in makers]:
            node = makers[step.input[0]]
            data = node.input[: 1 if node.op_type == "Resize" else None]
            if node.op_type in _IN_INT8 and reads[node.output[0]] == 1 and all(each in sources for each in data):
                node.input[:], node.output[0] = [sources.get(each, each) for each in node.input], step.output[0]
                nodes.remove(step)
        read = {name for node in nodes for name in node.input} | {each.name for each in self._graph.output}
        return [node for node in nodes if not read.isdisjoint(node.output)]

    def _is_last(self, *names: str) -> bool:
        return any((name, True) in self._tensors for name in names)

    def _new(self, name: str, last: bool = False) -> int:
        shape = [self._shapes[name][axis] for axis in _LAST] if last else self._shapes[name]
        self._tensors[name, last] = self._file.tensor(shape, self._grids.get(name))
        return self._tensors[name, last]

    def _get(self, name: str, last: bool = False) -> int:
        if name in self._constants:
            value = self._constants[name]
            value = np.array(value, ndmin=4).transpose(_LAST) if last and value.ndim else value
            return self._file.constant(value, self._grids.get(name))
        if (name, last) not in self._tensors:
            order = self._file.constant(_LAST if last else _FIRST)
            self._file.operator("TRANSPOSE", [self._tensors[name, not last], order], self._new(name, last))
        return self._tensors[name, last]

    def _apply(self, operator: str, x: int, *others: Any, shape: Sequence[int] | None = None) -> int:
        """A step within an operator of ONNX's. `others` are tensors' numbers, or the values of constants."""
        inputs = [x, *(each if isinstance(each, int) else self._file.constant(each) for each in others)]
        output = self._file.tensor(self._file.shape(x) if shape is None else shape)
        return self._file.operator(operator, inputs, output, operator.title() if operator.title() in _BINARY else "")

    def _transposed(self, x: int, order: Sequence[int]) -> int:
        return self._apply("TRANSPOSE", x, list(order), shape=[self._file.shape(x)[axis] for axis in order])

    def _reduced(self, operator: str, x: int, axes: Sequence[int]) -> int:
        shape = [1 if axis in axes else side for axis, side in enumerate(self._file.shape(x))]
        inputs = [x, self._file.constant(axes)]
        return self._file.operator(operator, inputs, self._file.tensor(shape), "Reducer", keepDims=True)

    def _keep(self, node: NodeProto, result: int, last: bool = False) -> None:
        self._tensors[node.output[0], last] = result

    def _first(self, node: NodeProto) -> tuple[int, bool]:
        """Its first input, in the order that it has."""
        last = self._is_last(node.input[0])
        return self._get(node.input[0], last), last

    def _axis(self, node: NodeProto, axis: int, last: bool) -> int:
        axis %= len(self._shapes[node.input[0]])
        return _FIRST[axis] if last else axis

    def _on_unary(self, node: NodeProto, operator: str | None = None, **_: object) -> None:
        x, last = self._first(node)
        self._file.operator(operator or _UNARY[node.op_type], [x], self._new(node.output[0], last))

    def _on_quantizelinear(self, node: NodeProto, **_: object) -> None:
        self._on_unary(node, "QUANTIZE")

    def _on_dequantizelinear(self, node: NodeProto, **_: object) -> None:
        if node.input[0] not in self._constants:
            return self._on_unary(node, "DEQUANTIZE")
        whole, (scale, zero, _axis) = self._constants[node.input[0]], self._grids[node.input[0]]
        self._constants[node.output[0]] = ((whole.T.astype(np.int32) - zero) * scale).T.astype(np.float32)
        return None

    def _on_binary(self, node: NodeProto) -> None:
        ranks = {len(self._shapes[name]) for name in node.input if name not in self._constants}
        last = self._is_last(*node.input) and ranks == {4}
        inputs = [self._get(name, last) for name in node.input]
        self._file.operator(node.op_type.upper(), inputs, self._new(node.output[0], last), node.op_type)

    def _on_clip(self, node: NodeProto) -> None:
        bounds = [float(self._constants[name]) if name else None for name in node.input[1:]]
        if bounds == [0, 6]:
            return self._on_unary(node, "RELU6")
        x, last = self._first(node)
        for operator, bound in zip(("MAXIMUM", "MINIMUM"), bounds, strict=False):
            x = x if bound is None else self._apply(operator, x, bound)
        return self._keep(node, x, last)

    def _on_hardsigmoid(self, node: NodeProto, alpha: float, beta: float = 0.5) -> None:
        x, last = self._first(node)
        x = self._apply("ADD", self._apply("MUL", x, 6 * alpha), 6 * beta)
        self._keep(node, self._apply("MUL", self._apply("RELU6", x), 1 / 6), last)

    def _on_erf(self, node: NodeProto) -> None:
        """To within 4e-4, as in the usual approximation of GELU."""
        x, last = self._first(node)
        factor = self._apply("ADD", self._apply("MUL", self._apply("MUL", x, x), 0.10091), 2 / math.sqrt(math.pi))
        self._keep(node, self._apply("TANH", self._apply("MUL", x, factor)), last)

    def _on_batchnormalization(self, node: NodeProto, epsilon: float = 1e-5, **_: object) -> None:
        weight, bias, mean, variance = (self._constants[name] for name in node.input[1:])
        gain, last = weight / np.sqrt(variance + epsilon), len(self._shapes[node.input[0]]) == 4
        self._keep(
            node, self._apply("ADD", self._apply("MUL", self._get(node.input[0], last), gain), bias - mean * gain), last
        )

    def _on_layernormalization(self, node: NodeProto, epsilon: float = 1e-5, **_: object) -> None:
        x, axes = self._get(node.input[0]), [len(self._shapes[node.input[0]]) - 1]
        x = self._apply("SUB", x, self._reduced("MEAN", x, axes))
        variance = self._apply("ADD", self._reduced("MEAN", self._apply("MUL", x, x), axes), epsilon)
        x = self._apply("MUL", self._apply("MUL", x, self._apply("RSQRT", variance)), self._get(node.input[1]))
        self._keep(node, self._apply("ADD", x, self._get(node.input[2])))

    def _padded(
        self, node: NodeProto, reach: Sequence[int], strides: Sequence[int], pads: Sequence[int], fill: float = 0
    ) -> tuple[int, int]:
        """The input of a sliding window, and its padding. With a stride, LiteRT's own is not centred as ONNX's is."""
        name, x = node.input[0], self._get(node.input[0], last=True)
        inner, outer = (np.array(self._shapes[each][2:]) for each in (name, node.output[0]))
        total = np.maximum((outer - 1) * strides + reach - inner, pads[:2])
        if not total.any():
            return x, _VALID
        if (total // 2 == pads[:2]).all() and (outer == -(-inner // strides)).all() and not math.isnan(fill):
            return x, _SAME
        margins = self._file.constant([(0, 0), *zip(pads[:2], total - pads[:2], strict=True), (0, 0)])
        padded = self._file.tensor([1, *(inner + total).tolist(), self._shapes[name][1]], self._grids.get(name))
        if fill < 0:
            return self._file.operator("PADV2", [x, margins, self._file.constant([fill])], padded), _VALID
        return self._file.operator("PAD", [x, margins], padded), _VALID

    def _on_conv(
        self,
        node: NodeProto,
        strides: Sequence[int] = (1, 1),
        pads: Sequence[int] = (0, 0),
        dilations: Sequence[int] = (1, 1),
        group: int = 1,
        **_: object,
    ) -> None:
        weight, grid = self._constants[node.input[1]], self._grids.get(node.input[1])
        reach = [(side - 1) * step + 1 for side, step in zip(weight.shape[2:], dilations, strict=True)]
        (x, padding), depthwise = self._padded(node, reach, strides, pads), weight.shape[1] == 1 < group
        filters = self._file.constant(
            weight.transpose((1, 2, 3, 0) if depthwise else _LAST), grid and grid._replace(axis=3 * depthwise)
        )
        if len(node.input) > 2:
            bias = self._get(node.input[2])
        else:
            grid = grid and grid._replace(scale=grid.scale * self._grids[node.input[0]].scale)
            bias = self._file.constant(np.zeros(len(weight), np.int32 if grid else np.float32), grid)
        self._file.operator(
            "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D",
            [x, filters, bias],
            self._new(node.output[0], last=True),
            "DepthwiseConv2D" if depthwise else "Conv2D",
            padding=padding,
            strideH=strides[0],
            strideW=strides[1],
            dilationHFactor=dilations[0],
            dilationWFactor=dilations[1],
            **{"depthMultiplier": len(weight) // group} if depthwise else {},
        )

    def _pooled(
        self,
        operator: str,
        node: NodeProto,
        fill: float,
        kernel_shape: Sequence[int],
        strides: Sequence[int],
        pads: Sequence[int] = (0, 0),
        **_: object,
    ) -> int:
        x, padding = self._padded(node, kernel_shape, strides, pads, fill)
        window = {
            "filterHeight": kernel_shape[0],
            "filterWidth": kernel_shape[1],
            "strideH": strides[0],
            "strideW": strides[1],
        }
        return self._file.operator(operator, [x], self._new(node.output[0], True), "Pool2D", padding=padding, **window)

    def _on_maxpool(self, node: NodeProto, **window: Any) -> None:
        self._pooled("MAX_POOL_2D", node, -6e4, **window)  # the fill is within float16

    def _on_averagepool(self, node: NodeProto, count_include_pad: int = 0, **window: Any) -> None:
        x = self._pooled("AVERAGE_POOL_2D", node, math.nan, **window)  # NaN: always with zeros
        if not count_include_pad:
            sides = self._shapes[node.input[0]][2:], self._shapes[node.output[0]][2:]
            axes = zip(*sides, window["kernel_shape"], window["strides"], window.get("pads", (0, 0)), strict=False)
            gains = [
                size / np.diff((np.arange(outer)[:, None] * stride - pad + (0, size)).clip(0, inner))
                for inner, outer, size, stride, pad in axes
            ]
            self._keep(node, self._apply("MUL", x, np.outer(*gains)[None, :, :, None]), last=True)

    def _on_resize(self, node: NodeProto, mode: bytes, coordinate_transformation_mode: bytes, **_: object) -> None:
        inputs = [self._get(node.input[0], last=True), self._file.constant(self._shapes[node.output[0]][2:])]
        names = (
            ("RESIZE_BILINEAR", "ResizeBilinear")
            if mode == b"linear"
            else ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")
        )
        centred, output = b"half_pixel" in coordinate_transformation_mode, self._new(node.output[0], last=True)
        self._file.operator(names[0], inputs, output, names[1], halfPixelCenters=centred)

    def _reduce(
        self, operator: str, node: NodeProto, x: int, last: bool, keepdims: int = 1, axes: Sequence[int] = (2, 3)
    ) -> None:
        axes = self._constants[node.input[1]].tolist() if len(node.input) > 1 else axes
        x = self._reduced(operator, x, [self._axis(node, axis, last) for axis in axes])
        x = self._apply("SQRT", x) if node.op_type == "ReduceL2" else x
        if not keepdims:
            shape = self._shapes[node.output[0]]
            x = self._apply("RESHAPE", self._transposed(x, _FIRST) if last else x, shape, shape=shape)
        self._keep(node, x, last and bool(keepdims))

    def _on_reducemean(self, node: NodeProto, **options: Any) -> None:
        self._reduce("MEAN", node, *self._first(node), **options)

    _on_globalaveragepool = _on_reducemean

    def _on_reducesum(self, node: NodeProto, **options: Any) -> None:
        self._reduce("SUM", node, *self._first(node), **options)

    def _on_reducel2(self, node: NodeProto, **options: Any) -> None:
        x, last = self._first(node)
        self._reduce("SUM", node, self._apply("MUL", x, x), last, **options)

    def _on_concat(self, node: NodeProto, axis: int) -> None:
        last = self._is_last(*node.input)
        inputs, axis = [self._get(name, last) for name in node.input], self._axis(node, axis, last)
        self._file.operator("CONCATENATION", inputs, self._new(node.output[0], last), "Concatenation", axis=axis)

    def _slice(self, node: NodeProto, output: str, starts: dict[int, int]) -> None:
        """`starts` are by axis. The size is the output's."""
        x, last = self._first(node)
        corner, part = np.zeros(len(self._file.shape(x)), int), self._new(output, last)
        for axis, start in starts.items():
            corner[self._axis(node, axis, last)] = start % self._shapes[node.input[0]][axis]
        self._file.operator(
            "SLICE", [x, self._file.constant(corner), self._file.constant(self._file.shape(part))], part
        )

    def _on_slice(self, node: NodeProto) -> None:
        starts, _, axes, *steps = (self._constants[name].tolist() for name in node.input[1:])
        if steps and set(steps[0]) != {1}:
            raise UnconvertibleError("LiteRT has no operator for this model's slices. Choose another model or format.")
        self._slice(node, node.output[0], dict(zip(axes, starts, strict=True)))

    def _on_gather(self, node: NodeProto, axis: int = 0) -> None:
        self._file.operator("GATHER", list(map(self._get, node.input)), self._new(node.output[0]), "Gather", axis=axis)

    def _on_reshape(self, node: NodeProto, **_: object) -> None:
        shape = self._shapes[node.output[0]]
        self._keep(node, self._apply("RESHAPE", self._get(node.input[0]), shape, shape=shape))

    def _on_expand(self, node: NodeProto) -> None:
        shape = self._shapes[node.output[0]]
        self._keep(node, self._apply("MUL", self._get(node.input[0]), np.ones(shape), shape=shape))

    def _on_transpose(self, node: NodeProto, perm: Sequence[int]) -> None:
        self._keep(node, self._transposed(self._get(node.input[0]), perm))

    def _on_softmax(self, node: NodeProto, axis: int = -1) -> None:
        x, order = self._get(node.input[0]), list(range(len(self._shapes[node.input[0]])))
        order[axis], order[-1] = order[-1], order[axis]
        x = x if order == sorted(order) else self._transposed(x, order)
        x = self._file.operator("SOFTMAX", [x], self._file.tensor(self._file.shape(x)), "Softmax", beta=1.0)
        self._keep(node, x if order == sorted(order) else self._transposed(x, order))

    def _on_matmul(self, node: NodeProto) -> None:
        self._file.operator("BATCH_MATMUL", list(map(self._get, node.input)), self._new(node.output[0]), "BatchMatMul")

    def _on_gemm(self, node: NodeProto, transB: int = 0, **_: object) -> None:
        weight = self._constants[node.input[1]]
        inputs = [
            self._get(node.input[0]),
            self._file.constant(weight if transB else weight.T),
            *map(self._get, node.input[2:]),
        ]
        self._file.operator("FULLY_CONNECTED", inputs, self._new(node.output[0]), "FullyConnected")
