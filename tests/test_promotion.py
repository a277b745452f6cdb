import pytest
from test_strategies import SEED, SPACE

from netwright.deploy import timing
from netwright.engine.policy import SearchPolicy
from netwright.engine.schedulers.selection import among_seeds, by_pareto_rank, fill_gap, next_incumbent, redundant
from netwright.engine.trial_log import Candidate

POLICY = SearchPolicy()


def candidates(*points):
    return [Candidate(i, SEED, latency, score) for i, (latency, score) in enumerate(points)]


def kept(verdicts):
    return [candidate.number for candidate, (promoted, _) in verdicts.items() if promoted]


def test_the_front_goes_on_with_one_larger_network_that_is_close():
    live = candidates((4, 0.60), (2, 0.55), (1, 0.45), (3, 0.50), (6, 0.58), (9, 0.40), (0.2, 0.1))
    verdicts = by_pareto_rank(live, live[0], 0.5, SearchPolicy(survivors=4))
    assert kept(verdicts) == [0, 1, 2, 4]
    assert verdicts[live[3]][1] == "trial 1 is as fast and as accurate"
    assert "under 60%" in verdicts[live[6]][1]
    assert kept(by_pareto_rank(live, live[0], 0.99, SearchPolicy(survivors=4))) == [0, 1, 2, 3]


def test_noise_unseats_neither_the_leader_nor_the_first_family():
    live = candidates((4, 0.001), (1, 0.003), (2, 0.002), (0.5, 0.0))
    assert next_incumbent(live, live[0], 10_000, POLICY) is live[0]
    early = candidates((4, 0.05), (1, 0.12), (6, 0.03))
    assert [next_incumbent(early, early[0], steps, POLICY).number for steps in (200, 2000)] == [0, 1]
    assert next_incumbent(early, early[2], 200, POLICY).number == 2
    assert 0 in kept(by_pareto_rank(live, live[0], 0.2, SearchPolicy(survivors=2)))
    assert kept(among_seeds(candidates((4, 0.50), (3, 0.52)), 1)) == [0]
    assert kept(among_seeds(candidates((4, 0.50), (3, 0.60)), 1)) == [1]


def test_a_fast_first_guess_stays_without_taking_the_lead():
    assert kept(among_seeds(candidates((4, 0.3), (9, 0.5), (2, 0.6), (1, 0.1)), 1)) == [1, 2, 3]


def test_near_twins_make_room_before_the_final_stage():
    live = candidates((4, 0.6), (4.2, 0.603), (6, 0.62), (2, 0.5), (2.2, 0.51), (1, 0.3), (3, 0.45))
    assert {a.number: b.number for a, b in redundant(live, live[0], POLICY).items()} == {1: 0, 3: 4, 6: 4}


def test_a_short_front_is_extended_and_a_long_one_is_filled():
    middle, fast = SEED.replace(size=(256, 192)), SEED.replace(size=(128, 96))
    assert fill_gap({SEED: 4, middle: 3}, SPACE, (), 4).parent == middle
    assert fill_gap({SEED: 8, middle: 7, fast: 1}, SPACE, (), 4).parent == middle
    assert fill_gap({SEED: 8, middle: 2, fast: 1}, SPACE, (), 4).parent == SEED
    assert fill_gap({SEED: 8, middle: 2, fast: 1}, SPACE, (), 16).parent == fast


@pytest.mark.parametrize("budget", [60, 300, 36_000])
def test_structure_comes_before_modules_at_any_budget(budget):
    stages, ends = zip(*SearchPolicy.for_budget(15 * budget).rounds(SPACE.stages, 0.05, budget, 0.8), strict=True)
    assert list(stages) == sorted(stages, key=SPACE.stages.index)
    assert set(stages) == set(SPACE.stages)
    assert list(ends) == sorted(ends)
    assert ends[-1] < 0.7


def test_the_stopwatch_cancels_drift(monkeypatch):
    class Machine:
        now, slowness = 0.0, 1.0

    class Session:
        def __init__(self, seconds):
            self.seconds = seconds

        def run(self, *_):
            Machine.now += self.seconds * Machine.slowness

    monkeypatch.setattr(timing, "time", type("Budget", (), {"perf_counter": staticmethod(lambda: Machine.now)}))
    meter = timing.LatencyMeter()
    assert meter.measure_ms([Session(0.002).run], 3) == pytest.approx(2)
    Machine.slowness = 1.5
    assert meter.measure_ms([Session(0.001).run], 3) == pytest.approx(1)
