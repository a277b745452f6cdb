"""Compares Netwright with its peers on the public sets of docs/benchmarks.md.

    python benchmarks/suite.py DATA --weights yolov5n.safetensors --out DIR

DATA holds a folder for each set. For detection, the peer is a COCO-pretrained YOLO. Its input size, and then its
learning rate, are chosen on validation data in short runs. It then trains for all its epochs, and Netwright gets a
quarter of that time. Last, for every task, each side gets five minutes. What already lies in --out is not run again.
"""

import argparse
from pathlib import Path

from compare import Entrant, enter, report, timed, validation_score
from sets import SETS, prepared

SHORT_PEERS = {"segment": ["unet_mobilenetv4@320", "unet_resnet18@320"], "classify": ["mobilenetv4@224", "dinov2@224"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--weights", type=Path, required=True, help="named after its model, such as yolo11n.pt")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--sizes", type=int, nargs="+", default=[320, 416, 640])
    parser.add_argument("--rates", nargs="+", default=["0.5", "1", "2"], help="times Ultralytics' own")
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--short", default="5m", help="the equal budget")
    parser.add_argument("--rounds", nargs="+", choices=["full", "short"], default=["full", "short"], help="to detect")
    args = parser.parse_args()
    for name in args.sets:
        out = args.out / name
        dataset = prepared(args.data / name, out / "data")
        if dataset.task in SHORT_PEERS:
            for what in (*SHORT_PEERS[dataset.task], "search"):
                enter(dataset, Entrant(what, args.short), out / "short")
            print(f"\n{name}, short")
            report(timed(dataset, out / "short"))
            continue

        def best(options, dataset=dataset, out=out):
            entrants = [Entrant(each, f"{max(1, args.epochs // 5)}e", 0, args.weights) for each in options]
            if len(entrants) == 1:
                return options[0]
            return max(entrants, key=lambda each: validation_score(enter(dataset, each, out / "tuning"))).what

        sized = best([f"{args.weights.stem}@{size}x1" for size in args.sizes]).removesuffix("x1")
        peer = best([f"{sized}x{rate}" for rate in args.rates])
        rounds = [("full", f"{args.epochs}e", "25%"), ("short", args.short, args.short)]
        for folder, theirs, ours in (each for each in rounds if each[0] in args.rounds):
            enter(dataset, Entrant(peer, theirs, 0, args.weights), out / folder)
            enter(dataset, Entrant("search", ours), out / folder)
            print(f"\n{name}, {folder}")
            report(timed(dataset, out / folder))


if __name__ == "__main__":
    main()
