"""Peak memory and results on large synthetic shelves: training with over 2,000 objects an image, and predicting on
an 8,000 x 6,000 image.

python benchmarks/large.py --out runs/large
"""

import argparse
import json
from pathlib import Path

from harness import run_measured

import netwright
from netwright.data.synthetic import write_shelves


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--budget", default="2m")
    args = parser.parse_args()
    data, wall, run = args.out / "data", args.out / "wall", args.out / "run"
    write_shelves(data, {"train": 20, "val": 4, "test": 4}, size=(3600, 2400))
    write_shelves(wall, {"test": 1}, size=(8000, 6000), seed=1)
    print("objects an image:", netwright.inspect(data)["splits"]["train"]["objects"] / 20)
    command = ["-m", "netwright", "search", data, "--budget", args.budget, "--out", run]
    print("search:", run_measured(command, args.out / "search.log"))
    for model in netwright.open_run(run).models:
        scores = netwright.evaluate(model.path, data)
        print(
            f"  {model.summary}: {model.latency_ms:.0f} ms, test AP {scores['ap']:.3f}, MAE {scores['count_mae']:.1f}"
        )
    command = ["-m", "netwright", "predict", run, wall / "test", "--json", "--out", args.out / "pictures"]
    print("predict:", run_measured(command, args.out / "predict.json"))
    count = json.loads((args.out / "predict.json").read_text())["count"]
    print(f"  found {count} of {netwright.inspect(wall)['splits']['test']['objects']} objects")


if __name__ == "__main__":
    main()
