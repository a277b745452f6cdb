"""A machine's speed at each kind of work, fitted to the times of a bundle of probe networks.

The probes are real exports with their weights set to zero, so they take the same time and compress to almost nothing.
`benchmarks/probes.py` makes the bundle.
"""

import functools
import json
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import resources
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from netwright.core.errors import UnconvertibleError
from netwright.core.files import Value
from netwright.core.images import PADDING
from netwright.deploy.conversion import open_in
from netwright.deploy.features import features
from netwright.deploy.timing import LatencyMeter, describe_machine
from netwright.runtime.card import Latency

BUNDLE = "probes.tar.xz"
_FOLDS, _TURNS = 10, 5
_Amounts = Mapping[str, float]


class Profile(Value):
    format: Literal[1] = 1
    machine: Latency
    costs: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = Field(min_length=1)  # ms for one of each
    probes: int
    median_error: float  # relative, on probes left out of the fit

    def predict(self, graph: bytes) -> float:
        """Milliseconds for an input on which nothing is found."""
        return max(_total(self.costs, features(graph)), 1e-3)

    @classmethod
    def measure(cls, runtime: str, threads: int, progress: Callable[[int, int], None]) -> Self:
        machine, meter, amounts, ratios = describe_machine(runtime, threads), LatencyMeter(), [], []
        for done, (total, (width, height), work, graph) in enumerate(probes()):
            progress(done, total)
            try:
                infer = open_in(graph, threads, runtime)
            except UnconvertibleError:  # so a search for this runtime will meet no such network
                continue
            call = functools.partial(infer, np.full((1, height, width, 3), PADDING, np.uint8))
            ratios.append(meter.measure_ms([call], _TURNS) / meter.usual_ms)
            amounts.append(work)
        progress(total, total)
        meter.recalibrate()
        times, errors = np.array(ratios) * meter.usual_ms, []
        for fold in range(_FOLDS):
            others = [i for i in range(len(times)) if i % _FOLDS != fold]
            costs = fit([amounts[i] for i in others], times[others])
            errors += [abs(_total(costs, amounts[i]) / times[i] - 1) for i in range(fold, len(times), _FOLDS)]
        return cls(
            machine=machine.replace(predicted=True),
            costs=fit(amounts, times),
            probes=len(times),
            median_error=float(np.median(errors)),
        )


def probes() -> Iterator[tuple[int, tuple[int, int], _Amounts, bytes]]:
    """How many there are, and each one's input size, features and graph."""
    with resources.files(__package__).joinpath(BUNDLE).open("rb") as stream, tarfile.open(None, "r|xz", stream) as tar:
        files = (file.read() for member in tar if (file := tar.extractfile(member)))
        index = json.loads(next(files))
        for entry, graph in zip(index, files, strict=True):
            yield len(index), entry["size"], entry["features"], graph


def fit(amounts: Sequence[_Amounts], times: NDArray[np.float64]) -> dict[str, float]:
    """The costs, none negative, with the least squared relative error. Coordinate descent finds them."""
    names = sorted({name for each in amounts for name, amount in each.items() if amount})
    table = np.array([[each.get(name, 0) for name in names] for each in amounts]) / times[:, None]
    norms = np.linalg.norm(table, axis=0)
    gram, target, costs = (table / norms).T @ (table / norms), (table / norms).sum(0), np.zeros(len(names))
    for _ in range(600):
        for i in range(len(names)):
            costs[i] = max(0, costs[i] + target[i] - gram[i] @ costs)
    return {name: cost for name, cost in zip(names, (costs / norms).tolist(), strict=True) if cost > 0}


def _total(costs: _Amounts, amounts: _Amounts) -> float:
    return sum(cost * amounts.get(name, 0) for name, cost in costs.items())
