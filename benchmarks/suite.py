"""Compares Netwright with a COCO-pretrained YOLO on the detection sets of docs/benchmarks.md.

    python benchmarks/suite.py DATA --weights yolov5n.safetensors --out DIR

DATA holds a folder for each set. The peer's input size, and then its learning rate, are chosen on validation data in
short runs. It then trains for all its epochs, and Netwright gets a quarter of that time. Last, each gets five minutes.
What already lies in --out is not run again.
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path

from compare import Entrant, enter, report, timed, validation_score
from peer_detect import write_yolo

from netwright.data.holding_out import hold_out_images
from netwright.data.reading import read_dataset

SETS = {"construction-safety": None, "cards": "voc", "wood-logs": None, "road-signs": None, "hit-uav": None}  # formats


def with_three_splits(data, format, folder):
    """One copy for all entrants. A set without a test split gives up some of its training images for one."""
    if not (folder / "data.yaml").exists():
        dataset = read_dataset(data, format=format)
        if "test" not in dataset.splits:
            train, test = hold_out_images(dataset.split("train"), None, dataset.pixel_range, data, [])
            dataset = replace(dataset, splits=dataset.splits | {"train": train, "test": test})
        shutil.rmtree(folder, ignore_errors=True)
        write_yolo(dataset, folder, dataset.splits)
    return read_dataset(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--weights", type=Path, required=True, help="named after its model, such as yolo11n.pt")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--sizes", type=int, nargs="+", default=[320, 416, 640])
    parser.add_argument("--rates", nargs="+", default=["0.5", "1", "2"], help="times Ultralytics' own")
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--short", default="5m", help="the equal budget, or none")
    args = parser.parse_args()
    for name in args.sets:
        out = args.out / name
        dataset = with_three_splits(args.data / name, SETS[name], out / "data")

        def best(options, dataset=dataset, out=out):
            entrants = [Entrant(each, f"{max(1, args.epochs // 5)}e", 0, args.weights) for each in options]
            if len(entrants) == 1:
                return options[0]
            return max(entrants, key=lambda each: validation_score(enter(dataset, each, out / "tuning"))).what

        sized = best([f"{args.weights.stem}@{size}x1" for size in args.sizes]).removesuffix("x1")
        peer = best([f"{sized}x{rate}" for rate in args.rates])
        rounds = [("full", f"{args.epochs}e", "25%"), ("short", args.short, args.short)]
        for folder, theirs, ours in rounds[: 1 + (args.short != "none")]:
            enter(dataset, Entrant(peer, theirs, 0, args.weights), out / folder)
            enter(dataset, Entrant("search", ours), out / folder)
            print(f"\n{name}, {folder}")
            report(timed(dataset, out / folder))


if __name__ == "__main__":
    main()
