"""`optimize` and `Study`: every strategy, through the public interface."""

import itertools
import math
import random
import statistics
import subprocess
import sys

import numpy as np
import pytest
from writers import examples

import netwright
from netwright.core.pareto import Point, hypervolume
from netwright.spaces.registry import SpaceOptions
from netwright.strategies.base import Result
from netwright.strategies.regression import distances, predict
from netwright.strategies.surrogate import Surrogate

STRATEGIES = ["random", "evolution", "surrogate", "controller"]
WORTH = [0.1, 1.0, 0.2, 0.6, 0.05, 0.8]


def widths(choose):
    return tuple(choose(f"layer {i}", [1, 2, 4, 8]) for i in range(6))


def score(layers):
    return sum(worth * math.log(width) for worth, width in zip(WORTH, layers, strict=True))


def test_the_documented_example():
    (code, asking), names = examples("strategies.md"), {}
    exec(code, names)
    assert len(code.splitlines()) <= 35
    assert len(names["study"].front) >= 2
    assert names["study"].best.score > 0.85
    exec(asking, names)
    assert len(names["study"].trials) == 1


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_seed_reproduces_distinct_trials_and_their_front(strategy):
    a, b, c = (netwright.optimize(widths, score, cost=sum, trials=20, strategy=strategy, seed=s) for s in (0, 0, 1))
    assert a.trials == b.trials != c.trials
    assert len({trial.value for trial in a.trials}) == 20
    points = {(t.cost, t.score) for t in a.trials}
    unbeaten = {p for p in points if not any(q[0] <= p[0] and q[1] >= p[1] for q in points - {p})}
    assert [(t.cost, t.score) for t in a.front] == sorted(unbeaten)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_pending_failed_and_out_of_order_trials(strategy):
    study, rng = netwright.Study(widths, strategy=strategy, max_cost=30), random.Random(0)
    for _ in range(5):
        draws = [study.ask() for _ in range(4)]
        for draw in rng.sample(draws, 4):
            study.tell(draw, math.nan if draw.value[0] == 2 else -1 / (1 + score(draw.value)), sum(draw.value))
    assert len({trial.value for trial in study.trials}) == 20
    assert all(
        t.state == ("failed" if t.value[0] == 2 else "too costly" if t.cost > 30 else "scored") for t in study.trials
    )
    assert study.best.score == max(t.score for t in study.trials if t.state == "scored")
    with pytest.raises(netwright.InputError, match="once"):
        study.tell(draws[0], 1)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_masks_and_the_cost_limit_hold_until_the_space_runs_out(strategy):
    def ordered(choose):
        low = choose("low", range(4))
        return [low, choose("high", range(low + 1, 5))] if choose("pair", [True, False]) else [low]

    study = netwright.optimize(ordered, len, cost=lambda each: 1 + sum(each), max_cost=6, strategy=strategy)
    expected = [[low] for low in range(4)] + [[*p] for p in itertools.combinations(range(5), 2) if sum(p) <= 5]
    assert sorted(trial.value for trial in study.trials) == sorted(expected)


def test_the_controller_learns_and_weighs_cost():
    def late_mean(objective, cost, measure):
        study = netwright.optimize(widths, objective, cost=cost, trials=160, strategy="controller")
        return statistics.mean(measure(trial.value) for trial in study.trials[-40:])

    assert late_mean(score, None, score) > 1.4 * score([8**0.5] * 6)
    assert late_mean(lambda _: 1.0, sum, sum) < 0.75 * 6 * 3.75
    assert late_mean(lambda _: -1.0, sum, sum) < 0.75 * 6 * 3.75


def test_the_surrogate_needs_fewer_trials_than_chance():
    def volume(strategy, trials, seed):
        study = netwright.optimize(widths, score, cost=sum, trials=trials, strategy=strategy, seed=seed)
        return hypervolume([Point(t.cost, t.score) for t in study.front], Point(48, 0))

    ours, chance = ([volume(*each, seed) for seed in range(5)] for each in (("surrogate", 25), ("random", 100)))
    assert statistics.median(ours) > statistics.median(chance)


def test_gains_equal_differences_of_hypervolume():
    rng, surrogate = np.random.default_rng(0), Surrogate(None, 0)
    points = [Point(*each) for each in rng.uniform(1, 9, (12, 2))]
    surrogate.tell([Result(i, point, True) for i, point in enumerate(points)])
    surrogate._reference = reference = Point(8, 2)
    costs, outcomes = rng.uniform(0.5, 9, 30), rng.uniform(0, 12, (30, 3))
    expected = [
        np.mean([hypervolume([*points, Point(cost, each)], reference) for each in row]) - hypervolume(points, reference)
        for cost, row in zip(costs, outcomes, strict=True)
    ]
    np.testing.assert_allclose(surrogate._gains(costs, outcomes), expected, atol=1e-9)


def test_regression_recovers_additive_effects():
    rng = random.Random(0)
    rows = [{"a": rng.choice("xyz"), "b": rng.choice([1, 2, 4]), "c": rng.random() < 0.5} for _ in range(40)]
    truth = np.array(["xyz".index(row["a"]) ** 2 + row["b"] - 3 * row["c"] for row in rows], float)
    mean, deviation = predict(distances(rows, 25), truth[:25])
    np.testing.assert_allclose(mean, truth, atol=0.3)
    assert (np.abs(mean - truth) < 4 * deviation).all()


def test_auto_follows_the_trials():
    def picked(space, trials):
        domain = type("Domain", (), {"precedes": None})()
        return type(SpaceOptions(space).make_strategy(domain, trials, 0)).__name__

    assert [picked("spinenet", n) for n in (3, 30, 14_000)] == ["Evolution", "Surrogate", "Controller"]
    assert [picked("auto", n) for n in (20, 200)] == ["Evolution", "Surrogate"]
    assert picked("sm-nas", 200) == "Evolution"


@pytest.mark.parametrize(
    ("space", "options", "cause"),
    [
        (lambda choose: [choose("a", [1, 2]) for _ in "ab"], {}, "twice"),
        (lambda choose: choose("a", []), {}, "no option"),
        (lambda choose: choose("a", [[1], [2]]), {}, "plain values"),
        (widths, {"cost": lambda _: 0}, "positive"),
        (widths, {"strategy": "best"}, "Choose from"),
        (widths, {"trials": 0}, "at least 1"),
    ],
)
def test_mistakes_are_named(space, options, cause):
    with pytest.raises(netwright.InputError, match=cause):
        netwright.optimize(space, lambda _: 1, **options)


def test_it_needs_no_torch():
    code = "import netwright, sys; netwright.optimize(lambda c: c('a', range(30)), float, trials=9)"
    code += "; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
