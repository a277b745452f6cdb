"""Pareto logic, the `auto` space, and the strategies, against made-up scores."""

import itertools
import math
import random
import statistics

import pytest

from netwright.core.architecture import Architecture
from netwright.core.decisions import at_random
from netwright.core.pareto import Point, hypervolume, ranks, select
from netwright.data.statistics import Statistics
from netwright.spaces.auto import AutoSpace
from netwright.strategies.base import Result
from netwright.strategies.controller import Controller
from netwright.strategies.evolution import Evolution
from netwright.strategies.pruning import PartialOrderPruning
from netwright.strategies.random_search import RandomSearch
from netwright.strategies.surrogate import Surrogate

CELLS = Statistics(aspect=4 / 3, image_side=640, small=0.06, large=0.3, longest=0.4)
SPACE = AutoSpace(CELLS, 4000)
SEED = SPACE.seeds()[0]


def widened(width):
    return SEED.replace(neck=SEED.neck.replace(width=width))


@pytest.mark.parametrize("seed", range(10))
def test_ranks_equal_peeling_fronts(seed):
    rng = random.Random(seed)
    points = [Point(rng.randint(1, 8), rng.randint(1, 8)) for _ in range(30)]
    left, expected = set(points), {}
    for rank in range(30):
        front = {p for p in left if not any(q.cost <= p.cost and q.score >= p.score for q in left - {p})}
        expected |= dict.fromkeys(front, rank)
        left -= front
    assert ranks(points) == [expected[point] for point in points]


def test_hypervolume_by_hand():
    assert hypervolume([Point(1, 0.5), Point(math.e, 0.7), Point(3, 0.6)], Point(math.e**2, 0.1)) == pytest.approx(
        2 * 0.4 + 0.2
    )


def test_selection_takes_the_best_then_spreads_along_the_front():
    points = [Point(9.5, 0.79), Point(1, 0.6), Point(10, 0.8), Point(2, 0.55), Point(0.1, 0.1)]
    assert select(points, 5, floor=0.4) == [2, 1, 0, 3, 4]


def test_partial_order_pruning():
    trained, unrelated = widened(64), SEED.replace(size=(128, 96))
    pruning = PartialOrderPruning(SPACE.precedes)
    pruning.tell([Result(trained, Point(10, 0.30), False), Result(unrelated, Point(6, 0.31), True)])
    assert "partial order" in pruning.objection(widened(48), 7)
    assert pruning.objection(widened(32), 5) is None
    assert pruning.objection(SEED.replace(size=(160, 128)), 7) is None
    assert pruning.objection(widened(96), 12) is None


def test_pruning_keeps_the_front_when_scores_are_monotone():
    def point(a):
        depth, width = a.backbone.depths[2], a.neck.width
        return Point(1 + depth + width / 9, min(depth, 2) + min(width, 32) / 50)

    everything = [
        widened(width).replace(backbone=SEED.backbone.replace(depths=(0, 0, depth)))
        for width, depth in itertools.product((16, 24, 32, 48, 64), range(6))
    ]
    random.Random(0).shuffle(everything)
    pruning, trained = PartialOrderPruning(SPACE.precedes), []
    for architecture in everything:
        if not pruning.objection(architecture, point(architecture).cost):
            trained.append(Result(architecture, point(architecture), True))
            pruning.tell(trained)

    def front(points):
        return {p for p, rank in zip(points, ranks(points), strict=True) if rank == 0}

    assert len(trained) < len(everything)
    assert front([result.point for result in trained]) == front(list(map(point, everything)))


def evolve(strategy, score, rounds=8):
    """The engine's loop without training. Returns the last leader."""
    live, tried = [SEED], {SEED}
    for stage in ["structure"] * (rounds // 2) + ["modules"] * (rounds // 2) + [None]:
        points = [Point(a.size[0] ** 2 * a.neck.width, score(a)) for a in live]
        kept = select(points, 4)
        strategy.tell([Result(a, points[i], i in kept) for i, a in enumerate(live)])
        live = [live[i] for i in kept]
        for _ in range(100 if stage else 0):
            if len(live) < 8 and (child := strategy.ask(stage).architecture) not in tried:
                live.append(child)
                tried.add(child)
    return live[0]


def peak_at(side, width):
    return lambda a: math.exp(-abs(math.log(a.size[0] / side)) - abs(math.log(a.neck.width / width)))


def test_results_steer_evolution():
    small = [evolve(Evolution(SPACE, seed), peak_at(112, 24)) for seed in range(9)]
    large = [evolve(Evolution(SPACE, seed), peak_at(448, 96)) for seed in range(9)]
    for trait in (lambda a: a.size[0], lambda a: a.neck.width):
        assert statistics.median(map(trait, small)) < trait(SEED) < statistics.median(map(trait, large))


@pytest.mark.parametrize("kind", [Evolution, RandomSearch, Controller, Surrogate])
def test_a_seed_reproduces_a_strategy(kind):
    leaders = [evolve(kind(SPACE, seed), peak_at(500, 24), 4) for seed in (0, 0, 1)]
    assert leaders[0] == leaders[1] != leaders[2]


def test_each_stage_changes_only_its_own_choices():
    rng = random.Random(0)
    for _ in range(200):
        parent = SPACE.decide(SEED, "structure", at_random(rng))
        child = SPACE.mutate(parent, "modules", rng)
        assert (child.size, child.backbone.cut, child.neck.levels, child.neck.fusion) == (
            parent.size, parent.backbone.cut, parent.neck.levels, parent.neck.fusion,
        )  # fmt: skip
        child = SPACE.mutate(parent, "structure", rng)
        assert (child.neck.width, child.neck.context) == (parent.neck.width, parent.neck.context)
        assert Architecture.model_validate_json(child.model_dump_json()).digest == child.digest


def test_shrinking_ends():
    chain = [SEED]
    while smaller := SPACE.shrink(chain[-1], 0.8):
        assert smaller not in chain
        chain.append(smaller)
    assert chain[-1].size == (64, 48)


def test_the_data_and_the_budget_shape_the_space():
    specks = AutoSpace(Statistics(1, 512, small=0.012, large=0.04, longest=0.06), 4000).seeds()[0]
    stains = AutoSpace(Statistics(0.5, 200, small=0.25, large=0.8, longest=1), 4000).seeds()[0]
    assert (specks.size, specks.neck.levels[0]) == ((512, 512), 4)
    assert stains.size[0] * 2 == stains.size[1] <= 208
    assert stains.neck.levels[0] == 16
    brief, long = (AutoSpace(CELLS, step_budget).seeds() for step_budget in (500, 10**6))
    assert [each.backbone.family for each in brief] == ["mobilenetv4", "mobilenetv4", "mobilenetv3"]
    assert [each.backbone.family for each in long[:4]] == ["mobilenetv3-large", "mobilenetv4", "resnet18", "resnet50"]
    assert [each.backbone.depths[2] for each in (brief[0], long[1])] == [1, 5]
    assert AutoSpace(CELLS, 10**6).seeds()[0].size > SEED.size
