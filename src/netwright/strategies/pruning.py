"""Partial Order Pruning (arXiv 1903.03777)."""

import functools
import itertools
from collections.abc import Callable, Sequence

from netwright.core.decisions import Design
from netwright.strategies.base import Result


class PartialOrderPruning[T: Design]:
    """A cut-down version of a trained network is assumed to score no higher than it. So once something cheaper has
    matched that network, the version can only reach the front by being cheaper still."""

    def __init__(self, precedes: Callable[[T, T], bool]) -> None:
        self._precedes = precedes
        self._matched_by: dict[T, Result[T]] = {}

    def tell(self, results: Sequence[Result[T]]) -> None:
        for trained in results:
            as_good = (other for other in results if other.point.score >= trained.point.score)
            self._matched_by[trained.architecture] = min(as_good, key=lambda other: other.point.cost)

    def objection(self, architecture: T, cost: float) -> str | None:
        for trained, cheapest in self._matched_by.items():
            if (
                cheapest.architecture != trained
                and cost >= cheapest.point.cost
                and self._precedes(architecture, trained)
            ):
                rival = cheapest.architecture.name
                return f"partial order: a cut-down {trained.name}, which {rival} matched at no more than this cost"
        return None


class OrderCheck[T: Design]:
    """Counts the trained pairs in which the cut-down version scored higher. A pair counts once, as last scored."""

    def __init__(self, precedes: Callable[[T, T], bool]) -> None:
        self._precedes = functools.cache(precedes)
        self._broken: dict[tuple[T, T], bool] = {}

    def tell(self, results: Sequence[Result[T]]) -> None:
        for small, large in itertools.permutations(results, 2):
            if self._precedes(small.architecture, large.architecture):
                self._broken[small.architecture, large.architecture] = small.point.score > large.point.score

    @property
    def pairs(self) -> int:
        return len(self._broken)

    @property
    def violations(self) -> int:
        return sum(self._broken.values())
