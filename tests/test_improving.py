"""A trained detector in the loop of looking at errors, tuning, reviewing labels and labelling more."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from commands import cli, refusal
from delivered import browsing
from PIL import Image
from tensorboardX.proto.event_pb2 import Event
from writers import edit_json, random_set, save, write_coco, write_patterns, write_tiny_classifier

import netwright
from netwright.data.reading import read_dataset


def test_the_report_s_choices_and_lines(run, shelves, tmp_path):
    first, last = run.models[0].name, run.models[-1].name
    with browsing(run.path / "report.html") as page:
        panels, points = page.locator("#panel > section:visible"), page.locator("circle.model")
        assert "is likelier to help" in page.inner_text("body")
        assert "Training loss" in panels.inner_text()
        points.last.scroll_into_view_if_needed()
        points.evaluate_all("all => all.forEach(each => ['cx', 'cy'].forEach(key => each.setAttribute(key, '50%')))")
        box, tapped = points.first.bounding_box(), set()
        for _ in range(page.locator("circle").count()):
            page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
            tapped.add(page.inner_text("#choice span").partition(":")[0])
        assert tapped >= {each.name for each in run.models}
        points.first.press("Enter")
        page.select_option("#beside", last)
        page.reload()
        assert [each.get_attribute("id") for each in panels.all()] == [first, last]
        left, right = (each.bounding_box() for each in panels.all())
        assert left["y"] == right["y"] and left["x"] < right["x"]
        (button := panels.first.get_by_text("Copy").first.element_handle()).click()
        assert button.inner_text() != "Copy"
        page.wait_for_function("button => button.textContent === 'Copy'", arg=button)
        scoring, predicting, program = page.locator("pre:visible").all_inner_texts()[:3]
    Image.open(next((shelves / "test").iterdir())).save(tmp_path / "image.jpg")
    (tmp_path / "DATA").symlink_to(shelves)
    place = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["sh", "-c", f"{scoring} && {predicting}"], cwd=tmp_path, env=place, check=True, capture_output=True)
    subprocess.run([sys.executable, "-c", f"{program}\nassert found.count"], cwd=tmp_path, check=True)
    assert (tmp_path / "evaluation/evaluation.html").exists()


def test_a_page_of_eighty_classes_from_a_results_file(tmp_path):
    write_coco(data := tmp_path / "data", random_set(counts=[("test", 80)]))
    results = []

    def spread(document):
        document["categories"] = [{"id": i, "name": f"a rather long name of class {i}"} for i in range(80)]
        for i, each in enumerate(document["annotations"]):
            each["category_id"] = i % 80
            results.append(each | {"score": 0.9, "category_id": (i + (i % 3 == 0)) % 80})

    edit_json(data / "annotations/instances_test.json", spread)
    save(file := tmp_path / "results.json", json.dumps(results))
    figures = netwright.evaluate(file, data, out=tmp_path / "out")
    assert figures["recall"] == pytest.approx(2 / 3, abs=0.01)
    assert (
        figures.to_pandas().loc["a rather long name of class 7", "support"]
        == figures["class_support"]["a rather long name of class 7"]
    )
    assert Path(figures["page"]).stat().st_size < 2_000_000
    with browsing(Path(figures["page"])) as page:
        assert "wrong class cost the most" in page.inner_text(".answer")
        assert page.locator(".classes tr").count() == 81
        assert page.locator(".enlarge .missed").count() == page.locator(".enlarge .false").count() > 0
    assert "already exists" in refusal("eval", file, data, "--out", tmp_path / "out")
    save(file, json.dumps([results[0] | {"image_id": "nowhere"}]))
    assert "'nowhere'" in refusal("eval", file, data)


def test_a_model_s_own_results_file_scores_as_the_model_does(run, shelves, tmp_path):
    ids, file = shelves / "annotations/instances_test.json", tmp_path / "results.json"
    cli("predict", run.path, shelves / "test", "--min-score", 0, "--coco", file, "--image-ids", ids)
    own, theirs = (netwright.evaluate(each, shelves) for each in (run, file))
    assert theirs["ap"] == pytest.approx(own["ap"], abs=1e-3)
    assert netwright.evaluate(run, shelves, split="val")["calibration_error"] < 0.05


@pytest.mark.parametrize(("goal", "level"), [("recall", 0.5), ("precision", 0.9)])
def test_tuning_a_detector(run, shelves, tmp_path, goal, level):
    found = json.loads(cli("tune", run.path, shelves, f"--{goal}", level, "--out", tmp_path / "a", "--json").stdout)
    figures = netwright.evaluate(found["path"], shelves, split="val")
    assert figures[goal] == found["after"][goal]
    short = [name for name, figure in figures[f"class_{goal}"].items() if figure < level]
    assert short == found["unreached"] and len(short) < len(found["class_threshold"])
    for each in netwright.load(found["path"]).predict(sorted((shelves / "test").iterdir())[:4]):
        assert all(each.scores >= np.float32([found["class_threshold"][name] for name in each.labels]))
    assert "already exists" in refusal("tune", run.path, shelves, "--recall", 0.9, "--out", tmp_path / "a")
    assert "either" in refusal("tune", run.path, shelves, "--recall", 90)


@pytest.mark.parametrize("format", ["coco", "yolo", "labelme"])
def test_predictions_read_back_as_the_same_boxes(run, shelves, tmp_path, format):
    photos = sorted((shelves / "test").iterdir())[:3]
    twin = shutil.copy(photos.pop(), tmp_path / photos[0].name)
    save(blank := tmp_path / "blank.png", np.full((90, 120, 3), 30, np.uint8))
    inputs, model = [*photos, twin, blank], netwright.load(run)
    cli("predict", run.path, *inputs, "--labels", tmp_path / "set", "--format", format)
    dataset = read_dataset(tmp_path / "set")
    by_bytes = {each.path.read_bytes(): each for each in dataset.split("all")}
    assert (dataset.format, len(by_bytes)) == (format, 4)
    for path, found in zip(inputs, model.predict(inputs), strict=True):
        own, order = by_bytes[path.read_bytes()], np.lexsort(found.boxes.round(3).T[::-1])
        assert np.allclose(own.boxes, found.boxes[order], atol=0.002)
        assert [dataset.classes[label] for label in own.labels] == [found.labels[i] for i in order]


def test_review_finds_a_dropped_label_and_ranks_unlabelled_images(run, shelves, tmp_path):
    data = shutil.copytree(shelves, tmp_path / "data")
    photo = min((data / "test").iterdir())
    surest = netwright.load(run).predict(photo).boxes[0]

    def drop(document):
        number = next(each["id"] for each in document["images"] if each["file_name"] == photo.name)
        own = [each for each in document["annotations"] if each["image_id"] == number]
        document["annotations"].remove(min(own, key=lambda each: np.abs(each["bbox"][:2] - surest[:2]).sum()))

    edit_json(data / "annotations/instances_test.json", drop)
    rows = [json.loads(line) for line in cli("review", run.path, data, "--json").stdout.splitlines()]
    assert [row["score"] for row in rows] == sorted((row["score"] for row in rows), reverse=True)
    first = next(row for row in rows[: len(rows) // 10] if (row["image"], row["kind"]) == (str(photo), "missing"))
    assert first["box"] == pytest.approx(surest, abs=0.1)
    save(data / "val/blank.png", np.full((90, 120, 3), 30, np.uint8))
    rows = netwright.review(run, data / "val")
    assert (len(rows), rows[0]["kind"], Path(rows[-1]["image"]).name) == (25, "unlabelled", "blank.png")


def test_in_a_notebook(run, shelves):
    model = netwright.load(run)
    found = model.predict(min((shelves / "test").iterdir()))
    assert found._repr_png_().startswith(b"\x89PNG") and found.draw().size == (200, 136)
    assert found.to_pandas()["label"].tolist() == found.labels
    assert run.to_pandas()["recommended"].idxmax() == run.recommended.name
    assert all(run.recommended.name in repr(each) for each in (run, model))
    assert {"search", "tune", "review"} <= set(dir(netwright))


class Mlflow(BaseHTTPRequestHandler):
    """Answers as a tracking server with one experiment."""

    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.calls.append((self.path.rpartition("/")[2], json.loads(sent or "{}")))
        info = {"run_id": "r1", "experiment_id": "1"}
        body = json.dumps({"experiment": {"experiment_id": "1"}, "run": {"info": info}, "run_info": info}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


def test_curves_go_to_the_trackers_that_are_named(tmp_path, hurried):
    data, arch = write_patterns(tmp_path / "data", {".": "ab"}, 10), write_tiny_classifier(tmp_path / "a.json")
    with ThreadingHTTPServer(("127.0.0.1", 0), Mlflow) as server:
        server.calls, address = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        try:
            options = {"tensorboard": tmp_path / "logs", "mlflow": address, "pretrained": False}
            run = netwright.train(data, arch=arch, budget=20, out=tmp_path / "run", **options)
        finally:
            server.shutdown()
    losses = [point.losses["class"] for point in run.trials[0].curve]
    metrics = [each for _, body in server.calls for each in body.get("metrics", ())]
    assert [each["value"] for each in metrics if each["key"] == "class_loss/trial_1"] == pytest.approx(losses)
    assert server.calls[-1][1]["status"] == "FINISHED"
    records, logged = next((tmp_path / "logs/run").iterdir()).read_bytes(), []
    while records:
        size = int.from_bytes(records[:8], "little")
        logged += Event.FromString(records[12 : 12 + size]).summary.value
        records = records[16 + size :]
    assert losses and [each.simple_value for each in logged if "class_loss" in each.tag] == pytest.approx(losses)
    assert address.encode() not in (run.path / "run.sqlite").read_bytes()
