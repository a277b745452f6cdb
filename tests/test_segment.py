"""The segment task, from its loss to whole runs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import cli
from delivered import check_exports, check_report
from PIL import Image
from safetensors.torch import load_file
from test_outputs import predict
from torch.nn import functional

import netwright
from netwright.core.parts import MaskHead, Tiling
from netwright.data.augment import Augmenter, Flips
from netwright.data.dataset import Sample
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.deploy.export import export_onnx
from netwright.nets.network import Builder, normalise
from netwright.runtime.segmentation import join_masks
from netwright.runtime.session import open_graph
from netwright.runtime.tiles import Layout
from netwright.spaces.auto_segment import AutoSegmentSpace
from netwright.spaces.presets import PRESETS, for_task
from netwright.tasks.segment.loss import segment_losses
from netwright.tasks.segment.metrics import Confusion
from netwright.tasks.segment.task import SegmenterGraph


@pytest.mark.parametrize("seed", range(8))
def test_labels_follow_the_pixels_through_augmentation(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 3, (5, 8), np.uint8).repeat(60, 0).repeat(50, 1)
    pixels = np.dstack([labels[::2, ::2] * 40] * 3)  # the cache's copy is half the original's size
    sample = Sample(Path("x"), (400, 300), "", np.zeros((0, 4)), np.zeros(0), np.zeros(0))
    batch, placements = Augmenter(rng, flips=Flips(True, True)).cut(
        [pixels] * 6, [sample] * 6, [(120, 90)] * 6, (112, 96)
    )
    for image, placement in zip(batch.numpy()[..., 0], placements, strict=True):
        seen = placement.mask(labels, (112, 96), 1)
        np.testing.assert_array_equal(seen == 255, image == 114)
        assert (np.rint(image / 40) == seen)[seen != 255].mean() > 0.96


def test_the_loss_equals_its_formula_and_ignores_the_unlabelled():
    torch.manual_seed(0)
    logits, labels, weights = torch.randn(2, 4, 6, 5, requires_grad=True), torch.randint(3, (2, 6, 5)), torch.rand(4)
    labels[0, :2] = 255
    p, y = logits.softmax(1).permute(0, 2, 3, 1)[labels < 255], functional.one_hot(labels[labels < 255], 4)
    dice = (1 - 2 * (p * y).sum(0) / (p.sum(0) + y.sum(0) + 1))[:3].mean()
    loss = sum(segment_losses(logits, labels, weights).values())
    torch.testing.assert_close(loss, functional.cross_entropy(logits, labels, weights, ignore_index=255) + dice)
    assert not torch.autograd.grad(loss, logits)[0][0, :, :2].any()
    assert sum(segment_losses(logits, torch.full_like(labels, 255), weights).values()) == 0


def test_iou_equals_a_count_by_hand_with_classes_matched_by_name():
    rng, confusion = np.random.default_rng(0), Confusion(("a", "b", "c", "unused"), ("b", "other", "a", "unused"))
    labels, guesses = np.uint8([0, 1, 2, 255])[rng.integers(4, size=(3, 9, 7))], rng.integers(0, 4, (3, 9, 7), np.uint8)
    for pair in zip(labels, guesses, strict=True):
        confusion.add(*pair)
    known = labels != 255
    ious = [
        ((labels == a) & (guesses == b)).sum() / (((labels == a) | (guesses == b)) & known).sum()
        for a, b in ((0, 2), (1, 0))
    ]
    assert confusion.summary()["class_iou"] == pytest.approx({"a": ious[0], "b": ious[1], "c": 0})
    assert confusion.summary()["miou"] == pytest.approx(sum(ious) / 3)


@pytest.mark.parametrize("grain", [1, 2])
def test_a_mask_has_the_input_s_size_at_any_grain(grain):
    architecture = for_task(PRESETS["mobilenetv4"], "segment").replace(size=(96, 64), head=MaskHead(grain=grain))
    network, images = Builder(5).build(architecture).train(), torch.randint(0, 256, (4, 64, 96, 3), dtype=torch.uint8)
    for _ in range(30):
        network(normalise(images))
    graph = SegmenterGraph(network).eval()
    logits = functional.interpolate(network(normalise(images))[0], (64 // grain, 96 // grain), mode="bilinear")
    expected = logits.argmax(1).numpy().repeat(grain, 1).repeat(grain, 2)
    masks, _ = open_graph(export_onnx(graph, (96, 64), ["mask", "logits"]), 1)(images.numpy())
    assert len(np.unique(expected)) > 1
    assert (masks == expected).mean() > 0.999


def test_tiles_join_into_the_whole_mask():
    mask = np.random.default_rng(0).integers(0, 9, (130, 210), np.uint8)
    layout = Layout.of((420, 260), (64, 48), Tiling(zoom=0.5, overlap=11))
    parts = [mask[y1:y2, x1:x2] for (x1, y1, x2, y2), _ in layout.tiles]
    np.testing.assert_array_equal(join_masks(layout, parts), mask.repeat(2, 0).repeat(2, 1))


def test_thin_regions_in_large_images_switch_tiles_on(fields):
    statistics = Statistics.of(read_dataset(fields).split("train"))
    assert 15 < statistics.small * statistics.image_side < 25  # the blocks' side
    assert AutoSegmentSpace(statistics, 4000).seeds()[0].tiling is None
    assert AutoSegmentSpace(Statistics(1, 5000, 0.002, 0.5, 0.008, 2, 5000), 4000).seeds()[0].tiling.zoom > 0.99


@pytest.fixture(scope="module")
def segmenters(fields, tmp_path_factory):
    return netwright.search(
        fields,
        budget=20,
        out=tmp_path_factory.mktemp("runs") / "run",
        pretrained=False,
        policy={"finalists": 3, "newcomers": 1},
    )


def test_the_report_and_the_exports(segmenters, tmp_path):
    check_exports(segmenters.recommended.path, tmp_path)
    assert "mean IoU" in check_report(segmenters)


def test_a_search_learns_and_its_files_agree(segmenters, fields):
    assert (segmenters.metric, json.loads((segmenters.path / "front.json").read_text())["task"]) == ("miou", "segment")
    assert segmenters.recommended.score > 0.6
    assert not any(trial.state == "failed" for trial in segmenters.trials)
    for entry in segmenters.models:
        model = netwright.load(entry.path)
        assert netwright.evaluate(model, fields)["miou"] == pytest.approx(entry.score, abs=1e-6)
    model = netwright.load([each for each in segmenters.models if each.precision == "float32"][-1].path)
    network = Builder(3).build(model.card.architecture)
    network.load_state_dict(load_file(model.path / "model.safetensors"))
    images = np.random.default_rng(0).integers(0, 256, (2, *model.card.input_size[::-1], 3), np.uint8)
    masks, _ = open_graph(model.path / "model.onnx", 1)(images)
    assert (SegmenterGraph(network)(torch.from_numpy(images))[0].numpy() == masks).mean() > 0.999


def test_predict_writes_masks_and_overlays(segmenters, fields, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image, model = Image.open(fields / "images/val/0.png").resize((300, 200)), netwright.load(segmenters.path)
    image.save("a.png")
    image.save("a.bmp")
    for folder, options in (("predictions", ()), ("predictions-2", ()), ("out", ("--out", "out"))):
        for line in map(json.loads, predict(segmenters.path, "a.png", "a.bmp", "--json", *options).stdout.splitlines()):
            np.testing.assert_array_equal(Image.open(line["mask"]), model.predict(line["image"]).mask)
            assert (Path(line["mask"]).parent.name, sum(line["pixels"].values())) == (folder, 300 * 200)
    assert [Image.open(path).size for path in Path("out").iterdir()] == [(300, 200)] * 4
    assert "% background" in predict(segmenters.path, "a.png").stdout
    with pytest.raises(netwright.InputError, match="for detectors"):
        predict(segmenters.path, "a.png", "--coco", "r.json")
    wall = np.tile(Image.open(fields / "images/val/0.png"), (4, 4, 1))
    truth = np.tile(Image.open(fields / "masks/val/0.png"), (4, 4, 1)[:2])
    assert (netwright.load(segmenters.path, tiles="on").predict(wall).mask == truth).mean() > 0.8


def test_eval_reads_masks_without_names_by_the_model_s_values(segmenters, fields, tmp_path):
    for kind in ("images", "masks"):
        shutil.copytree(fields / kind / "val", tmp_path / kind)
    assert netwright.evaluate(segmenters.path, tmp_path, split="all")["miou"] == pytest.approx(
        segmenters.recommended.score
    )


@pytest.mark.parametrize("preset", ["resnet18", "sm-nas-e0"])
def test_a_preset_takes_the_task_s_head(preset):
    architecture = netwright.describe(preset, task="segment", classes=5, size="64x64")["architecture"]
    assert (architecture["task"], architecture["head"]["kind"]) == ("segment", "mask")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": "sm-nas"}, "has no labels"),
        ({"space": "sm-nas", "task": "segment"}, "is for the task detect"),
        ({"metric": "ap"}, "Choose from: miou"),
        ({"strategy": "differentiable"}, "belongs to --space auto-deeplab"),
        ({"suppression": "nms"}, "is for detectors"),
    ],
)
def test_options_for_another_task_are_refused(fields, tmp_path, options, message):
    with pytest.raises(netwright.InputError, match=message):
        netwright.search(fields, out=tmp_path / "run", **options)


def test_probabilities_tuning_review_and_labels(segmenters, fields, tmp_path):
    photo, model = fields / "images/val/0.png", netwright.load(segmenters)
    found = model.predict(photo)
    assert np.allclose(found.probabilities.sum(0), 1, atol=1e-4)
    assert (found.probabilities.argmax(0) == found.mask).mean() > 0.9
    assert sum(each["area"] for each in found.to_dict()["regions"]) == np.count_nonzero(found.mask)
    tuned = netwright.tune(model, fields, precision=1, classes=["red"], out=tmp_path / "tuned")
    strict = netwright.load(tuned["path"]).predict(photo)
    assert list(tuned["class_threshold"]) == ["red"] and strict.pixels["red"] < found.pixels["red"]
    assert netwright.tune(model, fields, recall=1, out=tmp_path / "all")["after"]["image_recall"] == 1
    data = shutil.copytree(fields, tmp_path / "data")
    Image.new("L", (96, 64)).save(data / "masks/val/0.png")
    first = netwright.review(model, data)[0]
    assert (first["image"], first["kind"]) == (str(data / "images/val/0.png"), "missing")
    cli("predict", segmenters.path, photo, "--labels", tmp_path / "set")
    dataset = read_dataset(tmp_path / "set")
    assert dataset.classes == model.classes and np.array_equal(dataset.split("all")[0].mask.read(), found.mask)
