"""What `predict` writes beside its lines: pictures, counts and COCO results."""

import csv
import io
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from test_metrics import found
from typer.testing import CliRunner

import netwright
from netwright.cli import tables
from netwright.cli.main import app
from netwright.runtime.drawing import draw, draw_heat


def predict(*arguments):
    return CliRunner().invoke(app, ["predict", *map(str, arguments)], catch_exceptions=False)


def test_counts_and_coco_results(run, shelves, tmp_path):
    annotations, counts, results = (
        shelves / "annotations/instances_test.json",
        tmp_path / "a/n.csv",
        tmp_path / "r.json",
    )
    arguments = run.path, shelves / "test", "--min-score", 0, "--coco", results, "--image-ids", annotations
    lines = predict(*arguments, "--csv", counts, "--json", "--heat-map", "--out", tmp_path / "heat").stdout.splitlines()
    rows = list(csv.reader(io.StringIO(counts.read_text())))
    assert rows[0] == ["image", "count", "box", "bottle", "<script>[red]"]
    for row, line in zip(rows[1:], map(json.loads, lines), strict=True):
        assert (row[0], int(row[1]), sum(map(int, row[2:]))) == (line["image"], line["count"], line["count"])
    assert len(list((tmp_path / "heat").iterdir())) == len(lines)

    truth = COCO(annotations)
    evaluation = COCOeval(truth, truth.loadRes(str(results)), "bbox")
    evaluation.params.maxDets = [300]
    evaluation.evaluate()
    evaluation.accumulate()
    scores = netwright.evaluate(run.path, shelves)
    assert evaluation.eval["precision"][..., 0, 0].mean() == pytest.approx(scores["ap"], abs=1e-3)
    assert evaluation.eval["recall"][..., 0, 0].mean() == pytest.approx(scores["ar300"], abs=1e-3)
    with pytest.raises(netwright.InputError, match="already exists"):
        predict(*arguments)


def test_names_that_look_like_formulas_stay_text():
    text = tables.results_csv([("=cmd|a,b.png", [("count", 1), ("@sum", 1)])])
    assert list(csv.reader(io.StringIO(text))) == [["image", "count", "'@sum"], ["'=cmd|a,b.png", "1", "1"]]


def test_image_ids(tmp_path):
    assert tables.image_ids(["a/000139.jpg", "b.png"], None) == {"a/000139.jpg": 139, "b.png": "b"}
    with pytest.raises(netwright.InputError, match="id 0"):
        tables.image_ids(["a/0.jpg", "b/0.jpg"], None)
    names = ["a\\0.jpg", "b/0.jpg", "elsewhere/1.jpg"]
    listed = {"images": [{"id": i, "file_name": name} for i, name in enumerate(names)]}
    (tmp_path / "ids.json").write_text(json.dumps(listed), encoding="utf-8-sig")
    assert list(tables.image_ids(["x/b/0.jpg", "a/0.jpg", "1.jpg"], tmp_path / "ids.json").values()) == [1, 0, 2]
    with pytest.raises(netwright.InputError, match="no image that is clearly"):
        tables.image_ids(["c/0.jpg"], tmp_path / "ids.json")


def test_a_crowd_s_boxes_leave_the_objects_visible():
    corners = np.stack(np.meshgrid(np.arange(0, 2000, 100), np.arange(100, 1600, 100)), 2).reshape(-1, 2)
    crowd = found(np.hstack([corners, corners + 30]), [0.9] * 300, [0] * 300)
    picture = np.asarray(draw(Image.new("RGB", (2000, 1600)), crowd))
    for x, y in corners:
        assert picture[y, x].any()
        assert not picture[y + 2 : y + 29, x + 2 : x + 29].any()
    assert tuple(picture[100, 0]) != tuple(picture[100, 100])


def test_the_heat_map_peaks_at_the_centres_by_score():
    heat = draw_heat(Image.new("RGB", (100, 50)), found([[5, 10, 36, 41], [60, 10, 91, 41]], [1, 0.4], [0, 0]))
    light = np.asarray(heat.convert("L"))
    assert light[25, 20] == light.max() > light[25, 75] == light[:, 50:].max() > light[0, 48] == 0
