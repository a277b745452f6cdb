"""From a run to a decision and a deployment."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import create_autospec

import av
import fake_time
import numpy as np
import pytest
import torch
import typer
from commands import cli, refusal
from delivered import check_exports, check_report, check_tensorrt_rules
from PIL import Image
from test_metrics import CLASSES, found, sample
from writers import examples

import netwright
from netwright.api import exporting
from netwright.cli.main import app
from netwright.deploy import profile
from netwright.deploy.exporters import EXPORTERS
from netwright.deploy.features import features
from netwright.nets import suppression
from netwright.nets.network import Builder
from netwright.report.diagrams import diagrams
from netwright.runs.evidence import Evidence, recommend
from netwright.runs.store import Store
from netwright.runtime.card import Latency
from netwright.runtime.session import open_graph, open_session
from netwright.spaces.presets import PRESETS
from netwright.tasks.assessment import resampling
from netwright.tasks.detect.metrics import Truth
from netwright.tasks.segment.metrics import Confusion
from netwright.training.packing import pack
from netwright.training.transfer import transferred

DOCS = Path(__file__).parents[1] / "docs"


def write_video(path, images):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1" if path.suffix == ".mkv" else "mpeg4", 10)
        stream.cctx.width, stream.cctx.height = images[0].size
        stream.cctx.pix_fmt = "bgr0" if path.suffix == ".mkv" else "yuv420p"
        for image in [*map(av.VideoFrame.from_image, images), None]:
            container.mux(stream.encode(image))


def test_the_report(run):
    assert "missed" in check_report(run, "<script>[red]")
    for entry in run.models:
        low, high = Evidence.of(Store(run.path), entry.name).interval
        assert low < entry.score < high


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_is_drawn_without_boxes_on_each_other(name):
    for diagram in diagrams(PRESETS[name]):
        assert len({box[:2] for box in diagram.boxes}) == len(diagram.boxes) > 2
        assert len(diagram.arrows) >= sum(box.kind != "unused" for box in diagram.boxes) - 2


@pytest.mark.parametrize("seed", range(3))
def test_a_resample_scores_as_its_images_repeated_do(seed):
    rng, samples, predictions, masks = np.random.default_rng(seed), [], [], []
    for count in rng.integers(0, 9, 10):
        corners = rng.uniform(0, 300, (count, 2))
        boxes, labels = np.hstack([corners, corners + rng.uniform(20, 90, (count, 2))]), rng.integers(0, 3, count)
        samples.append(sample(boxes, labels, (rng.random(count) < 0.15).astype(int)))
        guesses = np.tile(boxes, (2, 1)) + rng.normal(0, 4, (2 * count, 4))
        predictions.append(found(guesses, np.sort(rng.random(2 * count))[::-1], np.tile(labels, 2)))
        masks.append(rng.integers(rng.integers(1, 5), size=(2, 6, 6), dtype=np.uint8))

    def confusion(images):
        total = Confusion(CLASSES, CLASSES)
        for i in images:
            total.add(*masks[i])
        return total

    weights = resampling(10)[:8]
    aps = Truth(samples, CLASSES, 300).score(predictions).resampled_ap(weights)
    for row, ap, miou in zip(weights, aps, confusion(list(range(10))).resampled(weights), strict=True):
        drawn = np.repeat(range(10), row.astype(int)).tolist()
        repeated = Truth([samples[i] for i in drawn], CLASSES, 300).score([predictions[i] for i in drawn])
        assert ap == pytest.approx(repeated.ap, abs=1e-3)
        assert miou == pytest.approx(confusion(drawn).summary()["miou"])


def test_a_faster_model_is_recommended_only_if_it_is_shown_to_be_nearly_as_good():
    rng = np.random.default_rng(0)
    luck = rng.normal(0, 0.1, 200)  # shared by all, so it hides no difference

    def model(score, doubt=0):
        return SimpleNamespace(merit=score, resamples=score + luck + rng.normal(0, doubt, 200))

    front = {"poor": model(0.5), "unsure": model(0.79, 0.02), "close": model(0.795), "best": model(0.8)}
    assert [recommend(front, images)[0] for images in (15, 1000)] == ["best", "close"]


def test_int8_versions_are_trials_of_their_own(run):
    by_number, twins = {trial.id: trial for trial in run.trials}, [each for each in run.trials if each.stage == "int8"]
    assert all(by_number[twin.parent].architecture == twin.architecture for twin in twins)
    for entry in run.models:
        quantised = b"QuantizeLinear" in (entry.path / "model.onnx").read_bytes()
        assert quantised == (entry.precision == "int8") == (netwright.load(entry.path).card.latency.precision == "int8")


@pytest.mark.openvino
def test_openvino_scores_as_onnx_runtime_does(run, shelves):
    best = [each for each in run.models if each.precision == "float32"][-1].path
    if netwright.load(best).card.suppression != "nms":
        pytest.skip("the search chose EM-Merger")
    scores = [
        netwright.evaluate(netwright.load(best, runtime=each), shelves)["ap"] for each in ("onnxruntime", "openvino")
    ]
    assert scores[1] == pytest.approx(scores[0], abs=2e-3)


def test_a_detector_s_exports(run, shelves, tmp_path, monkeypatch):
    best = [each for each in run.models if each.precision == "float32"][-1]
    check_exports(best.path, tmp_path)
    for format in ("onnx-int8", "onnx-raw-int8", "litert-int8"):
        given = "--images", shelves / "train", "--out", tmp_path / format, "--json"
        done = cli("export", best.path, "--format", format, *given)
        assert (done.stderr, json.loads(done.stdout)["precision"]) == ("", "int8")
    check_tensorrt_rules(tmp_path / "onnx-raw-int8/model.onnx")
    for format in ("onnx-raw", "ncnn", "litert", "onnx-int8", "onnx-raw-int8", "litert-int8"):
        score = netwright.evaluate(tmp_path / format, shelves, split="val")["ap"]
        assert score == pytest.approx(best.score, abs=0.04 if "int8" in format else 0.005)
    assert netwright.load(tmp_path / "torch").predict(np.full((64, 64, 3), 114, np.uint8)).count == 0
    assert "NCNN" in netwright.bench(tmp_path / "ncnn")["runtime"]
    assert "an export" in refusal("export", tmp_path / "ncnn", "--format", "litert")
    assert "Choose from: ncnn" in refusal("bench", tmp_path / "ncnn", "--runtime", "litert")
    for file in ("ncnn/model.ncnn.bin", "litert/model.tflite", "onnx-raw/model.decoder.onnx"):
        (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:999])
        assert "damaged" in refusal("bench", (tmp_path / file).parent)
    netwright.export(best.path, "onnx", out=tmp_path / "alone.onnx")
    assert (tmp_path / "alone.onnx").read_bytes() == (best.path / "model.onnx").read_bytes()
    infer = open_graph(best.path / "model.onnx", 1)
    blind = EXPORTERS["onnx"]._replace(convert=lambda _: ([b""], lambda x: [each[:0] for each in infer(x)]))
    monkeypatch.setitem(EXPORTERS, "onnx", blind)
    with pytest.raises(netwright.NetwrightError, match="Nothing was written"):
        netwright.export(best.path, "onnx", out=tmp_path / "wrong.onnx")
    assert not (tmp_path / "wrong.onnx").exists()


@pytest.mark.parametrize("method", ["nms", "em-merger"])
def test_either_suppression_is_exported_rightly_or_refused(run, shelves, tmp_path, method):
    folder = shutil.copytree(run.models[-1].path, tmp_path / "model")
    card, images = netwright.load(folder).card, sorted((shelves / "val").iterdir())
    card = card.replace(
        thresholds=card.thresholds.replace(suppression=method), latency=card.latency.replace(precision="float32")
    )
    card.write(folder / "model.json")
    (folder / "model.onnx").write_bytes(exporting.float_graph(folder, card))
    for format in ("onnx-fp16", "torch", "onnx-raw"):
        assert netwright.export(folder, format, out=tmp_path / format, images=images)["agreement"] > 0.95
    if method == "em-merger":
        with pytest.raises(netwright.InputError, match="EM-Merger"):
            netwright.load(folder, runtime="openvino")


def test_an_em_merger_graph_finds_nothing_in_an_image_without_candidates(run, tmp_path):
    folder = shutil.copytree(run.models[-1].path, tmp_path / "model")
    card = netwright.load(folder).card
    card = card.replace(thresholds=card.thresholds.replace(suppression="em-merger", graph_score=0.9999))
    session = open_session(exporting.float_graph(folder, card), 1)
    blank = np.zeros((1, *session.get_inputs()[0].shape[1:]), np.uint8)
    assert [len(each) for each in session.run(None, {"images": blank})] == [0, 0, 0, 0]


def test_suppression_for_torch_export_keeps_the_same_boxes():
    corners, scores = 60 * torch.rand(2, 80, 2), torch.rand(2, 3, 80)
    boxes = torch.cat([corners, corners + 20], 2)
    ways = (
        suppression._at_once(boxes, scores, 7, 0.5, 0.3),
        suppression.suppress(boxes, scores, cap=7, overlap=0.5, floor=0.3),
    )
    assert sorted(ways[0].tolist()) == sorted(ways[1].tolist())


@pytest.mark.parametrize("preset", ["mobilenetv4", "retinanet", "faster-rcnn"])
def test_fine_tuning_moves_each_class_s_rows_with_its_name(tmp_path, preset):
    architecture = PRESETS[preset].replace(size=(64, 64), backbone=PRESETS["mobilenetv4"].backbone)
    old, card = Builder(3, seed=1).build(architecture), netwright.load(DOCS.parent / "tests/released/format-1").card
    card.replace(architecture=architecture, classes=("a", "b", "c")).write(tmp_path / "model.json")
    (tmp_path / "model.safetensors").write_bytes(pack(old.state_dict()))
    new, x = Builder(3, start=transferred(tmp_path, architecture, "cab")).build(architecture), torch.randn(1, 3, 64, 64)
    with torch.no_grad():
        for before, after in list(zip(old(x), new(x), strict=True))[: 2 if preset == "faster-rcnn" else 1]:
            axis = 1 if preset == "mobilenetv4" else 2
            torch.testing.assert_close(after.narrow(axis, 0, 3), before.index_select(axis, torch.tensor([2, 0, 1])))


def test_video(run, shelves, tmp_path):
    images, model = [Image.open(path) for path in sorted((shelves / "test").iterdir())[:7]], netwright.load(run.path)
    write_video(tmp_path / "clip.mkv", images)
    lines = cli("predict", run.path, "clip.mkv", "--json", "--out", "out", "--csv", "n.csv", cwd=tmp_path).stdout
    assert list(map(json.loads, lines.splitlines())) == [
        {"image": "clip.mkv", "frame": i, "seconds": pytest.approx(i / 10)} | model.predict(image).to_dict()
        for i, image in enumerate(images)
    ]
    assert len(list(netwright.frames(tmp_path / "out/clip.mkv.mp4"))) == 7
    assert "clip.mkv#6" in (tmp_path / "n.csv").read_text()
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile clip.mkv\n")
    assert "unreadable video" in refusal("predict", run.path, tmp_path / "list.mp4")


def test_the_documented_examples(run, shelves, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run.path, "runs/cells")
    shutil.copytree(run.recommended.path, "model")
    shutil.copy(shelves / "test/shelf_00003.jpg", "smear.jpg")
    write_video(Path("belt.mp4"), [Image.open("smear.jpg")] * 3)
    for name in ("search", "resume"):  # their own tests take minutes
        monkeypatch.setattr(netwright, name, create_autospec(getattr(netwright, name), return_value=run), raising=False)
    expected, names = netwright.load("model").predict("smear.jpg"), {}
    alone, others = *examples("deployment.md"), examples("live.md")
    exec(alone, names)
    assert len(list(filter(None, alone.splitlines()))) <= 10
    np.testing.assert_allclose(sorted(names["boxes"].tolist()), sorted(expected.boxes.tolist()), atol=0.01)
    for code in (*examples("../README.md"), *examples("usage.md"), *others):
        exec(code, names)
    assert names["detections"].xyxy.tolist() == expected.boxes.tolist() != []
    assert names["detections"]["class_name"].tolist() == expected.labels
    names |= {
        "boxes": torch.tensor(expected.boxes),
        "scores": torch.tensor(expected.scores),
        "labels": torch.tensor(expected.indices),
    }
    exec(examples("dense-scenes.md")[0], names)
    assert 0 < len(names["groups"]) <= len(expected)


def test_the_documented_commands_parse():
    pages, commands = ["../README.md", *(page.name for page in DOCS.glob("*.md"))], typer.main.get_command(app).commands
    lines = [line for page in pages for code in examples(page, "sh") for line in code.splitlines()]
    calls = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("netwright ")]
    assert len(calls) > 15
    for name, *words in calls:
        commands[name].make_context(name, words)


def test_a_fit_recovers_known_costs():
    rng = np.random.default_rng(0)
    amounts = [{"a": a, "b": b, "idle": c} for a, b, c in rng.uniform(1, 100, (30, 3))]
    costs = profile.fit(amounts, np.array([2 * each["a"] + 0.1 * each["b"] for each in amounts]))
    assert [costs["a"], costs["b"], costs.get("idle", 0)] == pytest.approx([2, 0.1, 0], abs=1e-4)


def test_profile_and_bench_need_no_torch_and_the_bundle_is_current(run, tmp_path):
    for _, (*_, stored, graph) in zip(range(11), profile.probes(), strict=False):
        assert features(graph) == pytest.approx(stored, rel=0.05)
    script = """
import itertools, json, sys, netwright
from netwright.deploy import profile
probes = profile.probes
profile.probes = lambda: itertools.islice(probes(), 12)
print(json.dumps([netwright.profile(sys.argv[1], threads=1), netwright.bench(sys.argv[2]), "torch" in sys.modules]))
"""
    made, timed, heavy = json.loads(
        subprocess.check_output([sys.executable, "-c", script, tmp_path / "p.json", run.path])
    )
    assert (made["probes"], heavy, profile.Profile.read(tmp_path / "p.json").machine.predicted) == (12, False, True)
    assert [each["name"] for each in timed["models"]] == [each.name for each in run.models]
    assert "that the run keeps" in timed["inputs"]


def test_a_search_for_a_target_keeps_to_its_predictions(fields, tmp_path, monkeypatch):
    monkeypatch.setitem(fake_time.COSTS, fake_time.STEP, 0.5)
    machine = Latency(ms=0, hardware="a slow board", runtime="ONNX Runtime", threads=4, predicted=True)
    profile.Profile(machine=machine, costs={"pixels": 0.01}, probes=1, median_error=0).write(tmp_path / "board.json")
    options = {"target": tmp_path / "board.json", "max_latency": 150, "pretrained": False}
    run = netwright.search(fields, budget=21, out=tmp_path / "run", **options)
    for entry in run.models:
        card = netwright.load(entry.path).card
        assert entry.latency_ms == pytest.approx(0.03 * np.prod(card.input_size)) == card.latency.ms <= 150
        assert (entry.predicted, card.latency.hardware) == (True, "a slow board")
    assert "Predicted latency" in (run.path / "report.html").read_text()


@pytest.mark.openvino
def test_a_search_times_with_openvino(fields, tmp_path):
    run = netwright.train(
        fields, arch="mobilenetv3", size="64", budget=12, out=tmp_path / "run", runtime="openvino", pretrained=False
    )
    assert "OpenVINO" in (runtime := netwright.load(run.path).card.latency.runtime) and "f32" in runtime
