"""Instances, oriented boxes and keypoints, from training to each use of a model."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from commands import cli
from darts import POINTS, scene, write_darts
from PIL import Image
from pycocotools import mask as coco_mask

import netwright
from netwright.core.architecture import Architecture
from netwright.core.parts import DenseHead, PyramidNeck, Tiling
from netwright.data.augment import Augmenter
from netwright.data.cache import ImageCache
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.deploy.export import export_onnx
from netwright.engine import evaluator
from netwright.runtime.detections import Detections
from netwright.runtime.seams import join
from netwright.runtime.session import open_graph
from netwright.runtime.tiles import Layout
from netwright.spaces.edits import cut_backbone
from netwright.tasks.instances.shapes import SIDE, Masks
from netwright.training.transfer import delivered_network

SMALL = Architecture(
    size=(128, 96),
    backbone=cut_backbone("mobilenetv3", 16, (0, 0, 0)),
    neck=PyramidNeck(levels=(8,), width=24),
    head=DenseHead(bins=6),
)
METRICS = {"instances": "mask_ap", "oriented": "oriented_ap", "keypoints": "keypoint_ap"}


@pytest.fixture(scope="module", params=METRICS)
def trained(request, fake_clock, darts, tmp_path_factory):
    SMALL.write(file := tmp_path_factory.mktemp(request.param) / "small.json")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evaluator, "export_onnx", export_onnx)
        options = {"pretrained": False, "flips": "both", "recipe": {"least_crop": 64, "learning_rate": 0.008}}
        return netwright.train(darts, arch=file, task=request.param, budget=20, out=file.with_name("run"), **options)


def test_it_learns_and_eval_agrees_with_the_run(trained, darts, tmp_path):
    metric, scores = METRICS[trained.task], netwright.evaluate(trained.path, darts, out=tmp_path)
    assert trained.metric == metric and scores[metric] > 0.35 and scores["ap"] != scores[metric]
    assert netwright.evaluate(trained.path, darts, split="val")[metric] == pytest.approx(
        trained.recommended.score, abs=0.01
    )
    assert scores["f1"] > 0.6 and scores["class_ap"].keys() == {"red", "blue"}
    assert metric.replace("_ap", " AP") in (trained.path / "report.html").read_text()
    assert netwright.review(trained.path, darts) and netwright.tune(trained.path, darts, recall=0.5, out=tmp_path / "t")
    results = tmp_path / "results.json"
    ids = "--image-ids", darts / "annotations/instances_test.json"
    cli("predict", trained.path, darts / "test", "--coco", results, "--min-score", 0, *ids)
    assert netwright.evaluate(results, darts, task=trained.task)[metric] == pytest.approx(scores[metric], abs=0.003)


def test_predictions_in_every_form(trained, darts, tmp_path):
    image, model = darts / "test/test0.png", netwright.load(trained.path)
    files = "--out", tmp_path / "pictures", "--csv", tmp_path / "counts.csv"
    (first, *_) = json.loads(cli("predict", trained.path, image, "--json", "--track", *files).stdout)["detections"]
    found = model.predict(image)
    doubled = model.predict(Image.open(image).resize((250, 188)), min_score=0)
    converted, scale = found.to_supervision(), np.array([250 / 128, 188 / 96])
    if trained.task == "instances":
        mask = coco_mask.decode(first["mask"])
        assert mask.shape == (96, 128) and mask.sum() == first["area"] and (mask == converted.mask[0]).all()
        assert doubled.shapes.masks.shape[1:] == (188, 250) and len(first["polygons"][0][0]) == 2
    elif trained.task == "oriented":
        np.testing.assert_allclose(first["corners"], converted.data["xyxyxyxy"][0], atol=1e-3)
        assert 0 <= first["angle"] < 180 and first["length"] > first["width"]
    else:
        np.testing.assert_allclose(np.array(first["keypoints"])[:, :2], found.shapes.to_supervision().xy[0], atol=1e-3)
        assert found.shapes.names == POINTS
    enlarged = found.moved(scale, np.zeros(2), (250, 188)).shapes
    assert enlarged.overlaps(doubled.shapes, np.zeros(len(doubled), bool))[0].max() > 0.7
    assert first["track_id"] and len(found.to_pandas()) == len(found) and len(found.to_pandas().columns) > 6
    blank = model.predict(np.full((96, 128, 3), (40, 60, 40), np.uint8), min_score=0.9)
    assert blank.to_dict() == {"detections": [], "count": 0} and not len(blank.to_supervision()) and blank.draw()


@pytest.mark.parametrize("format", ["coco", "yolo", "labelme"])
def test_labels_are_read_back(trained, darts, tmp_path, format):
    cli("predict", trained.path, darts / "test", "--labels", tmp_path / "labels", "--format", format)
    dataset, model = read_dataset(tmp_path / "labels", task=trained.task), netwright.load(trained.path)
    assert dataset.skeleton == model.card.skeleton
    for sample in dataset.split("all"):
        found = model.predict(sample.path)
        table = found.shapes.overlaps(sample.shapes, np.zeros(len(sample.boxes), bool))
        assert len(found) == len(sample.boxes) and (table.max(0, initial=0) > 0.88).all()


def test_a_wide_scene_is_found_in_tiles(trained, tmp_path):
    data, metric = write_darts(tmp_path, {"test": 2}, (384, 288)), METRICS[trained.task]
    assert netwright.evaluate(netwright.load(trained.path, tiles="on"), data)[metric] > 0.3


@pytest.mark.parametrize(
    "format", ["onnx-fp16", "onnx-raw", "litert", "ncnn", "torch", pytest.param("openvino", marks=pytest.mark.openvino)]
)
def test_exports_give_the_same_shapes(trained, darts, tmp_path, format):
    netwright.export(trained.path, format, out=tmp_path / "model")
    images = [darts / "test/test0.png", np.full((96, 128, 3), (40, 60, 40), np.uint8)]
    (ours, blank), (theirs, _) = (netwright.load(each).predict(images) for each in (tmp_path / "model", trained.path))
    assert ours.shapes.overlaps(theirs.shapes, np.zeros(len(theirs), bool))[0].max() > 0.95 and not len(blank)


def test_a_batch_gives_what_each_image_does_alone(trained):
    rng, graph = np.random.default_rng(1), open_graph((trained.recommended.path / "model.onnx").read_bytes(), 1)
    images = np.stack([scene(rng)[0] for _ in range(3)])
    *_, owners, shapes = graph(images)
    np.testing.assert_allclose(shapes[owners == 2], graph(images[2:])[4], atol=0.02)


@pytest.mark.parametrize(("task", "space"), [("instances", "sm-nas"), ("oriented", "spinenet"), ("keypoints", "auto")])
def test_each_space_searches_with_shapes_and_resumes(darts, tmp_path, hurried, task, space):
    options = {"space": space, "trials": 2, "pretrained": False, "policy": {"finalists": 1}}
    run = netwright.search(darts, task=task, budget=15, out=tmp_path / "run", **options)
    assert not [each for each in run.trials if each.state == "failed"] and netwright.load(run.path).card.task == task
    assert space != "auto" or netwright.resume(run.path, budget=10).task == task


def test_a_mask_that_no_tile_holds_whole_is_pieced_together():
    layout = Layout.of((180, 100), (100, 100), Tiling(zoom=1, overlap=20))
    logits = np.pad(np.ones((1, SIDE - 4, SIDE - 4), np.float32), ((0, 0), (2, 2), (2, 2)), constant_values=-1)
    parts = [
        Detections(
            box, np.float32([0.9]), np.zeros(1, int), "a", "a", shapes=Masks.from_output(logits, box, (100, 100), None)
        )
        for box in np.float32([[[30, 20, 100, 60]], [[0, 20, 70, 60]]])
    ]
    found = join(layout, parts)
    assert found.boxes.tolist() == [[30, 20, 150, 60]] and found.shapes.areas[0] == pytest.approx(120 * 40, rel=0.05)


def test_a_model_s_own_labels_can_travel_to_a_worker_and_be_trained_on(trained, darts):
    dataset, network = read_dataset(darts, task=trained.task), delivered_network(trained.recommended.path)
    samples, cache = dataset.split("val"), ImageCache(128, None, folder=None, threads=1)
    task = dataset.spec.load("training")(dataset, Statistics.of(samples), cache)
    _, label = task.validator(samples).labeller(network)
    taught = pickle.loads(pickle.dumps(label([replace(each, shapes=None) for each in samples])))
    overlaps = [
        b.shapes.overlaps(a.shapes, a.roles > 0).max(0, initial=0) for a, b in zip(samples, taught, strict=True)
    ]
    assert np.nanmedian(np.concatenate(overlaps)) > 0.6
    batch = task.batch(taught, network.architecture, Augmenter(np.random.default_rng(0)))
    losses = task.losses(network, *batch)
    assert len(losses) > 2 and all(0 < each < 30 for each in losses.values())
