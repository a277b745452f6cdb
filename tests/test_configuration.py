"""The policy, the recipe, the training curves, and the options' help."""

import re
from pathlib import Path

import pytest
from commands import cli, refusal
from writers import save, write_patterns, write_tiny_classifier

import netwright
from netwright.core.recipe import Recipe
from netwright.engine.policy import SearchPolicy
from netwright.runs.store import Store


def test_a_run_trains_logs_saves_and_resumes_with_overrides(tmp_path):
    data, run = write_patterns(tmp_path / "data", dict.fromkeys(("train", "val"), "abc"), 8), tmp_path / "run"
    save(recipe := tmp_path / "recipe.yaml", "learning_rate: 1e-2\nbatch_size: 6\n")
    save(policy := tmp_path / "policy.yaml", "batch_norm_batches: [2, 3]\n")
    arch = write_tiny_classifier(tmp_path / "a.json")
    cli("train", data, "--arch", arch, "--budget", 20, "--out", run, "--recipe", recipe, "--policy", policy)
    (first,) = netwright.open_run(run).trials
    recipe.unlink()
    (trial,) = netwright.resume(run, budget=40).trials
    assert (Store(run).fact("recipe")["batch_size"], Store(run).fact("policy")["batch_norm_batches"]) == (6, [2, 3])
    for curve in (first.curve, trial.curve[len(first.curve) :]):
        assert 0.004 < max(point.learning_rate for point in curve) <= 0.01
    assert trial.curve[-1].losses["class"] < trial.curve[0].losses["class"]
    assert (trial.curve[-1].steps, trial.curve[-1].score) == (trial.events[-1].steps, 1)


def test_a_wrong_field_is_refused_with_the_right_ones(shelves, tmp_path):
    save(tmp_path / "recipe.yaml", "learning_rte: 1\n")
    assert "learning_rate" in refusal("search", shelves, "--recipe", tmp_path / "recipe.yaml", "--out", tmp_path / "r")
    with pytest.raises(netwright.InputError, match="finalists"):
        netwright.search(shelves, policy={"finalists": 0}, out=tmp_path / "r")


def test_the_docs_explain_every_field():
    page = (Path(__file__).parents[1] / "docs/configuration.md").read_text()
    assert re.findall(r"^\| `(\w+)` ", page, re.M) == [*Recipe.model_fields, *SearchPolicy.model_fields]


def test_help_begins_with_the_main_options():
    panel = cli("search", "--help").stdout.split("Main options")[1].split("Reading the data")[0]
    assert re.findall(r"^\W+(--[\w-]+)", panel, re.M) == ["--budget", "--max-latency", "--out", "--task", "--device"]
