import json
import shlex
import shutil

import pytest
from commands import cli, refusal
from PIL import Image
from rich.console import Console
from rich.live import Live
from writers import random_set, save, write_yolo

import netwright
from netwright.cli.progress import _Display
from netwright.core.units import parse_duration
from netwright.spaces.presets import PRESETS


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_demo_prints_commands_that_work(tmp_path, hurried):
    save(tmp_path / "p.yaml", "finalists: 1\nmax_rounds: 0\nint8_share: 0\n")
    done = cli("demo", "--no-pretrained", "--budget", "12s", "--policy", "p.yaml", cwd=tmp_path)
    assert "promoted" in done.stderr
    assert "\x1b" not in done.stderr
    assert netwright.open_run(tmp_path / "runs/demo").recommended.name in done.stdout
    evaluate, predict = (shlex.split(line)[1:] for line in done.stdout.split("Next:\n")[1].splitlines())
    assert "ap50" in cli(*evaluate, cwd=tmp_path).stdout
    cli(*predict, cwd=tmp_path)
    assert len(list((tmp_path / "runs/demo/predictions").iterdir())) == 40


def test_train_takes_what_describe_prints(run, shelves, tmp_path, hurried):
    described = json.loads(cli("describe", run.path, "--json").stdout)
    assert (described["params"], described["macs"]) == (run.recommended.params, run.recommended.macs)
    save(tmp_path / "arch.json", json.dumps(described["architecture"]))
    cli(
        "train",
        shelves,
        "--arch",
        tmp_path / "arch.json",
        "--size",
        "100x70",
        "--budget",
        "14s",
        "--no-pretrained",
        "--out",
        tmp_path / "run",
    )
    (model,) = netwright.open_run(tmp_path / "run").models
    assert model.params == described["params"]
    assert netwright.load(model.path).card.input_size == (100, 70)


def test_predict(run, shelves, tmp_path):
    lines = cli(
        "predict", run.path, "./test", "val/shelf_00001.jpg", "--json", "--out", tmp_path, cwd=shelves
    ).stdout.splitlines()
    first, last = json.loads(lines[0]), json.loads(lines[-1])
    assert (len(lines), first["image"], last["image"]) == (25, "./test/shelf_00001.jpg", "val/shelf_00001.jpg")
    assert first["count"] == len(first["detections"]) > 0
    assert {(each["label"], each["class_id"]) for each in first["detections"]} <= {
        ("box", 1),
        ("bottle", 2),
        ("<script>[red]", 3),
    }
    assert (
        Image.open(tmp_path / "test/shelf_00001.jpg").size
        == Image.open(tmp_path / "val/shelf_00001.jpg").size
        == (200, 136)
    )
    assert (
        json.loads(cli("predict", run.path, shelves / "val/shelf_00001.jpg", "--json", "--min-score", "1").stdout)[
            "count"
        ]
        == 0
    )


def test_predict_skips_an_unreadable_image_in_a_folder(run, shelves, tmp_path):
    shutil.copytree(shelves / "test", tmp_path / "photos")
    save(tmp_path / "photos/shelf_00007.jpg", "not an image")
    done = cli("predict", run.path, tmp_path / "photos", "--json")
    assert "shelf_00007.jpg" in done.stderr
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(lines) == 23
    assert (
        lines[6]
        == {"image": lines[6]["image"]} | netwright.load(run.path).predict(shelves / "test/shelf_00008.jpg").to_dict()
    )


def test_predict_never_draws_over_its_inputs(run, shelves, tmp_path):
    shutil.copytree(shelves / "test", tmp_path / "photos")
    before = snapshot(tmp_path)
    assert "already exists" in refusal("predict", run.path, tmp_path / "photos", "--out", tmp_path / "photos")
    assert snapshot(tmp_path) == before


def test_eval_and_inspect(run, shelves):
    scores = json.loads(cli("eval", run.path, shelves, "--split", "val", "--json").stdout)
    assert scores["ap"] == pytest.approx(run.recommended.score)
    assert {"ap50", "ap75", "count_mae"} <= scores.keys()
    found = json.loads(cli("inspect", shelves, "--json").stdout)
    objects = len(json.loads((shelves / "annotations/instances_val.json").read_text())["annotations"])
    assert (found["task"], found["format"], found["notes"]) == ("detect", "coco", [])
    assert (found["splits"]["val"]["images"], found["splits"]["val"]["objects"]) == (24, objects)
    assert "<script>[red]" in cli("inspect", shelves).stdout


def test_bad_input_gets_one_message_and_changes_nothing(run, shelves, tmp_path):
    (tmp_path / "empty").mkdir()
    write_yolo(tmp_path / "yolo", random_set())
    write_yolo(tmp_path / "broken", random_set())
    save(tmp_path / "broken/labels/train/tr1.txt", "0 0.5 oops 0.1 0.1")
    save(tmp_path / "typo.json", '{"sise": [64, 64]}')
    save(tmp_path / "vgg.json", PRESETS["resnet18"].model_dump_json().replace("resnet18", "vgg"))
    before, out = snapshot(tmp_path) | snapshot(run.path), tmp_path / "out"
    for arguments, words in [
        (("search", tmp_path / "nowhere", "--out", out), "nowhere does not exist"),
        (("search", tmp_path / "empty", "--out", out), "empty is empty"),
        (("search", tmp_path / "broken", "--out", out), "tr1.txt, line 1"),
        (("search", shelves, "--out", run.path), f"{run.path} already holds a run"),
        (("search", shelves, "--out", tmp_path / "yolo"), "not an empty folder"),
        (("search", shelves / "annotations/instances_test.json", "--out", out), "no labelled image to train on"),
        (("search", shelves, "--budget", "soon", "--out", out), "--budget 'soon'"),
        (
            ("search", shelves, "--budget", "2s", "--no-pretrained", "--out", out),
            "The least that can deliver a model is about",
        ),
        (("search", shelves, "--strategy", "luck", "--out", out), "Choose from: auto, evolution, surrogate"),
        (("search", shelves, "--device", "cuda:99", "--out", out), "not available"),
        (("train", shelves, "--arch", tmp_path / "vgg.json", "--out", out), "vgg.json: backbone.family"),
        (("search", shelves, "--modular-weights", "scratch", "--out", out), "belongs to --space sm-nas"),
        (("search", shelves, "--runtime", "tensorrt", "--out", out), "Choose from: onnxruntime, openvino"),
        (("search", shelves, "--target", tmp_path / "typo.json", "--out", out), "typo.json: sise"),
        (("resume", tmp_path / "empty"), "is not a run"),
        (("export", run.path, "--format", "tflite"), "Choose from: onnx"),
        (("describe", "resnet19"), "The presets are"),
        (("describe", tmp_path / "typo.json"), "typo.json: sise"),
        (("predict", tmp_path / "empty", shelves), "neither a model folder"),
        (("predict", run.path, tmp_path / "typo.json"), "typo.json: not a grey or colour image"),
        (("eval", run.path, tmp_path / "yolo"), "none of the model's classes"),
        (("eval", run.path, shelves, "--split", "dev"), "no dev split"),
    ]:
        assert words in refusal(*arguments)
    assert not out.exists()
    assert snapshot(tmp_path) | snapshot(run.path) == before


def test_a_failed_download_names_the_way_out(shelves, tmp_path):
    assert "--no-pretrained" in refusal("search", shelves, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_live_display_shows_the_candidates(searched):
    progress = next(each for each in searched[1] if len(each.standings) > 2)
    console = Console(force_terminal=True, width=150)
    with console.capture() as capture, Live(console=console, auto_refresh=False) as live:
        _Display(live)(progress)
    assert all(each.summary in capture.get() for each in progress.standings)


@pytest.mark.parametrize(
    ("text", "seconds"), [("5m", 300), ("1h30m", 5400), (" 1.5 MIN", 90), (45, 45), ("250ms", 0.25)]
)
def test_durations(text, seconds):
    assert parse_duration(text, unit="s", what="--budget") == pytest.approx(seconds)


@pytest.mark.parametrize("text", ["", "0", "-5m", "nan", "inf", "5 parsecs", "5m3", "1,5m"])
def test_bad_durations(text):
    with pytest.raises(netwright.InputError, match="--budget"):
        parse_duration(text, unit="s", what="--budget")
