"""How a candidate of SM-NAS's modular stage should start: one mutated ResNet-18 string, trained at batch 2.

python benchmarks/modular_start.py DATA
"""

import argparse
from pathlib import Path

from steps import MIRRORED, PRETRAINED, load_task, trained

from netwright.core.recipe import Recipe
from netwright.spaces.sm_nas import SmNasSpace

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
    for name, changes in STARTS.items():
        task = load_task(args.data, (Recipe() if changes else PRETRAINED).replace(batch_size=2))
        base = SmNasSpace(task.statistics, 9000).seeds()[0]
        architecture = base.replace(backbone=base.backbone.replace(code=CODE, **changes))
        for seed in range(args.seeds):
            network = trained(task, architecture, args.steps, seed, MIRRORED)
            score = task.validator(task.dataset.split("val")).score(network)
            print(f"{name}, seed {seed}: validation AP {score:.3f}", flush=True)


if __name__ == "__main__":
    main()
