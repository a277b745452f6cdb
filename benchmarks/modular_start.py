"""How a candidate of SM-NAS's modular stage should start: one mutated ResNet-18 string, trained at batch 2.

python benchmarks/modular_start.py DATA
"""

import argparse
from pathlib import Path

import fixed
import torch

from netwright.data.statistics import Statistics
from netwright.spaces.sm_nas import SmNasSpace
from netwright.training import machine

CODE = "basicblock_56_1-211-21"
STARTS = {
    "random weights, GroupNorm and Weight Standardization": {"stem": "3x3", "source": None, "norm": "group"},
    "random weights, BatchNorm": {"stem": "3x3", "source": None},
    "ResNet-18's weights remapped, BatchNorm": {},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    dataset, task = fixed.load(args.data)
    guess = SmNasSpace(Statistics.of(dataset.split("train")), 9000).seeds()[0]
    with machine.prepared(torch.get_num_threads()):
        for name, changes in STARTS.items():
            architecture = guess.replace(backbone=guess.backbone.replace(code=CODE, **changes))
            for seed in range(args.seeds):
                network, seconds = fixed.train(dataset, task, architecture, steps=args.steps, batch=2, seed=seed)
                (score,) = task.validator(dataset.split("val")).score(network)
                print(f"{name}, seed {seed}: validation AP {score:.3f} after {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
