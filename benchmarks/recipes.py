"""Trains a starting architecture for a fixed number of steps on one thread, with each of several recipes.

python benchmarks/recipes.py DATA --steps 500 "muon: false" "muon: true"
"""

import argparse
import time
from pathlib import Path

import torch
import yaml
from steps import trained

from netwright.core.recipe import Recipe
from netwright.data.augment import Flips
from netwright.data.cache import ImageCache
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.spaces.auto import AutoSpace
from netwright.spaces.auto_image_level import AutoImageLevelSpace
from netwright.spaces.auto_segment import AutoSegmentSpace

SPACES = {
    "detect": AutoSpace,
    "segment": AutoSegmentSpace,
    "classify": lambda *sizes: AutoImageLevelSpace("classify", *sizes),
    "embed": lambda *sizes: AutoImageLevelSpace("embed", *sizes, [("cosface", 0)]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("changes", nargs="+", type=yaml.safe_load, help="to the default recipe, in YAML")
    parser.add_argument("--format")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--step-budget", type=int, default=2000, help="which sizes the architecture")
    parser.add_argument("--start", type=int, default=0, help="the place of the architecture among the starting ones")
    parser.add_argument("--max-side", type=int, default=400, help="of the decoded images")
    parser.add_argument("--flips", action="store_true")
    args = parser.parse_intermixed_args()
    torch.set_num_threads(1)
    dataset = read_dataset(args.data, format=args.format)
    statistics = Statistics.of(dataset.split("train"))
    cache = ImageCache(args.max_side, dataset.pixel_range, folder=None, threads=1)
    cache.get(dataset.split("train"))
    architecture = SPACES[dataset.task](statistics, args.step_budget).seeds()[args.start]
    default = Recipe.for_budget(300, args.step_budget, pretrained=True, head=architecture.head.kind)
    print(architecture.summary)
    for changes in args.changes:
        task = dataset.spec.load("training")(dataset, statistics, cache, default.replace(**changes))
        start = time.process_time()
        network = trained(task, architecture, args.steps, 0, Flips(horizontal=args.flips))
        seconds, score = time.process_time() - start, task.validator(dataset.split("val")[:500]).score(network)
        print(f"{changes}: validation score {score:.3f}, {seconds:.0f} s")


if __name__ == "__main__":
    main()
