"""Pure functions that rank candidates, drop them, and find the gaps in a front."""

import itertools
from collections.abc import Collection, Mapping, Sequence

from netwright.core.architecture import Architecture
from netwright.core.pareto import LATENCY_PRICE, Point, dominates, ranks, select
from netwright.engine.policy import SearchPolicy
from netwright.engine.trial_log import Candidate
from netwright.spaces.base import Space
from netwright.strategies.base import Proposal

_CHALLENGE = 1.1  # early scores are noisy, so another family must beat the seed architecture by this factor
_LATE_START = 1.2  # what an early score owes to pretrained weights, beside one from random weights
_QUICK = 0.75  # times the seed architecture's latency
_LARGER = 1.15  # times the incumbent's latency
_HEAD_START, _SETTLED_STEPS = 0.2, 1500  # what an early score may owe to being small, and for how long

Verdicts = dict[Candidate, tuple[bool, str]]


def next_incumbent(
    candidates: Sequence[Candidate], incumbent: Candidate | None, steps: int, policy: SearchPolicy
) -> Candidate:
    """Small networks learn first. So until `steps`, taken by all together, are many, a faster one needs a wide lead."""
    if incumbent is None or incumbent not in candidates:
        return max(candidates, key=lambda each: each.point.score)
    head_start = _HEAD_START * max(0, 1 - steps / _SETTLED_STEPS)

    def standing(each: Candidate) -> float:
        return each.point.score - (
            0 if each is incumbent else policy.score_noise + head_start * (each.latency_ms < incumbent.latency_ms)
        )

    return max(candidates, key=standing)


def by_pareto_rank(
    candidates: Sequence[Candidate], incumbent: Candidate, progress: float, policy: SearchPolicy
) -> Verdicts:
    """`progress` is the share of the rounds' time that has passed: early scores get more benefit of the doubt."""
    points, count = [candidate.point for candidate in candidates], policy.survivors
    doubt = policy.early_margin * (1 - progress)
    floor = min(policy.score_floor * incumbent.point.score, incumbent.point.score - doubt)
    # Larger networks learn later. Without a place for one, the population only ever gets smaller.
    least = Point(_LARGER * incumbent.point.cost, incumbent.point.score - doubt)
    larger = [i for i, point in enumerate(points) if point.cost > least.cost and point.score >= least.score]
    hope = max(larger, key=lambda i: points[i].score, default=None)
    preferred = [candidates.index(incumbent), hope, *select(points, count, floor=floor)]
    kept, rank = [i for i in dict.fromkeys(preferred) if i is not None][:count], ranks(points)
    verdicts: Verdicts = {}
    for i, candidate in enumerate(candidates):
        better = [other for other in candidates if dominates(other.point, candidate.point)]
        if i == kept[0]:
            verdicts[candidate] = True, "it is the best so far"
        elif i == hope:
            verdicts[candidate] = True, f"Pareto rank {rank[i] + 1}, and the best of those larger than the best so far"
        elif points[i].score < floor:
            verdicts[candidate] = False, f"under {policy.score_floor:.0%} of the highest score"
        elif i in kept:
            verdicts[candidate] = True, f"Pareto rank {rank[i] + 1}"
        elif better:
            verdicts[candidate] = False, f"trial {better[0].number} is as fast and as accurate"
        else:
            verdicts[candidate] = False, f"on the front, but {count} others cover it better"
    return verdicts


def redundant(
    candidates: Sequence[Candidate], incumbent: Candidate, policy: SearchPolicy
) -> dict[Candidate, Candidate]:
    """Those that would add little to the front, each with one that is about as fast and no less accurate."""
    kept, others = [incumbent], {}
    for candidate in sorted(candidates, key=lambda each: -each.point.score):
        cost, score = candidate.point
        alike = (
            each
            for each in kept
            if each.point.cost <= _LARGER * cost
            and each.point.score + policy.score_noise * (each is incumbent) >= score
        )
        if better := next(alike, None):
            others[candidate] = better
        else:
            kept.append(candidate)
    return {each: better for each, better in others.items() if each is not incumbent}


def among_seeds(seeds: Sequence[Candidate], families: int) -> Verdicts:
    """The one to lead comes first. Detectors and segmenters that are far faster than the first stay to be judged later,
    since they compete for another part of the front, and learn sooner than they deserve."""
    quick = [
        each for each in seeds if each.latency_ms < _QUICK * seeds[0].latency_ms and not each.architecture.image_level
    ]
    verdicts = _by_family([each for each in seeds if each not in quick], families)
    return verdicts | dict.fromkeys(quick, (True, "a seed architecture for the fast end of the front"))


def _by_family(seeds: Sequence[Candidate], count: int) -> Verdicts:
    """Families share no weights, so each one kept costs a full share of the training. The seed architecture, among the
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


def fill_gap(
    latencies: Mapping[Architecture, float], space: Space, seen: Collection[Architecture], span: float
) -> Proposal[Architecture] | None:
    """A smaller version of one of the models: below the fastest until the latencies differ by the factor `span`, and
    then in the widest gap. A classifier or an embedder that could not share their weights would come too late."""
    order = sorted(latencies, key=latencies.__getitem__)
    gaps = sorted(
        ((latencies[faster] / latencies[slower]) ** 0.5, i + 1)
        for i, (faster, slower) in enumerate(itertools.pairwise(order))
    )
    gaps.insert(0 if latencies[order[-1]] < span * latencies[order[0]] else len(gaps), (0.55, 0))
    for factor, i in gaps:
        smaller = space.shrink(order[i], factor)
        if (
            smaller
            and smaller not in seen
            and not (smaller.image_level and smaller.sharing_group != order[i].sharing_group)
        ):
            return Proposal(smaller, order[i])
    return None
