"""Dominance between (cost, score) points. Cost is minimised and score is maximised, everywhere."""

import math
from collections.abc import Sequence
from typing import NamedTuple

LATENCY_PRICE = 0.07  # MnasNet's exponent (arXiv 1807.11626): twice the latency is worth 5% of the score


class Point(NamedTuple):
    cost: float
    score: float


def dominates(a: Point, b: Point) -> bool:
    return a.cost <= b.cost and a.score >= b.score and a != b


def ranks(points: Sequence[Point]) -> list[int]:
    """Non-dominated sorting: 0 for the front, 1 for the front of what remains, and so on."""
    order = sorted(range(len(points)), key=lambda i: (points[i].cost, -points[i].score))
    result = [0] * len(points)
    for position, i in enumerate(order):
        result[i] = max((result[j] + 1 for j in order[:position] if dominates(points[j], points[i])), default=0)
    return result


def front(points: Sequence[Point]) -> list[Point]:
    """The distinct points that nothing dominates, cheapest first."""
    kept: list[Point] = []
    for point in sorted(points, key=lambda point: (point.cost, -point.score)):
        if not kept or point.score > kept[-1].score:
            kept.append(point)
    return kept


def hypervolume(points: Sequence[Point], reference: Point) -> float:
    """The area that `points` dominate up to `reference`, with cost on a log axis."""
    area, best = 0.0, reference.score
    for point in sorted(points):
        if point.cost < reference.cost and point.score > best:
            area += math.log(reference.cost / point.cost) * (point.score - best)
            best = point.score
    return area


def select(points: Sequence[Point], count: int, *, floor: float = 0.0) -> list[int]:
    """Indices of the `count` points most worth keeping, the highest score first.

    Lower ranks go first. Within a rank, the next point is the one that adds most hypervolume above the score
    `floor`, which spreads the choice along the front. Points under the floor come last.
    """
    if not points:
        return []
    rank = ranks(points)
    reference = Point(2 * max(point.cost for point in points), floor)
    chosen = [max(range(len(points)), key=lambda i: (points[i].score, -points[i].cost))]

    def fitness(i: int) -> tuple[bool, int, float, float]:
        peers = [points[j] for j in chosen if rank[j] == rank[i]]
        return points[i].score >= floor, -rank[i], hypervolume([*peers, points[i]], reference), points[i].score

    while len(chosen) < min(count, len(points)):
        chosen.append(max((i for i in range(len(points)) if i not in chosen), key=fitness))
    return chosen
