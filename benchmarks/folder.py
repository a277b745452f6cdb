"""Predicts on a folder of 1,000 JPEGs with `netwright predict`, and with Ultralytics and its ONNX model.

    python benchmarks/folder.py DATA --ours DIR/search+5m+0 --peer DIR/mobilenetv4@256+5m+0

The two folders are compare.py's. Our model is the fastest that has the peer's validation AP.
"""

import argparse
import itertools
import json
import shutil
import statistics
import tempfile
from pathlib import Path

from harness import run_measured

import netwright
from netwright.data.reading import read_dataset

COUNT = 1000
ULTRALYTICS = """
import sys
sys.path.insert(0, sys.argv[1])
import peer_yolo
from ultralytics import YOLO, settings
settings.update(sync=False)
size = [int(side) for side in sys.argv[4:]]
for result in YOLO(sys.argv[2], task="detect").predict(sys.argv[3], imgsz=size, stream=True, verbose=False):
    print(result.path, len(result))
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--ours", type=Path, required=True)
    parser.add_argument("--peer", type=Path, required=True)
    args = parser.parse_args()
    ours, theirs = (json.loads((each / "scores.json").read_text()) for each in (args.ours, args.peer))
    (peer_val, peer_test), *_ = theirs["models"].values()
    model = next(each for each in netwright.open_run(args.ours / "run").models if each.score >= peer_val)
    samples = itertools.cycle(itertools.chain(*read_dataset(args.data).splits.values()))
    with tempfile.TemporaryDirectory() as scratch:
        many, one = Path(scratch, "many"), Path(scratch, "one")
        for folder, count in ((many, COUNT), (one, 1)):
            folder.mkdir()
            for i in range(count):
                shutil.copyfile(next(samples).path, folder / f"{i}.jpg")
        commands = {
            f"{model.name}, test AP {ours['models'][model.name][1]:.3f}": lambda folder: [
                "-m", "netwright", "predict", model.path, folder
            ],
            f"Ultralytics, test AP {peer_test:.3f}": lambda folder: [
                "-c", ULTRALYTICS, Path(__file__).parent, args.peer / "peer.onnx", folder, *theirs["size"][::-1]
            ],
        }  # fmt: skip
        for name, command in commands.items():
            start, whole = (
                statistics.median(run_measured(command(folder), Path(scratch, "log"))["seconds"] for _ in range(runs))
                for folder, runs in ((one, 3), (many, 1))
            )
            print(f"{name}: {COUNT / whole:.0f} images a second, and {COUNT / (whole - start):.0f} without start-up")


if __name__ == "__main__":
    main()
