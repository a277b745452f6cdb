"""Whole runs, through the Python API."""

import json
import re
import shutil
import subprocess
import sys

import fake_time
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from writers import edit_json

import netwright
from netwright.core.recipe import Recipe
from netwright.data.cache import ImageCache
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.engine import evaluator
from netwright.nets.network import Builder
from netwright.tasks.detect.graph import Suppression
from netwright.tasks.detect.task import DetectionTask


def test_the_run_folder(run):
    front = json.loads((run.path / "front.json").read_text())
    assert (front["format"], front["task"], front["metric"]) == (1, "detect", "ap")
    assert front["recommended"] == run.recommended.name
    for key in ("latency_ms", "score"):
        values = [model[key] for model in front["models"]]
        assert values == sorted(set(values))
    assert len(front["models"]) >= 2
    for model in front["models"]:
        assert {file.name for file in (run.path / model["path"]).iterdir()} == {
            "model.onnx",
            "model.json",
            "model.safetensors",
            "training.json",
        }
    assert {file.name for file in run.path.iterdir()} - {".lock", "checkpoint"} == {
        "front.json",
        "models",
        "report.html",
        "run.sqlite",
    }
    page = (run.path / "report.html").read_text()
    assert run.recommended.name in page
    assert "&lt;script&gt;" in page
    assert not re.search("<script>\\[|https?:", page)


def test_every_trial_has_an_end_and_a_reason(searched):
    run, progress = searched
    assert len(run.trials) > len(run.models)
    assert sum(trial.state == "delivered" for trial in run.trials) == len(run.models)
    for trial in run.trials:
        assert trial.state in ("pruned", "delivered")
        assert all(event.reason for event in trial.events)
        assert trial.parent is None or trial.parent < trial.id
        assert any(f"trial {trial.id} (" in (each.message or "") for each in progress)


def test_it_learns_and_eval_repeats_the_recorded_scores(run, shelves):
    for model in run.models:
        assert netwright.evaluate(model.path, shelves, split="val")["ap"] == pytest.approx(model.score, abs=1e-6)
    scores = netwright.evaluate(run.path, shelves)
    assert scores["split"] == "test"
    assert scores["ap50"] > 0.5


def test_the_onnx_file_scores_as_the_saved_torch_weights_do(run, shelves):
    dataset, cache = read_dataset(shelves), ImageCache(1000, None, folder=None, threads=1)
    task = DetectionTask(dataset, Statistics.of(dataset.split("train")), cache, Recipe(least_crop=128))
    for model in (each for each in run.models if each.precision == "float32"):
        architecture = netwright.load(model.path).card.architecture
        network = Builder(3).build(architecture)
        network.load_state_dict(load_file(model.path / "model.safetensors"))
        chosen = netwright.load(model.path).card.thresholds
        suppression = Suppression(chosen.suppression, chosen.nms_iou, chosen.graph_score)
        (scores,) = task.validator(dataset.split("test")).compare(network, [suppression])
        assert scores.ap == pytest.approx(netwright.evaluate(model.path, shelves)["ap"], abs=0.002)
    cache.close()


def test_predict_takes_paths_images_arrays_and_lists(run, shelves, tmp_path):
    model, path = netwright.load(run.path), shelves / "test/shelf_00001.jpg"
    image, expected = Image.open(path), model.predict(path)
    exif = Image.Exif()
    exif[274] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    sources = [
        str(path),
        image,
        np.asarray(image),
        np.asarray(image) / 255,
        tmp_path / "turned.png",
        Image.open(tmp_path / "turned.png"),
    ]
    assert expected.count > 3
    assert all(found.to_dict() == expected.to_dict() for found in model.predict(sources))
    # A good model may have nothing under its own threshold, so a copy gets one that is sure to cut.
    stricter = shutil.copytree(model.path, tmp_path / "stricter")
    edit_json(stricter / "model.json", lambda card: card.update(calibration=None))
    cut = float(netwright.load(stricter).predict(path).scores[1])
    edit_json(stricter / "model.json", lambda card: card["thresholds"].update(min_score=cut, across_classes=None))
    assert netwright.load(stricter).predict(path).count == 2
    assert netwright.load(stricter).predict(path, min_score=0).count >= expected.count
    large = model.predict(image.resize((1000, 680), Image.Resampling.LANCZOS), min_score=0)
    assert np.abs(large.boxes / 5 - expected.boxes[0]).max(1).min() < 2
    assert model.predict([]) == []
    with pytest.raises(netwright.InputError, match="shape"):
        model.predict(np.zeros((3, 50, 50), np.uint8))


def test_a_moved_run_predicts_without_torch(run, shelves, tmp_path):
    shutil.copytree(run.path, tmp_path / "moved")
    script = (
        "import netwright, sys; print(netwright.load(sys.argv[1]).predict(sys.argv[2]).count, 'torch' in sys.modules)"
    )
    image = shelves / "test/shelf_00001.jpg"
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "moved", image], text=True)
    assert output.split() == [str(netwright.load(run.path).predict(image).count), "False"]
    edit_json(tmp_path / "moved/front.json", lambda front: front["models"][0].update(path="../elsewhere"))
    with pytest.raises(netwright.InputError, match="outside the run"):
        netwright.load(tmp_path / "moved")


def test_an_impossible_latency_limit_is_refused_with_one_that_holds(shelves, tmp_path, monkeypatch):
    monkeypatch.setitem(fake_time.COSTS, fake_time.STEP, 0.5)
    with pytest.raises(netwright.InputError, match="nearest safe limit") as refusal:
        netwright.search(shelves, max_latency="1us", out=tmp_path / "run", budget=20, pretrained=False)
    assert not (tmp_path / "run").exists()
    limit = 2 * float(re.search(r"limit is ([\d.]+)ms", str(refusal.value))[1])
    run = netwright.search(
        shelves, max_latency=limit, out=tmp_path / "run", budget=20, pretrained=False, strategy="random", trials=5
    )
    assert all(model.latency_ms <= limit for model in run.models)
    trained = [trial for trial in run.trials if trial.events[-1].steps and trial.stage != "int8"]
    assert all(trial.events[0].latency_ms <= limit for trial in trained)


def test_the_test_split_is_never_decoded_and_a_failure_costs_one_trial(shelves, tmp_path, monkeypatch):
    monkeypatch.setitem(fake_time.COSTS, fake_time.STEP, 0.5)
    seen, exports, export, get = set(), [], evaluator.trace_onnx, ImageCache.get

    def fail_once(*arguments):
        exports.append(arguments)
        if len(exports) == 4:  # the first after those of the seed architectures
            raise RuntimeError("out of luck")
        return export(*arguments)

    monkeypatch.setattr(evaluator, "trace_onnx", fail_once)
    monkeypatch.setattr(
        ImageCache, "get", lambda self, samples: seen.update(s.path.parent.name for s in samples) or get(self, samples)
    )
    run = netwright.search(shelves, out=tmp_path / "run", budget=15, pretrained=False, trials=4, threads=np.int64(1))
    assert seen == {"train", "val"}
    assert len({trial.architecture for trial in run.trials}) <= 4
    assert ["out of luck" in trial.reason for trial in run.trials if trial.state == "failed"] == [True]


def test_when_every_candidate_diverges_the_run_says_so(shelves, tmp_path, monkeypatch):
    monkeypatch.setattr(DetectionTask, "losses", lambda self, network, x, *_: {"nan": network(x)[0].sum() * torch.nan})
    with pytest.raises(netwright.NetwrightError, match="diverged"):
        netwright.search(shelves, out=tmp_path / "run", budget=60, pretrained=False)
