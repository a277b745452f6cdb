"""Which of a round's candidates go on, and why."""

from collections.abc import Sequence

from netwright.core.pareto import LATENCY_PRICE, Point, dominates, ranks, select
from netwright.engine.ledger import Candidate

FLOOR = 0.6  # of the best score: a model below it is not worth having, however fast
_CHALLENGE = 1.1  # early scores are noisy, so another family must beat the first guess by this factor
_LATE_START = 1.2  # what an early score owes to pretrained weights, beside one from random weights
_QUICK = 0.75  # times the first guess's latency
_LARGER = 1.15  # times the leader's latency
_EARLY_DOUBT = 0.08  # how far a score may trail at the start of training without meaning much
_NOISE = 0.005  # a smaller gain does not take the lead
_HEAD_START, _SETTLED_STEPS = 0.2, 1500  # what an early score may owe to being small, and for how long

Verdicts = dict[Candidate, tuple[bool, str]]


def next_leader(candidates: Sequence[Candidate], leader: Candidate | None, steps: int) -> Candidate:
    """Small networks learn first. So until `steps`, taken by all together, are many, a faster one needs a wide lead."""
    if leader is None or leader not in candidates:
        return max(candidates, key=lambda each: each.point.score)
    head_start = _HEAD_START * max(0, 1 - steps / _SETTLED_STEPS)

    def standing(each: Candidate) -> float:
        return each.point.score - (0 if each is leader else _NOISE + head_start * (each.latency_ms < leader.latency_ms))

    return max(candidates, key=standing)


def by_pareto_rank(candidates: Sequence[Candidate], count: int, leader: Candidate, progress: float) -> Verdicts:
    """`progress` is the share of the rounds' time that has passed: early scores get more benefit of the doubt."""
    points = [candidate.point for candidate in candidates]
    doubt = _EARLY_DOUBT * (1 - progress)
    floor = min(FLOOR * leader.point.score, leader.point.score - doubt)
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
            verdicts[candidate] = True, "it holds the lead"
        elif i == hope:
            verdicts[candidate] = True, f"Pareto rank {rank[i] + 1}, and the best of those larger than the leader"
        elif points[i].score < floor:
            verdicts[candidate] = False, f"under {FLOOR:.0%} of the highest score"
        elif i in kept:
            verdicts[candidate] = True, f"Pareto rank {rank[i] + 1}"
        elif better:
            verdicts[candidate] = False, f"trial {better[0].number} is as fast and as accurate"
        else:
            verdicts[candidate] = False, f"on the front, but {count} others cover it better"
    return verdicts


def redundant(candidates: Sequence[Candidate], leader: Candidate) -> dict[Candidate, Candidate]:
    """Those that would add little to the front, each with one that is about as fast and no less accurate."""
    kept, others = [leader], {}
    for candidate in sorted(candidates, key=lambda each: -each.point.score):
        cost, score = candidate.point
        alike = (
            each
            for each in kept
            if each.point.cost <= _LARGER * cost and each.point.score + _NOISE * (each is leader) >= score
        )
        if better := next(alike, None):
            others[candidate] = better
        else:
            kept.append(candidate)
    return {each: better for each, better in others.items() if each is not leader}


def among_first_guesses(seeds: Sequence[Candidate], families: int) -> Verdicts:
    """The one to lead comes first. Detectors and segmenters that are far faster than the first stay to be judged later,
    since they compete for another part of the front, and learn sooner than they deserve."""
    quick = [each for each in seeds if each.latency_ms < _QUICK * seeds[0].latency_ms and not each.architecture.whole]
    verdicts = _by_family([each for each in seeds if each not in quick], families)
    return verdicts | dict.fromkeys(quick, (True, "a first guess for the fast end of the front"))


def _by_family(seeds: Sequence[Candidate], count: int) -> Verdicts:
    """Families share no weights, so each one kept costs a full share of the training. The first guess, among the
    pretrained and among the others, has the benefit of the doubt. A slower family pays for its latency."""
    if len(seeds) == 1:
        return {seeds[0]: (True, "the only backbone family in training")}
    pretrained, points = [bool(seed.architecture.backbone.source) for seed in seeds], []
    for i, (cost, score) in enumerate(seed.point for seed in seeds):
        score *= _CHALLENGE if i == pretrained.index(pretrained[i]) else 1
        score *= 1 if pretrained[i] else _LATE_START
        points.append(Point(cost, score / max(1, cost / seeds[0].latency_ms) ** LATENCY_PRICE))
    kept = select(points, count)
    losing = f"trial {seeds[kept[0]].number} has the best backbone family, and the budget pays for {count}"
    verdicts = {seeds[i]: (True, "its backbone family is among the best") for i in kept}
    return verdicts | {seed: (False, losing) for seed in seeds if seed not in verdicts}
