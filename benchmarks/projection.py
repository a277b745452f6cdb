"""Measures training throughput at the papers' scale, on synthetic images, and projects the cost of their searches.

python benchmarks/projection.py --out runs/projection
"""

import argparse
import random
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from netwright.core.decisions import at_random
from netwright.core.recipe import Recipe
from netwright.data.augment import Flips
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.data.synthetic import write_shelves
from netwright.engine.budget import Budget
from netwright.engine.executors.spec import TrainingSpec
from netwright.engine.policy import SearchPolicy
from netwright.nets.trellis.latency import Times
from netwright.spaces.auto import AutoSpace
from netwright.spaces.auto_deeplab import AutoDeepLabSpace
from netwright.spaces.base import PAPER_STEP_BUDGET
from netwright.spaces.sm_nas import SmNasSpace
from netwright.spaces.spinenet import SpineNetSpace
from netwright.training.device import pick_device, prepared, steps_per_second
from netwright.training.schedule import LRSchedule

COCO, CITYSCAPES, DRAWS = 118_287, 2975, 5  # training images; and candidates timed for each stage
DEVICE = pick_device("auto")
ON_GPU = DEVICE.type == "cuda"


def weight_store(dataset, space, statistics):
    seconds = PAPER_STEP_BUDGET / steps_per_second(DEVICE)
    recipe = Recipe.for_budget(seconds, PAPER_STEP_BUDGET, pretrained=False, head=space.seeds()[0].head.kind)
    recipe = recipe if ON_GPU else recipe.replace(batch_size=2)
    spec = TrainingSpec(dataset, statistics, recipe, SearchPolicy(), 2048, None, "nms", {}, None, 0)
    (cache := spec.cache(None, 8)).get(dataset.split("train"))
    return spec.build(cache, DEVICE, Budget(seconds)), cache


def rate(step, warm_up, steps):
    """Calls in a second. Each step reads a value back, and so waits for a GPU."""
    for count in (warm_up, steps) if ON_GPU else (1, 1):
        start = time.perf_counter()
        step(count)
    return count / (time.perf_counter() - start)


def project_trials(name, dataset, make):
    space, rng = make(statistics := Statistics.of(dataset.split("train"))), random.Random(0)
    weights, cache = weight_store(dataset, space, statistics)
    with closing(cache):
        for stage in space.protocol:
            rates = []
            for _ in range(DRAWS):
                each = space.decide(space.seeds()[0], space.protocol[0].name, at_random(rng))
                each = (
                    each if stage is space.protocol[0] else space.decide(space.carry(each), stage.name, at_random(rng))
                )

                def train(steps, each=each):
                    schedule = LRSchedule(weights.budget.now(), 1e9, steps)
                    weights.trainer.train({weights.learner(each): 1}, schedule, 1e9, lambda: None)

                weights.isolate(each, None)
                rates.append(rate(train, 9, 8) * weights.learner(each).batch_size)
                assert not weights.learner(each).failure, weights.learner(each).failure
                weights.release(each)
            hours = stage.trials * stage.epochs * COCO * np.mean(1 / np.array(rates)) / 3600
            print(f"{name} {stage.name}: {min(rates):.3g} to {max(rates):.3g} images/s;", end=" ")
            print(f"{stage.trials} trials of {stage.epochs} epochs: {hours:,.0f} hours", flush=True)


def project_supernet(folder):
    rng = np.random.default_rng(0)
    for kind, split, number in ((k, s, n) for k in ("images", "masks") for s in ("train", "val") for n in range(4)):
        (folder / kind / split).mkdir(parents=True, exist_ok=True)
        cells = rng.integers(19 if kind == "masks" else 256, size=(8, 16), dtype=np.uint8)
        Image.fromarray(cells).resize((2048, 1024), Image.Resampling.NEAREST).save(
            folder / kind / split / f"{number}.png"
        )
    dataset = read_dataset(folder)
    space = AutoDeepLabSpace(statistics := Statistics.of(dataset.split("train")), PAPER_STEP_BUDGET, tiles=False)
    (weights, cache), relaxation = weight_store(dataset, space, statistics), space.relaxation
    times = Times(torch.ones(4, 7), torch.ones(4), torch.ones(4), relaxation.shape.blocks)
    with closing(cache), weights.supernet(relaxation, times) as search:
        rates = [
            rate(lambda count, early=early: [search.step(0.5, Flips(), warming_up=early) for _ in range(count)], 1, 2)
            for early in (True, False)
        ]
    hours = 20 * CITYSCAPES / 2 / relaxation.batch_size * sum(1 / each for each in rates) / 3600
    print(f"Auto-DeepLab at {relaxation.view.size}: {rates[0]:.2f} and {rates[1]:.2f} steps/s; {hours:.0f} hours")


def project(out):
    write_shelves(out / "shelves", {"train": 32, "val": 4}, size=(640, 480))
    shelves = read_dataset(out / "shelves")
    with prepared(min(4, torch.get_num_threads())):
        project_trials("SM-NAS", shelves, lambda data: SmNasSpace(data, PAPER_STEP_BUDGET, scratch=True, tiles=False))
        project_trials(
            "SpineNet", shelves, lambda data: SpineNetSpace(AutoSpace(data, PAPER_STEP_BUDGET), PAPER_STEP_BUDGET)
        )
        project_supernet(out / "squares")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    project(parser.parse_args().out)
