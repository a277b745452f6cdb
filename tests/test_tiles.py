"""Tiles and their seams, with a perfect detector in place of a model, and then with a trained one."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from harness import letterbox
from PIL import Image
from writers import write_blocks

import netwright
from netwright import Detections
from netwright.core.parts import Tiling
from netwright.data.cache import ImageCache
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.nets.boxes import iou
from netwright.runtime.seams import join
from netwright.runtime.tiles import Layout
from netwright.spaces.auto import AutoSpace
from netwright.spaces.sizing import Sizer
from netwright.spaces.sm_nas import SmNasSpace


@pytest.mark.parametrize("seed", range(20))
def test_tiles_cover_the_image_and_overlap_enough(seed):
    rng = np.random.default_rng(seed)
    tiling = Tiling(zoom=rng.uniform(0.2, 1.5), overlap=int(rng.integers(49)))
    layout = Layout.of(tuple(rng.integers(1, 900, 2).tolist()), (128, 96), tiling)
    owners = np.zeros(layout.working[::-1], int)
    for tile in layout.tiles:
        owners[tile.own[1] : tile.own[3], tile.own[0] : tile.own[2]] += 1
        margins = np.subtract(tile.own, tile.window) * (1, 1, -1, -1)
        assert ((margins >= tiling.overlap // 2) | (np.array(tile.own) == (0, 0, *layout.working))).all()
        assert tile.size == tuple(np.minimum((128, 96), layout.working))
    assert (owners == 1).all()


def test_tiles_are_parts_of_the_resized_image():
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 500, 3), np.uint8))
    layout = Layout.of(image.size, (128, 96), Tiling(zoom=0.6, overlap=20))
    resized = image.resize((300, 180), Image.Resampling.BILINEAR)
    for tile in layout.tiles:
        assert np.abs(layout.pixels(image, tile) - np.array(resized.crop(tile.window), int)).max() <= 1
    whole = Layout.of(image.size, (128, 96), None)
    np.testing.assert_array_equal(whole.pixels(image, *whole.tiles), letterbox(image, (128, 96))[0])


@pytest.mark.parametrize("seed", range(8))
def test_each_object_is_found_once_and_whole_across_seams(seed):
    rng = np.random.default_rng(seed)
    corners = np.stack(np.meshgrid(np.arange(0, 960, 24), np.arange(0, 720, 24)), 2).reshape(-1, 2)
    truth = np.hstack([corners, corners + rng.uniform(14, 24, corners.shape)])
    truth = np.vstack([truth, [[100, 90, 620, 500], [700, 30, 760, 690]]])  # far larger than the overlap, or a tile
    labels = np.array([0] * len(corners) + [1, 1])
    layout, parts = Layout.of((1920, 1440), (200 + seed, 160), Tiling(zoom=0.5, overlap=32)), []
    for tile in layout.tiles:
        origin = np.tile(tile.window[:2], 2)
        seen = (truth - origin + rng.uniform(-0.6, 0.6, truth.shape)).clip(0, tile.size * 2).astype(np.float32)
        rows = (seen[:, 2:] - seen[:, :2]).min(1) > 2
        parts.append(
            Detections(seen[rows], rng.uniform(0.6, 1, rows.sum()).astype(np.float32), labels[rows], "ab", "ab")
        )
    found = join(layout, parts)
    assert len(found) == len(truth)
    assert (np.diff(found.scores) <= 0).all()
    assert iou(torch.tensor(2 * truth)[:, None], torch.tensor(found.boxes)).amax(1).min() > 0.8


@pytest.mark.parametrize("kind", [AutoSpace, SmNasSpace])
def test_tiles_switch_on_only_where_resizing_would_erase_objects(kind):
    def guess(side, small, **options):
        space = kind(Statistics(4 / 3, side, small, 2 * small, 3 * small, 50, side), 4500, **options)
        return space, space.seeds()[0]

    space, aerial = guess(6000, 0.004)
    assert 0.4 < aerial.tiling.zoom <= 1
    assert space.max_side >= 6000 * aerial.tiling.zoom
    assert aerial.tiling.overlap >= 72 * aerial.tiling.zoom
    assert space.shrink(aerial, 0.5).tiling.zoom == pytest.approx(0.71 * aerial.tiling.zoom, rel=0.02)
    assert [guess(*each)[1].tiling for each in ((6000, 0.05), (400, 0.01))] == [None, None]
    assert guess(6000, 0.004, tiles=False)[1].tiling is None


def test_a_large_image_is_tiled_if_it_is_a_wider_scene_and_resized_if_a_sharper_one(run, shelves):
    model, images = netwright.load(run.path), [Image.open(path) for path in sorted((shelves / "test").iterdir())]
    wall = Image.fromarray(np.vstack([np.hstack(images[i : i + 6]) for i in range(0, 24, 6)]))
    apart = sum(found.count for found in model.predict(images))
    assert model.predict(wall).count == pytest.approx(apart, rel=0.3)
    resizing = netwright.load(run.path, tiles="off")
    assert resizing.predict(wall).count < 0.5 * apart
    sharper = images[0].resize((1200, 816), Image.Resampling.LANCZOS)
    assert model.predict(sharper).to_dict() == resizing.predict(sharper).to_dict()


def test_training_on_large_images_with_small_objects(tmp_path):
    data = write_blocks(tmp_path / "data", {"train": 3, "val": 1}, (640, 480))
    (tmp_path / "arch.json").write_text(
        '{"size": [128, 128], "backbone": {"family": "mobilenetv4", "depths": [0, 0]},'
        '"neck": {"levels": [8], "width": 24}, "head": {"soft_iou": true}}'
    )
    options = {"metric": "count_mae", "suppression": "em-merger", "pretrained": False}
    run = netwright.train(data, arch=tmp_path / "arch.json", budget=14, out=tmp_path / "run", **options)
    card, scores = netwright.load(run.path).card, netwright.evaluate(run.path, data)
    assert card.architecture.tiling.zoom > 0.8
    assert "whole image" in card.latency.covers
    assert (card.thresholds.suppression, card.thresholds.max_detections) == ("em-merger", 300)
    assert scores["ap50"] > 0.7
    assert (run.metric, run.recommended.score) == ("count_mae", pytest.approx(scores["count_mae"], abs=1e-6))
    assert scores["count_mae"] < 30


def test_the_cache_gives_the_same_pixels_from_memory_disk_and_neither(shelves):
    samples = read_dataset(shelves).split("val")[:5]
    cache = ImageCache(200, None, folder=None, threads=1, memory=170_000)
    cache.arrays._free_disk = 170_000
    first, second = cache.get(samples), cache.get(samples)
    assert (len(cache.arrays._held), len(cache.arrays._spilled)) == (2, 2)
    np.testing.assert_array_equal(first, second)
    cache.close()


@pytest.mark.parametrize(("tall", "size"), [(1, (256, 144)), (4, (256, 256)), (9, (144, 256))])
def test_the_input_is_square_where_portrait_and_landscape_are_both_common(shelves, tall, size):
    samples = read_dataset(shelves).split("train")[:10]
    statistics = Statistics.of([replace(x, size=(180, 320) if i < tall else (320, 180)) for i, x in enumerate(samples)])
    assert Sizer(statistics, tiled=False).fields(256)["size"] == size
