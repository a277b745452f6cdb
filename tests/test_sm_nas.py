"""The SM-NAS space, and the search in which every candidate trains by itself."""

import random

import numpy as np
import pytest
import torch
from test_strategies import CELLS
from writers import write_blocks

import netwright
from netwright.core.architecture import Architecture
from netwright.core.decisions import at_random
from netwright.core.pareto import Point, ranks
from netwright.data.statistics import Statistics
from netwright.engine import weight_store
from netwright.engine.evaluator import Evaluator, ExportedModel
from netwright.spaces.base import PAPER_STEP_BUDGET
from netwright.spaces.sm_nas import SmNasSpace, Structure
from netwright.strategies.base import Result
from netwright.strategies.pruning import OrderCheck, PartialOrderPruning
from netwright.tasks.assessment import Assessment

SMALL, PAPER = SmNasSpace(CELLS, 9000), SmNasSpace(CELLS, PAPER_STEP_BUDGET)
SEED = SMALL.seeds()[0]


def spelt(code):
    return SEED.replace(backbone=SEED.backbone.replace(code=f"basicblock_{code}"))


def test_a_large_budget_gets_the_paper_s_space_and_a_small_one_says_what_it_gets():
    assert PAPER.notice == (
        "SM-NAS at the paper's scale: inputs 512x512, 800x600, 1080x720, 1333x800; widths 128, 256, 512; backbones "
        "resnet18, mobilenetv2, resnet34, resnet50, resnext50, resnet101, resnext101; "
        "about 500 structural and 300 modular trainings"
    )
    head = PAPER.seeds()[0].head
    assert (head.width, head.samples, head.proposals.count) == (1024, 512, 1000)
    assert "scaled down" in SMALL.notice
    assert SMALL.max_side < 512
    assert SmNasSpace(Statistics(1, 512, 0.02, 0.05, 0.06, crowd=400), 9000).seeds()[0].head.proposals.count >= 400


@pytest.mark.parametrize("space", [SMALL, PAPER])
def test_each_stage_changes_only_its_own_choices(space):
    rng, heads = random.Random(0), set()
    for _ in range(300):
        parent = space.decide(SEED, "structure", at_random(rng))
        heads.add(Structure.of(parent)[-2:])
        assert space.build(Structure.of(parent)) == parent == Architecture.model_validate_json(parent.model_dump_json())
        child = space.mutate(parent, "modules", rng)
        assert child != parent
        assert child.digest != parent.digest
        assert Structure.of(child) == Structure.of(parent)
        assert space.mutate(parent, "structure", rng).neck.width == parent.neck.width
    assert len(heads) == 9


def test_shrinking_ends():
    chain = [SEED]
    while smaller := SMALL.shrink(chain[-1], 0.7):
        assert smaller not in chain
        chain.append(smaller)
    assert (chain[-1].size, chain[-1].neck.width) == ((64, 48), 16)


def test_pruning_and_the_count_of_violations():
    trained, unrelated = spelt("64_111-211-211"), SMALL.seeds()[1]
    pruning, check = PartialOrderPruning(SMALL.precedes), OrderCheck(SMALL.precedes)
    results = [Result(trained, Point(10, 0.30), False), Result(unrelated, Point(6, 0.31), True)]
    pruning.tell(results)
    assert "partial order" in pruning.objection(spelt("64_11-211-21"), 7)
    assert pruning.objection(spelt("48_1-2-21"), 5) is None
    assert pruning.objection(spelt("64_11-121-21"), 7) is None
    assert pruning.objection(spelt("64_11-211-21").replace(size=(96, 64)), 7) is None
    results += [Result(spelt("64_11-211-21"), Point(7, 0.32), True), Result(spelt("48_1-2-21"), Point(5, 0.2), True)]
    for _ in range(2):
        check.tell(results)
    assert (check.pairs, check.violations) == (3, 1)


def test_the_published_models_form_a_front():
    published = (24.56, 27.11), (32.07, 34.20), (39.50, 40.04), (50.71, 42.68), (80.22, 43.89), (108.07, 46.05)
    assert ranks([Point(*each) for each in published]) == [0] * 6


def made_up_score(a):
    """Only a string backbone and a large input score well."""
    return a.size[0] / 400 * (a.backbone.kind == "coded")


class MadeUpExecutor:
    """Instant trials."""

    parallelism, scoring_seconds = 1, 0

    def __init__(self, *_):
        pass

    def train(self, *_):
        pass

    def run_trials(self, architectures, *_):
        return list(map(made_up_score, architectures))


class MadeUpEvaluator(Evaluator):
    def macs(self, a):
        blocks = len(a.backbone.code) - 14 if a.backbone.kind == "coded" else sum(a.backbone.depths)
        return blocks * (a.neck.width + a.head.width // 4) * a.size[0]

    def measure_latency(self, a, trained=False):
        return self.macs(a) / 1e5

    def safe_flips(self, a):
        return None

    def export(self, a):
        assessment = Assessment(made_up_score(a), None, np.full(9, made_up_score(a)), {}, [])
        return ExportedModel(b"", b"", None, assessment, self.measure_latency(a), 1, self.macs(a))


@pytest.mark.parametrize("weights", ["inherit", "scratch"])
def test_the_scheduler_with_made_up_scores(shelves, tmp_path, monkeypatch, weights):
    isolated = []
    monkeypatch.setattr("netwright.engine.run.LocalExecutor", MadeUpExecutor)
    monkeypatch.setattr("netwright.engine.run.Evaluator", MadeUpEvaluator)
    monkeypatch.setattr(weight_store.WeightStore, "isolate", lambda _, *pair: isolated.append(pair))
    monkeypatch.setattr(weight_store.WeightStore, "keep_as_parents", lambda *_: None)
    run = netwright.search(
        shelves,
        space="sm-nas",
        budget="30h",
        out=tmp_path / "run",
        pretrained=False,
        modular_weights=weights,
        int8=False,
    )
    trials = {trial.architecture: trial for trial in run.trials}
    modular = [(a, origin) for a, origin in isolated if trials[a].stage == "modules"]
    front = [a for a, t in trials.items() if t.stage == "structure" and t.events[-1].round > 0]
    assert len(modular) > 20
    for architecture, origin in modular:
        assert Structure.of(architecture)[1:] in [Structure.of(each)[1:] for each in front]
        assert (origin in front) == (architecture.backbone.norm == "batch") == (weights == "inherit")
    assert all(trial.state in ("pruned", "delivered") for trial in run.trials)
    skipped = [a for a, trial in trials.items() if "partial order" in trial.reason]
    assert run.order.pruned == len(skipped) > 0
    assert not set(skipped) & {a for a, _ in isolated}
    assert run.order.pairs > run.order.violations == 0
    assert run.order.summary in (run.path / "report.html").read_text()


def test_a_real_search_runs_both_stages(tmp_path, monkeypatch, hurried):
    inherited, remap = [], weight_store.remap

    def noting(network, weights):
        remap(network, weights)
        name, first = next(network.named_parameters())
        inherited.append(torch.equal(first[:8], weights[name][:8]))

    monkeypatch.setattr(weight_store, "remap", noting)
    data, options = (
        write_blocks(tmp_path / "data", {"train": 40, "val": 12}),
        {"policy": {"finalists": 2}, "int8": False},
    )
    run = netwright.search(data, space="sm-nas", budget=20, out=tmp_path / "run", pretrained=False, **options)
    assert any("front of the modules stage" in event.reason for trial in run.trials for event in trial.events)
    assert inherited
    assert all(inherited)
    assert not any(trial.state == "failed" for trial in run.trials)
    scores = netwright.evaluate(run.path, data, split="val")
    assert scores["ap"] == pytest.approx(run.recommended.score, abs=1e-6)
