"""Auto-DeepLab's search: what its step costs, and whether what it decodes beats chance.

python benchmarks/trellis.py step DATA
python benchmarks/trellis.py chance DATA --run RUN
"""

import argparse
import multiprocessing
import random
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

import netwright
from netwright.core.decisions import at_random
from netwright.core.recipe import Recipe
from netwright.data.augment import Flips
from netwright.data.cache import ImageCache
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.nets.trellis.latency import Times
from netwright.spaces.auto_deeplab import AutoDeepLabSpace
from netwright.tasks.segment.task import SegmentationTask
from netwright.training.bilevel import Bilevel
from netwright.training.device import prepared

CAPACITY = 10_000  # ten minutes on two cores


def step(data, exact):
    """Milliseconds for a step on the weights and one on the choices, and the megabytes that they add to the peak."""
    dataset, cache = read_dataset(data), ImageCache(1024, None, folder=None, threads=2)
    samples = dataset.split("train")[:16]
    statistics = Statistics.of(dataset.split("train"))
    relaxation = AutoDeepLabSpace(statistics, CAPACITY).relaxation
    relaxation = relaxation._replace(shape=relaxation.shape._replace(exact=exact))
    times = Times(torch.ones(4, 7), torch.ones(4), torch.ones(4), relaxation.shape.blocks)
    task = SegmentationTask(dataset, statistics, cache, Recipe(least_crop=128))
    search = Bilevel(task, samples, len(dataset.classes), relaxation, times, torch.device("cpu"), 0)
    before, seconds = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, []
    with prepared(torch.get_num_threads()):
        for _ in range(6 if exact else 30):
            start = time.perf_counter()
            search.step(0.5, Flips(), warming_up=False)
            seconds.append(time.perf_counter() - start)
    added = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    ms = 1000 * sorted(seconds)[len(seconds) // 2]
    return f"{ms:.0f} ms, {added:.0f} MB; {relaxation.shape}, {relaxation.view.size}"


def chance(data, run, budget):
    """The network decoded without a price on latency, and three with its widths but a random cell and path."""
    decoded, rng = netwright.open_run(run).trials[0].architecture, random.Random(0)
    space = AutoDeepLabSpace(Statistics.of(read_dataset(data).split("train")), CAPACITY)
    space._shape = space._shape._replace(layers=len(decoded.backbone.path), blocks=len(decoded.backbone.cell))
    drawn = [space.decide(decoded, "cells", at_random(rng)) for _ in range(3)]
    for name, each in (("decoded", decoded), *(("random", each) for each in drawn)):
        backbone = decoded.backbone.replace(cell=each.backbone.cell, path=each.backbone.path)
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "architecture.json")
            decoded.replace(backbone=backbone, neck=decoded.neck.replace(levels=each.neck.levels)).write(file)
            result = netwright.train(data, arch=file, budget=budget, out=Path(scratch, "run"), flips="horizontal")
            model, steps = result.recommended, result.trials[0].events[-1].steps
        print(f"{name}: validation mIoU {model.score:.3f}, {model.latency_ms:.1f} ms, {steps} steps; {model.summary}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["step", "chance"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--run", type=Path, help="of a search with --space auto-deeplab")
    parser.add_argument("--budget", default="75s", help="for each network")
    args = parser.parse_args()
    if args.what == "chance":
        chance(args.data, args.run, args.budget)
        return
    for exact in (True, False):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:  # so that each has its own peak
            print("exact:" if exact else "sampled:", pool.submit(step, args.data, exact).result())


if __name__ == "__main__":
    main()
