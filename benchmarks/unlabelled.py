"""Withholds nine tenths of a detection set's labels, and measures how much --unlabelled wins back on those images.

python benchmarks/unlabelled.py DATA --out DIR
"""

import argparse
import random
import shutil
from dataclasses import replace
from pathlib import Path

from harness import run_measured
from peer_detect import write_yolo

import netwright
from netwright.data.reading import read_dataset


def withhold(data, out):
    dataset = read_dataset(data)
    order = random.Random(0).sample(dataset.split("train"), len(dataset.split("train")))
    tenth = len(order) // 10
    write_yolo(replace(dataset, splits=dataset.splits | {"train": order[:tenth]}), out / "labelled", dataset.splits)
    (out / "images").mkdir()
    for i, sample in enumerate(order[tenth:]):
        shutil.copy(sample.path, out / "images" / f"{i}{sample.path.suffix}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--budget", default="5m")
    parser.add_argument("--runs", nargs="+", default=["all", "tenth", "unlabelled"])
    args = parser.parse_args()
    if not (args.out / "images").exists():
        withhold(args.data, args.out)
    tenth = args.out / "labelled"
    runs = {"all": [args.data], "tenth": [tenth], "unlabelled": [tenth, "--unlabelled", args.out / "images"]}
    for name in args.runs:
        if not (folder := args.out / name).exists():
            command = ["-m", "netwright", "search", *runs[name], "--budget", args.budget, "--out", folder]
            print(name, run_measured(command, args.out / f"{name}.log"))
        for each in netwright.open_run(folder).models[-2:]:
            test = netwright.evaluate(each.path, args.data, split="test")["ap"]
            print(
                f"{name:<12}{each.name:<32}val {each.score:.3f}  test {test:.3f} {each.latency_ms:7.2f} ms", flush=True
            )


if __name__ == "__main__":
    main()
