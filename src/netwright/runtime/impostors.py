"""How alike an embedder finds different identities, from which follows the threshold for a rate of false matches."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

DECADES = 10  # a table has the cosines that impostor pairs pass at the rates 0.1, 0.01, ...
_MOST_IMAGES = 2500
_COPY = 0.9999  # a pair that is so alike is one image under two names
_LEAST_PAIRS = 20  # of identities, from which a rate can be counted


def impostor_cosines(embeddings: NDArray[Any], identities: NDArray[Any]) -> tuple[float, ...]:
    """The table, or nothing without two identities. Rates too low to count come from an exponential tail in Fisher's
    z, which is heavier than a normal one."""
    some = np.random.default_rng(0).permutation(len(identities))[:_MOST_IMAGES]
    embeddings, identities = embeddings[some], np.unique(identities[some], return_inverse=True)[1]
    cosines = (embeddings @ embeddings.T)[identities[:, None] < identities]
    if not len(z := np.arctanh(cosines[cosines < _COPY].clip(-_COPY))):
        return ()
    count, rates = int(identities.max()) + 1, 0.1 ** np.arange(1, DECADES + 1)
    countable = min(0.5, _LEAST_PAIRS / math.comb(count, 2))
    start, *counted = np.quantile(z, 1 - np.maximum([countable, *rates], countable))
    scale = (z[z >= start] - start).mean()
    return tuple(np.tanh(counted + scale * np.log(np.maximum(countable / rates, 1))).tolist())


def threshold(table: Sequence[float], images: int, false_match_rate: float) -> float:
    """A stranger is compared with each of a gallery's images, so each comparison gets its share of the rate."""
    return float(np.interp(math.log10(images / false_match_rate), range(1, DECADES + 1), table))
