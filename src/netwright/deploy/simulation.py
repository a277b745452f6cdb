"""A quantised raw graph, computed in torch: to find which roundings harm it, and to train it with them."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import numpy_helper
from torch import Tensor
from torch.nn import functional

from netwright.deploy.graphs import attributes, shapes
from netwright.runtime.session import INPUT

_RATE = 0.03  # of Adam, in steps of a weight's own rounding
_SHIFT = 0.15  # of an image's side, at most, by which training moves it


def _sides(pads: Sequence[int]) -> tuple[int, ...]:
    return tuple(pads[:2])


def _slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor, steps: Tensor | None = None) -> Tensor:
    parts = [slice(None)] * x.ndim
    for i, axis in enumerate(axes.tolist()):
        parts[axis] = slice(int(starts[i]), int(ends[i]), None if steps is None else int(steps[i]))
    return x[tuple(parts)]


def _mean(x: Tensor, axes: Sequence[int] = (2, 3), keepdims: int = 1, **_: object) -> Tensor:
    return x.mean(list(axes), bool(keepdims))


_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Div": torch.div,
    "Exp": torch.exp,
    "Sqrt": torch.sqrt,
    "Relu": torch.relu,
    "Clip": torch.clamp,
    "Sigmoid": torch.sigmoid,
    "MatMul": torch.matmul,
    "HardSwish": functional.hardswish,
    "HardSigmoid": lambda x, alpha, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Slice": _slice,
    "Transpose": lambda x, perm: x.permute(perm),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "ReduceMean": _mean,
    "GlobalAveragePool": _mean,
    "ReduceL2": lambda x, axes, keepdims=1, **_: x.norm(dim=axes, keepdim=bool(keepdims)),
    "Gemm": lambda x, weight, bias=None, transB=0, **_: functional.linear(x, weight if transB else weight.T, bias),
    "BatchNormalization": lambda x, weight, bias, mean, variance, epsilon, **_: functional.batch_norm(
        x, mean, variance, weight, bias, eps=epsilon
    ),
    "Conv": lambda x, weight, bias=None, *, strides, pads, dilations, group, **_: torch.conv2d(
        x, weight, bias, strides, _sides(pads), dilations, group
    ),
    "MaxPool": lambda x, *, kernel_shape, strides, pads, ceil_mode=0, **_: functional.max_pool2d(
        x, kernel_shape, strides, _sides(pads), ceil_mode=bool(ceil_mode)
    ),
}
_SHAPED: dict[str, Callable[..., Any]] = {  # which take their outputs' shapes in place of further inputs
    "Reshape": lambda x, shapes, **_: x.reshape(shapes[0]),
    "Flatten": lambda x, shapes, **_: x.reshape(shapes[0]),
    "Expand": lambda x, shapes: x.expand(shapes[0]),
    "Resize": lambda x, shapes, mode, **_: functional.interpolate(
        x, shapes[0][2:], mode="bilinear" if mode == b"linear" else "nearest"
    ),
}
_STORED = "_quantized"  # ends the name of a weight's integers
_ROUNDING = "QuantizeLinear", "DequantizeLinear"


def can_simulate(graph: bytes) -> bool:
    return {node.op_type for node in onnx.load_from_string(graph).graph.node} <= {*_OPERATORS, *_SHAPED, *_ROUNDING}


class Simulation:
    def __init__(self, graph: bytes, original: Simulation | None = None) -> None:
        """`original` is of the graph before it was quantised."""
        model, self._original = onnx.load_from_string(graph), original or self
        self._nodes, self._shapes = [(node, attributes(node)) for node in model.graph.node], shapes(model)
        self._outputs = [each.name for each in model.graph.output]
        self._values = {each.name: torch.tensor(numpy_helper.to_array(each)) for each in model.graph.initializer}
        self._kinds = {name: value.dtype for name, value in self._values.items()}
        self._clipping = {node.output[0]: node for node, _ in self._nodes if node.op_type in ("Relu", "Clip")}
        self._activations = [node.input[0] for node, _ in self._nodes if node.op_type == "QuantizeLinear"]
        stored = (node.input[0] for node, _ in self._nodes if node.op_type == "DequantizeLinear")
        self._trained = [name for name in stored if name in self._values]

    def __call__(self, image: Tensor, rounding: Collection[str] | None = None) -> dict[str, Tensor]:
        """Only the tensors in `rounding` are rounded and clipped; by default, all."""
        values = self._values | {INPUT: image.contiguous(memory_format=torch.channels_last)}
        for node, options in self._nodes:
            inputs, kind = [values.get(name) for name in node.input], node.op_type
            if kind in _ROUNDING:
                x, scale, zero = (values[name] for name in node.input)
                name = node.input[0].removesuffix(_STORED)
                exact = rounding is not None and name not in rounding
                if kind == "QuantizeLinear":
                    result = self._original._activated(name, x) if exact else _on_grid(x, scale, zero)
                elif exact and name in self._original._values:
                    result = self._original._values[name]
                elif node.input[0] in self._values:
                    result = _spread(scale, x) * _rounded(x.float())
                else:
                    result = x
            elif kind in _SHAPED:
                result = _SHAPED[kind](inputs[0], [self._shapes[name] for name in node.output], **options)
            else:
                result = _OPERATORS[kind](*inputs, **options)
            values.update(zip(node.output, result if isinstance(result, tuple) else [result], strict=True))
        return {name: values[name] for name in self._outputs}

    def _activated(self, name: str, x: Tensor) -> Tensor:
        """Quantising drops a ReLU whose work the rounding's own range does."""
        node = self._clipping.get(name)
        return _OPERATORS[node.op_type](x, *map(self._values.get, node.input[1:])) if node else x

    @torch.no_grad()
    def harms(self, images: Sequence[NDArray[np.float32]]) -> dict[str, float]:
        """How far the outputs move when each activation, and each layer's weights or biases, alone are rounded."""
        names = *self._activations, *(name.removesuffix(_STORED) for name in self._trained)
        exact = [(image, self(image, ())) for image in map(torch.from_numpy, images)]
        return {name: sum(float(_distance(self(x, [name]), wanted)) for x, wanted in exact) for name in names}

    def train(self, images: Sequence[NDArray[np.float32]], steps: int) -> dict[str, NDArray[Any]]:
        """Quantisation-aware training towards the original's outputs, without labels. Returns the new integers."""
        rng, most = np.random.default_rng(0), {name: self._values[name].abs().max() for name in self._trained}
        self._values |= (trained := {name: self._values[name].float().requires_grad_() for name in self._trained})
        weights, biases = ([each for each in trained.values() if (each.ndim > 1) == many] for many in (True, False))
        groups: list[dict[str, Any]] = [{"params": weights}, {"params": biases, "lr": 100 * _RATE}]
        optimiser = torch.optim.Adam(groups, _RATE, eps=1e-12, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        for _ in range(steps):
            image = torch.from_numpy(images[int(rng.integers(len(images)))])
            image = image.roll((rng.uniform(-_SHIFT, _SHIFT, 2) * image.shape[2:]).astype(int).tolist(), (2, 3))
            with torch.no_grad():
                wanted = self._original(image)
            optimiser.zero_grad()
            _distance(self(image), wanted).backward()
            optimiser.step()
            schedule.step()
        bounded = {
            name: each.clamp(-most[name], most[name]) if each.ndim > 1 else each for name, each in trained.items()
        }
        return {name: each.detach().round().to(self._kinds[name]).numpy() for name, each in bounded.items()}


def _spread(scale: Tensor, x: Tensor) -> Tensor:
    return scale.reshape(-1, *[1] * (x.ndim - 1))


def _rounded(x: Tensor) -> Tensor:
    """Gradients pass as if it were not."""
    return x + (x.round() - x).detach()


def _on_grid(x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    limits = torch.iinfo(zero.dtype)
    return torch.fake_quantize_per_tensor_affine(x, float(scale), int(zero), limits.min, limits.max)


def _distance(found: dict[str, Tensor], wanted: dict[str, Tensor]) -> Tensor:
    """Between two sets of raw outputs, in what decides the results."""
    if "logits" in found:
        return functional.kl_div(
            found["logits"].log_softmax(1), wanted["logits"].softmax(1), reduction="sum"
        ) / math.prod(found["logits"].shape[2:])
    if "embedding" in found:
        return (found["embedding"] - wanted["embedding"]).square().sum()
    scores = (found["scores"].clamp(min=1e-8).sqrt() - wanted["scores"].sqrt()).square().sum()
    if "boxes" not in found:
        return scores
    boxes, weights = wanted["boxes"], wanted["scores"].amax(1)[..., None].square()
    moves = (found["boxes"] - boxes) / (boxes[..., 2:] - boxes[..., :2]).clamp(min=4).repeat(1, 1, 2)
    maps = ((found[name] - each).square().mean() / each.var() for name, each in wanted.items() if name.endswith("_map"))
    return scores + 10 * ((weights * moves.square()).sum() + sum(maps))
