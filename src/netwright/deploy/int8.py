"""An int8 graph that stays close to its original."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from netwright.core.errors import UnconvertibleError
from netwright.core.images import Pixels
from netwright.deploy.precision import Scheme, quantisable, to_int8
from netwright.deploy.raw import cut
from netwright.deploy.simulation import Simulation, can_simulate

_MEASURED_IMAGES, _STEPS = 2, 200
_BEFORE_TRAINING, _AFTER_TRAINING = (0.1,), (0.3, 0.5, 0.75)  # shares of the layers to leave in float


class Attempt(NamedTuple):
    graph: bytes
    account: str  # of how it was made


def attempts(graph: bytes, images: Sequence[Pixels], scheme: Scheme, *, raw: bool) -> Iterator[Attempt]:
    """Ever closer and slower int8 versions of a float32 graph, or of a raw graph. Each is made when it is asked for.

    After the plain one, the layers whose rounding does most harm stay in float. Then the rest are trained with their
    rounding. Then more stay in float.
    """
    planes = [each.transpose(0, 3, 1, 2).astype(np.float32, order="C") for each in images]
    inputs: Sequence[NDArray[Any]] = planes if raw else images
    yield Attempt(to_int8(graph, inputs, scheme), "in int8")
    try:
        network = graph if raw else cut(graph).graph
    except UnconvertibleError:
        network = None
    layers = quantisable(onnx.load_from_string(network or graph).graph.node)
    if not (network and can_simulate(network)):
        yield from _with_float_layers(graph, inputs, scheme, [[each.name] for each in layers], _AFTER_TRAINING)
        return
    original = Simulation(network)
    harms = Simulation(to_int8(network, planes, scheme), original).harms(planes[:_MEASURED_IMAGES])
    touching = _touching(layers)
    worst = [touching(name) for name in sorted(harms, key=lambda name: -harms[name])]
    yield from _with_float_layers(graph, inputs, scheme, worst, _BEFORE_TRAINING)
    kept = _first(worst, _BEFORE_TRAINING[-1])
    trained = Simulation(to_int8(network, planes, scheme, kept), original).train(planes, _STEPS)
    yield Attempt(
        _with_integers(to_int8(graph, inputs, scheme, kept), trained),
        f"trained in int8, with {len(kept)} more layers in float",
    )
    yield from _with_float_layers(graph, inputs, scheme, worst, _AFTER_TRAINING)


def _touching(layers: Sequence[onnx.NodeProto]) -> Callable[[str], list[str]]:
    """A tensor is rounded unless the layer that makes it and all that read it are in float."""
    return lambda tensor: [each.name for each in layers if tensor in (*each.input, *each.output)]


def _first(groups: Sequence[Sequence[str]], share: float) -> set[str]:
    """The first groups' layers, as many as make up `share` of all."""
    unions = list(itertools.accumulate(groups, set.union, initial=set[str]()))
    return next(each for each in unions if len(each) >= share * len(unions[-1]))


def _with_float_layers(
    graph: bytes,
    inputs: Sequence[NDArray[Any]],
    scheme: Scheme,
    worst: Sequence[Sequence[str]],
    shares: Sequence[float],
) -> Iterator[Attempt]:
    for kept in (_first(worst, share) for share in shares):
        yield Attempt(to_int8(graph, inputs, scheme, kept), f"in int8, with {len(kept)} more layers in float")


def _with_integers(graph: bytes, tensors: Mapping[str, NDArray[Any]]) -> bytes:
    model = onnx.load_from_string(graph)
    for each in model.graph.initializer:
        if each.name in tensors:
            each.CopyFrom(numpy_helper.from_array(tensors[each.name], each.name))
    return model.SerializeToString()
