"""Which of a round's candidates go on, and why."""

from collections.abc import Sequence

from netwright.core.pareto import dominates, ranks, select
from netwright.engine.ledger import Candidate

_FLOOR = 0.6  # of the best score: a model below it is not worth having, however fast
_CHALLENGE = 1.1  # early scores are noisy, so another family must beat the first guess by this factor
_LARGER = 1.15  # times the leader's latency
_EARLY_DOUBT = 0.08  # how far a score may trail at the start of training without meaning much
_NOISE = 0.005  # a smaller gain does not take the lead

Verdicts = dict[Candidate, tuple[bool, str]]


def next_leader(candidates: Sequence[Candidate], leader: Candidate | None) -> Candidate:
    return max(candidates, key=lambda each: each.point.score + _NOISE * (each is leader))


def by_pareto_rank(candidates: Sequence[Candidate], count: int, leader: Candidate, progress: float) -> Verdicts:
    """`progress` is the share of the schedule that has passed: early scores get more benefit of the doubt."""
    points = [candidate.point for candidate in candidates]
    doubt = _EARLY_DOUBT * (1 - progress)
    floor = min(_FLOOR * leader.point.score, leader.point.score - doubt)
    # Larger networks learn later. Without a place for one, the population only ever gets smaller.
    larger = [
        i
        for i, p in enumerate(points)
        if p.cost > _LARGER * leader.point.cost and p.score >= leader.point.score - doubt
    ]
    hope = max(larger, key=lambda i: points[i].score, default=None)
    preferred = [candidates.index(leader), hope, *select(points, count, floor=floor)]
    kept, rank = [i for i in dict.fromkeys(preferred) if i is not None][:count], ranks(points)
    verdicts: Verdicts = {}
    for i, candidate in enumerate(candidates):
        better = [other for other in candidates if dominates(other.point, candidate.point)]
        if i == kept[0]:
            verdicts[candidate] = True, "it leads on score"
        elif i == hope:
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
