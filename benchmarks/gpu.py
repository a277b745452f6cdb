"""The GPU tests, then searches on the GPU, then the projected cost of the three published searches.

python benchmarks/gpu.py DATA... --out runs/gpu
"""

import argparse
import random
import re
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import netwright
from netwright.core.decisions import at_random
from netwright.data.augment import Flips
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.data.synthetic import write_shelves
from netwright.engine.clock import Clock
from netwright.engine.kit import Kit
from netwright.engine.plan import Plan
from netwright.engine.workshop import Workshop
from netwright.nets.trellis.latency import Times
from netwright.runs.store import Store
from netwright.spaces.auto import AutoSpace
from netwright.spaces.auto_deeplab import AutoDeepLabSpace
from netwright.spaces.base import PAPER_CAPACITY
from netwright.spaces.sm_nas import SmNasSpace
from netwright.spaces.spinenet import SpineNetSpace
from netwright.training import machine
from netwright.training.trainer import Schedule

COCO, CITYSCAPES, DRAWS = 118_287, 2975, 5  # training images; and candidates timed for each stage
CUDA = torch.device("cuda")


def workshop(dataset, space, statistics):
    seconds = PAPER_CAPACITY / machine.steps_per_second(CUDA)
    plan = Plan.of(seconds, PAPER_CAPACITY, pretrained=False, head=space.seeds()[0].head.kind)
    kit = Kit(dataset, statistics, plan, 2048, "ap", "nms", {}, None, 0)
    (cache := kit.cache(None, 8)).get(dataset.split("train"))
    return Workshop(*kit.equip(cache, CUDA), Clock(seconds)), cache


def rate(step, warm_up, steps):
    """Calls in a second."""
    for count in (warm_up, steps):
        torch.cuda.synchronize()
        start = time.perf_counter()
        step(count)
    torch.cuda.synchronize()
    return steps / (time.perf_counter() - start)


def project_trials(name, dataset, make):
    space, rng = make(statistics := Statistics.of(dataset.split("train"))), random.Random(0)
    shop, cache = workshop(dataset, space, statistics)
    with closing(cache):
        for stage in space.protocol:
            rates = []
            for _ in range(DRAWS):
                each = space.decide(space.seeds()[0], space.protocol[0].name, at_random(rng))
                each = (
                    each if stage is space.protocol[0] else space.decide(space.carry(each), stage.name, at_random(rng))
                )

                def train(steps, each=each):
                    shop.train({each: 1}, Schedule(time.monotonic(), time.monotonic() + 1e5, steps), 1e18, lambda: None)

                shop.isolate(each, None)
                rates.append(rate(train, 9, 8) * shop.learner(each).batch_size)
                assert not shop.learner(each).failure, shop.learner(each).failure
                shop.release(each)
            hours = stage.trials * stage.epochs * COCO * np.mean(1 / np.array(rates)) / 3600
            print(f"{name} {stage.name}: {min(rates):.0f} to {max(rates):.0f} images/s;", end=" ")
            print(f"{stage.trials} trials of {stage.epochs} epochs: {hours:,.0f} GPU-hours", flush=True)


def project_supernet(folder):
    rng = np.random.default_rng(0)
    for kind, split, number in ((k, s, n) for k in ("images", "masks") for s in ("train", "val") for n in range(4)):
        (folder / kind / split).mkdir(parents=True, exist_ok=True)
        cells = rng.integers(19 if kind == "masks" else 256, size=(8, 16), dtype=np.uint8)
        Image.fromarray(cells).resize((2048, 1024), Image.Resampling.NEAREST).save(
            folder / kind / split / f"{number}.png"
        )
    dataset = read_dataset(folder)
    space = AutoDeepLabSpace(statistics := Statistics.of(dataset.split("train")), PAPER_CAPACITY, tiles=False)
    (shop, cache), relaxation = workshop(dataset, space, statistics), space.relaxation
    times = Times(torch.ones(4, 7), torch.ones(4), torch.ones(4), relaxation.shape.blocks)
    with closing(cache), shop.supernet(relaxation, times) as search:
        rates = [
            rate(lambda count, early=early: [search.step(0.5, Flips(), warming_up=early) for _ in range(count)], 1, 2)
            for early in (True, False)
        ]
    hours = 20 * CITYSCAPES / 2 / relaxation.batch_size * sum(1 / each for each in rates) / 3600
    print(f"Auto-DeepLab at {relaxation.view.size}: {rates[0]:.2f} and {rates[1]:.2f} steps/s; {hours:.0f} GPU-hours")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="*")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--budget", default="60s")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("There is no GPU here.")
    files = [
        each
        for each in Path(__file__).parents[1].glob("tests/test_*.py")
        if re.search("DEVICES|mark.gpu", each.read_text())
    ]
    tests = subprocess.run([sys.executable, "-m", "pytest", "-m", "gpu", *files])
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    for data in args.data:
        run = netwright.search(data, budget=args.budget, out=args.out / data.name, threads=4)
        best, steps = run.models[-1], Store(run.path).fact("weights")["total_steps"]
        test = netwright.evaluate(best.path, data)[run.metric]
        print(f"{data.name}: {steps} steps, validation {best.score:.3f}, test {test:.3f}; {best.summary}", flush=True)
    write_shelves(args.out / "shelves", {"train": 32, "val": 4}, size=(640, 480))
    shelves = read_dataset(args.out / "shelves")
    with machine.prepared(4):
        project_trials("SM-NAS", shelves, lambda data: SmNasSpace(data, PAPER_CAPACITY, scratch=True, tiles=False))
        project_trials("SpineNet", shelves, lambda data: SpineNetSpace(AutoSpace(data, PAPER_CAPACITY), PAPER_CAPACITY))
        project_supernet(args.out / "squares")
    sys.exit(tests.returncode)


if __name__ == "__main__":
    main()
