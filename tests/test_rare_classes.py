"""Classes that cover few pixels of the masks."""

import numpy as np
import pytest
import torch
from writers import save

from netwright.core.recipe import Recipe
from netwright.data.augment import Augmenter
from netwright.data.cache import ImageCache
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.nets.network import Builder
from netwright.spaces.auto_segment import AutoSegmentSpace
from netwright.tasks.segment.loss import segment_losses
from netwright.tasks.segment.rarity import best_shift
from netwright.tasks.segment.task import SegmentationTask


@pytest.fixture(scope="module")
def plates(tmp_path_factory):
    """Synthetic. A quarter have a speck, and one of those also a large patch."""
    root, rng = tmp_path_factory.mktemp("plates"), np.random.default_rng(0)
    for split in ("train", "val"):
        for i in range(40):
            mask, (x, y) = np.zeros((480, 480), np.uint8), rng.integers(470, size=2)
            mask[y : y + 10, x : x + 10] = i % 4 == 0
            mask[:300, :300] |= i == 0
            save(root / split / "images" / f"{i}.png", np.dstack([200 * mask + i, mask, mask + (split == "val")]))
            save(root / split / "masks" / f"{i}.png", mask)
    return read_dataset(root)


def task_and_seed(dataset, favour_rare=True):
    statistics, cache = Statistics.of(dataset.split("train")), ImageCache(480, None, folder=None, threads=1)
    task = SegmentationTask(dataset, statistics, cache, Recipe(favour_rare=favour_rare))
    return task, AutoSegmentSpace(statistics, 4000).seeds()[0]


def test_one_large_patch_does_not_hide_the_specks_from_the_choice_of_size(plates):
    assert max(task_and_seed(plates)[1].size) * 10 / 480 > 8


def test_images_and_crops_hold_rare_classes_more_often(plates):
    specks, shares = [each for each in plates.split("train")[1:] if len(each.labels) > 1], []
    for favour_rare in (False, True):
        task, seed = task_and_seed(plates, favour_rare)
        _, labels = task.batch(specks * 10, seed, Augmenter(np.random.default_rng(0)))
        shares.append((labels == 1).any(2).any(1).float().mean())
    assert shares[0] < 0.3 < 0.5 < shares[1]
    assert task.repeats(plates.split("val")).tolist() == [len(each.labels) for each in plates.split("val")]


def test_a_missed_speck_and_a_false_one_cost_as_much_beside_a_large_patch():
    labels = torch.zeros(3, 32, 32, dtype=torch.long)
    labels[0, :24], labels[1, 5, 5] = 1, 1

    def losses(found):
        return segment_losses(20.0 * torch.stack([1 - found, found], 1), labels, torch.ones(2), [1])

    missed, false = labels.clone(), labels.clone()
    missed[1], false[2, 9, 9] = 0, 1
    assert losses(missed)["dice"] < 0.01
    assert losses(missed)["rare"] == pytest.approx(0.5, abs=0.01)
    assert losses(labels)["presence"] < 0.01 < 0.5 < min(losses(each)["presence"] for each in (missed, false))


def test_the_shift_parts_the_images_with_a_class_from_those_without():
    holds = np.arange(100) < 25
    for offset in (-2, 0, 2):
        margins = np.where(holds, 1, -1) + offset + np.random.default_rng(0).normal(0, 0.3, 100)
        assert np.mean((margins + best_shift(margins, holds) > 0) == holds) > 0.97


def test_tuning_shifts_the_delivered_bias_and_leaves_the_shared_one(plates):
    task, seed = task_and_seed(plates)
    network = Builder(2).build(seed.replace(size=(128, 96)))
    shared = network.head.logits.bias.data
    network.forward = lambda x: [torch.cat([0 * x[:, :1], (x[:, :1] > 0.5) * 2.0 + 1], 1)]
    task.validator(plates.split("val")).tune(network)
    assert network.head.logits.bias[1] < -1
    assert not shared.any()
