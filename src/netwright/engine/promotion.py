"""Which of a round's candidates go on, and why."""

from collections.abc import Sequence

from netwright.core.pareto import dominates, ranks, select
from netwright.engine.ledger import Candidate

_FLOOR = 0.6  # of the best score: a model below it is not worth having, however fast
_CHALLENGE = 1.1  # early scores are noisy, so another family must beat the first guess by this factor
_LARGER, _CLOSE = 1.15, 0.95  # relative to the leader's latency and score

Verdicts = dict[Candidate, tuple[bool, str]]


def by_pareto_rank(candidates: Sequence[Candidate], count: int) -> Verdicts:
    points = [candidate.point for candidate in candidates]
    floor = _FLOOR * max(point.score for point in points)
    kept, rank = select(points, count, floor=floor), ranks(points)
    leader = points[kept[0]]
    # Larger networks learn later, and scores are noisy. Without this the population only ever gets smaller.
    close = [
        i
        for i, point in enumerate(points)
        if point.cost > _LARGER * leader.cost and point.score >= _CLOSE * leader.score
    ]
    hope = max(close, key=lambda i: points[i].score, default=None)
    if hope is not None and hope not in kept and count > 2:
        kept[-1] = hope
    verdicts: Verdicts = {}
    for i, candidate in enumerate(candidates):
        better = [other for other in candidates if dominates(other.point, candidate.point)]
        if i == kept[0]:
            verdicts[candidate] = True, "the highest score"
        elif i == hope and i in kept:
            verdicts[candidate] = True, f"Pareto rank {rank[i] + 1}, and the best of those larger than the leader"
        elif points[i].score < floor:
            verdicts[candidate] = False, f"under {_FLOOR:.0%} of the highest score"
        elif i in kept:
            verdicts[candidate] = True, f"Pareto rank {rank[i] + 1}"
        elif better:
            verdicts[candidate] = False, f"trial {better[0].number} is as fast and as accurate"
        else:
            verdicts[candidate] = False, f"on the front, but {count} others cover it better"
    return verdicts


def by_family(seeds: Sequence[Candidate], count: int) -> Verdicts:
    """Families share no weights, so each one kept costs a full share of the training. `seeds[0]` is the first guess."""
    if len(seeds) == 1:
        return {seeds[0]: (True, "the only backbone family in training")}
    points = [seed.point for seed in seeds]
    points[0] = points[0]._replace(score=_CHALLENGE * points[0].score)
    kept = select(points, count)
    losing = f"trial {seeds[kept[0]].number} has the best backbone family, and the budget pays for {count}"
    return {
        seed: (True, "its backbone family is among the best") if i in kept else (False, losing)
        for i, seed in enumerate(seeds)
    }
