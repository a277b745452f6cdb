"""Finding the model that a front lacks most."""

import itertools
from collections.abc import Collection, Mapping

from netwright.core.architecture import Architecture
from netwright.spaces.base import Space
from netwright.strategies.base import Proposal

SPAN = 4.0  # a front's latencies should differ by at least this factor


def fill_gap(
    latencies: Mapping[Architecture, float], space: Space, seen: Collection[Architecture], span: float = SPAN
) -> Proposal[Architecture] | None:
    """A shrunk relative of one of the models: below the fastest until the latencies differ by the factor `span`, and
    then in the widest gap."""
    order = sorted(latencies, key=latencies.__getitem__)
    gaps = sorted(
        ((latencies[faster] / latencies[slower]) ** 0.5, i + 1)
        for i, (faster, slower) in enumerate(itertools.pairwise(order))
    )
    gaps.insert(0 if latencies[order[-1]] < span * latencies[order[0]] else len(gaps), (0.55, 0))
    for factor, i in gaps:
        if (smaller := space.shrink(order[i], factor)) and smaller not in seen:
            return Proposal(smaller, order[i])
    return None
