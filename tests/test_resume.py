"""Runs that are interrupted, moved, damaged or given more time."""

import errno
import os
import pickle
import random
import shutil
import signal
import threading
from unittest.mock import Mock

import forked
import kills
import pytest
import torch
from PIL import Image
from test_strategies import SEED, SPACE
from test_training import SMALL, WIDE
from writers import edit, write_blocks

import netwright
from netwright.engine import evaluator
from netwright.engine.budget import Budget
from netwright.engine.checkpoint import Checkpoint
from netwright.engine.state import SearchState
from netwright.engine.strategy_log import LoggedStrategy
from netwright.engine.trial_log import TrialLog
from netwright.engine.weight_store import CheckpointIndex, WeightStore
from netwright.nets.network import Builder
from netwright.runs.store import Store
from netwright.runtime.card import Latency
from netwright.strategies.choice import make_strategy
from netwright.training.sharing import SharedWeights

pytestmark = pytest.mark.usefixtures("hurried")


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    return write_blocks(tmp_path_factory.mktemp("blocks"), {"train": 40, "val": 12})


@pytest.fixture(scope="module")
def stopped(blocks, tmp_path_factory):
    """A run that got SIGTERM after its first round. Meanwhile it refused a second writer, and was reported on."""
    run = tmp_path_factory.mktemp("stopped") / "run"
    options = "--no-pretrained", "--no-int8", "--trials", 5
    process = forked.Command("search", blocks, *options, "--budget", "24s", "--out", run)
    next(line for line in process.stderr if "promoted" in line)
    with pytest.raises(netwright.InputError, match="being written by another process"):
        netwright.resume(run)
    assert "has not finished" in netwright.write_report(run).read_text()
    process.send_signal(signal.SIGTERM)
    log = process.communicate()[1]
    assert (process.returncode, "Traceback" in log, f"netwright resume {run}" in log) == (130, False, True)
    return run


@pytest.mark.parametrize(("space", "seed"), [("auto", 1), ("sm-nas", 2), ("auto-deeplab", 7)])
def test_a_run_survives_kills_at_random_moments(blocks, fields, tmp_path, space, seed):
    data, policy = fields if space == "auto-deeplab" else blocks, tmp_path / "policy.yaml"
    policy.write_text("finalists: 2\n")
    options = "--no-pretrained", "--space", space, "--policy", policy, "--int8" if space == "auto" else "--no-int8"
    assert kills.survive(data, tmp_path / "run", 20, options, 2, random.Random(seed), 10, forked.Command)


def test_a_signal_delivers_the_best_so_far_and_ends_no_trial(stopped, blocks):
    run = netwright.open_run(stopped)
    assert not run.finished
    assert sum(kills.position(stopped)["seconds"].values()) < sum(run.seconds.values())
    assert netwright.evaluate(stopped, blocks)["ap"] == pytest.approx(run.recommended.score, abs=1e-6)
    assert not any(trial.state == "delivered" for trial in run.trials)


def test_a_moved_run_goes_on_through_a_full_disk_other_hardware_and_more_budget(stopped, blocks, tmp_path, monkeypatch):
    run, data = shutil.copytree(stopped, tmp_path / "moved"), shutil.copytree(blocks, tmp_path / "data")
    before, steps, said = kills.history(run), Store(run).fact("weights")["total_steps"], []
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", Mock(side_effect=[None, *[OSError(errno.ENOSPC, "No space left on device")] * 9]))
        with pytest.raises(netwright.NetwrightError, match=r"No space left.*netwright resume"):
            netwright.resume(run, data=data, budget=5)
    assert not list(run.rglob("*.partial"))

    describe = evaluator.describe_machine
    monkeypatch.setattr(evaluator, "describe_machine", lambda *how: describe(*how).replace(hardware="another"))
    first = netwright.resume(run, progress=lambda each: said.append(each.message or ""))
    kills.check(first, [before], [])
    assert any("timing the candidates again on another" in message for message in said)
    assert {netwright.load(each.path).card.latency.hardware for each in first.models} == {"another"}
    assert (trained := Store(run).fact("weights")["total_steps"]) > steps
    assert netwright.resume(run) == first

    files = {path: path.read_bytes() for path in (run / "models").rglob("*.*")}
    longer = netwright.resume(run, budget=12)
    assert longer.models[-1].score >= first.models[-1].score
    assert Store(run).fact("weights")["total_steps"] > trained
    assert sum(trial.state == "delivered" for trial in longer.trials) == len(longer.models)
    assert all(path.read_bytes() == content for path, content in files.items())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: edit(data / "labels/train/3.txt", lambda text: text.partition("\n")[2]), "labelled anew.*3.png"),
        (lambda data: Image.new("RGB", (64, 64)).save(data / "images/val/3.png"), "1 val image.s. edited.*3.png"),
        (lambda data: (data / "images/train/7.png").unlink(), "1 train image.s. removed.*7.png"),
        (lambda data: Image.new("RGB", (64, 64)).save(data / "images/train/new.png"), "added.*new.png"),
        (lambda data: edit(data / "classes.txt", lambda text: text.replace("red", "rose")), "differ in red, rose"),
    ],
)
def test_changed_data_is_refused_saying_what_changed(stopped, blocks, tmp_path, change, words):
    change(data := shutil.copytree(blocks, tmp_path / "data"))
    before = (stopped / "run.sqlite").read_bytes()
    with pytest.raises(netwright.InputError, match=words):
        netwright.resume(stopped, data=data)
    assert (stopped / "run.sqlite").read_bytes() == before


def test_a_checkpoint_cannot_run_code_or_lead_outside(stopped, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    run = shutil.copytree(stopped, tmp_path / "run")
    (file := next((run / "checkpoint").glob("*.safetensors"))).write_bytes(pickle.dumps(Payload()))
    with pytest.raises(netwright.InputError, match="not a safetensors file"):
        netwright.resume(run)
    assert not (tmp_path / "ran").exists()
    (store := Store(run)).set_facts(weights=store.value("weights", CheckpointIndex).replace(pools=("../../secret",)))
    store.commit()
    with pytest.raises(netwright.InputError, match="not a file within"):
        netwright.resume(run)
    file.unlink()
    file.symlink_to(tmp_path / "elsewhere")
    for call in (netwright.resume, netwright.write_report, netwright.load):
        with pytest.raises(netwright.InputError, match="leads outside the run"):
            call(run)


def test_training_from_a_checkpoint_equals_training_on(tmp_path):
    def steps(weights, batches):
        network = Builder(2).build(SMALL).to(memory_format=torch.channels_last)
        weights.adopt(network)
        optimiser = weights.optimiser(network)
        for x in batches:
            optimiser.update(optimiser.gradients(sum(out.square().mean() for out in network(x))), 1e-2)

    batches, kept, restored = torch.randn(4, 2, 3, 32, 32), SharedWeights(), SharedWeights()
    kept.adopt(Builder(2).build(WIDE))
    steps(kept, batches[:2])
    Checkpoint(tmp_path).save("pool", kept.state())
    restored.load(Checkpoint(tmp_path).load("pool"), torch.device("cpu"))
    for weights in (kept, restored):
        steps(weights, batches[2:])
    assert any(name.startswith("average/") for name in kept.state())
    torch.testing.assert_close(restored.state(), kept.state(), atol=0, rtol=0)


@pytest.mark.parametrize("name", ["evolution", "surrogate", "controller", "random"])
def test_a_restored_strategy_proposes_what_it_would_have(tmp_path, name):
    def take_up():
        weights = WeightStore(Mock(steps=0, task=Mock(reported=float)), None, Budget(1), None)
        log = TrialLog(Store(tmp_path), weights, lambda _: None, None, threading.Event())
        return log, LoggedStrategy(lambda _: make_strategy(name, SPACE, 0), SPACE, log)

    machine = Latency(ms=1, hardware="", runtime="", threads=1)
    (store := Store(tmp_path)).set_facts(position=SearchState(budget=1, start=0, flips=None, machine=machine))
    store.create()
    (log, strategy), rng, proposal = take_up(), random.Random(0), (SEED, None)
    for _ in range(6):
        candidate = log.open(*proposal)
        candidate.latency_ms, candidate.score = 1 + rng.random(), rng.random()
        strategy.objection(candidate, candidate.latency_ms)
        strategy.tell([(candidate, candidate.latency_ms, True)])
        log.record(candidate, "promoted", "for the test")
        proposal = strategy.ask("modules")
    log.save()
    restored = take_up()[1]
    assert [restored.ask("modules") for _ in range(3)] == [strategy.ask("modules") for _ in range(3)]
