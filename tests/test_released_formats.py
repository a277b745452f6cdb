"""Folders saved by a release must open whole in every later one. Never regenerate them; add one for each format."""

import json
import shutil
from pathlib import Path

import fake_time
import numpy as np
import pytest
import torch
from harness import letterbox
from safetensors.torch import load_file

import netwright
from netwright.nets.network import Builder
from netwright.tasks.detect.graph import detector_graph

RELEASED = Path(__file__).parent / "released"


@pytest.mark.parametrize("version", ["format-1"])
def test_a_saved_run_opens_and_predicts_as_it_did(version):
    run = netwright.open_run(RELEASED / version)
    assert [trial.state for trial in run.trials] == ["delivered"]
    model, image = netwright.load(run.path), RELEASED / "synthetic-shelf.png"
    saved, found = json.loads((RELEASED / f"{version}.json").read_text())["detections"], model.predict(image)
    assert found.labels == [each["label"] for each in saved] != []
    np.testing.assert_allclose(found.boxes, [each["box"] for each in saved], atol=0.1)

    network = Builder(len(model.classes)).build(model.card.architecture)
    network.load_state_dict(load_file(model.path / "model.safetensors"))
    frame, _ = letterbox(model.read(image), model.card.input_size)
    with torch.no_grad():
        scores = detector_graph(network, len(model.classes), 300)(torch.from_numpy(frame)[None])[1]
    np.testing.assert_allclose(scores.topk(len(saved)).values, [each["score"] for each in saved], atol=1e-3)


def test_a_saved_run_is_reported_on_timed_and_exported(tmp_path):
    run = shutil.copytree(RELEASED / "format-1", tmp_path / "run")
    page = netwright.write_report(run).read_text()
    assert netwright.open_run(run).recommended.name in page and "has not finished" not in page
    assert netwright.bench(run)["models"][0]["latency_ms"] > 0
    assert netwright.export(run, "torch", out=tmp_path, images=[RELEASED / "synthetic-shelf.png"])["agreement"] == 1
    with pytest.raises(netwright.InputError, match=r"no checkpoint.*netwright train"):
        netwright.resume(run)


def test_a_saved_interrupted_run_resumes_beside_its_moved_data(tmp_path, monkeypatch):
    for work, seconds in fake_time.COSTS.items():  # its network is tiny
        monkeypatch.setitem(fake_time.COSTS, work, seconds / 75)
    run = shutil.copytree(RELEASED / "format-1-interrupted", tmp_path / "run")
    shutil.copy(RELEASED / "synthetic-diagonals.npz", tmp_path)
    early = netwright.open_run(run)
    assert not early.finished and "Worst cases" in netwright.write_report(run).read_text()
    (before,), resumed = early.trials, netwright.resume(run)
    (after,) = resumed.trials
    assert after.events[: len(before.events)] == before.events
    assert (resumed.finished, after.state, resumed.recommended.score) == (True, "delivered", 1)
