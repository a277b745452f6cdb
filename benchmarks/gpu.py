"""Every task on a GPU, and a detector beside Ultralytics'. It needs no network, and is meant to take under ten minutes.

    python benchmarks/gpu.py --out DIR [--data DATA --weights yolov5n.safetensors]

Each task gets a short search on synthetic images. The peer then trains on DATA, by default synthetic shelves, and
Netwright gets half of its time. Both sides start from pretrained weights if --weights has the peer's; run
`netwright weights` beforehand for ours.
"""

import argparse
import os
import statistics
import subprocess
import sys
import threading
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"

import peer_detect
from compare import Entrant, peer_size
from sets import prepared

import netwright
from netwright.data.synthetic import write_shelves
from netwright.runs.store import Store

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from darts import write_darts
from writers import write_blocks, write_patterns

_LEAST_SECONDS = 45  # of a search


def search(data, args, budget, **options):
    """Prints its steps, and how busy the GPU was while it trained."""
    stage, busy, done = [""], [], threading.Event()

    def watch():
        while args.device == "cuda" and not done.wait(0.5):
            query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--id=0"]
            busy.extend([int(subprocess.check_output(query))] * (stage[0] not in ("", "setup", "export")))

    threading.Thread(target=watch, daemon=True).start()
    options |= {
        "device": args.device,
        "pretrained": bool(args.weights),
        "progress": lambda p: stage.__setitem__(0, p.stage),
    }
    run = netwright.search(data, budget=budget, out=args.out / f"run-{options.get('task', data.name)}", **options)
    done.set()
    store, best = Store(run.path), run.models[-1]
    print(
        f"{run.task} on {store.fact('trained_on')}: {sum(run.seconds.values()):.0f} of {budget:.0f} s, "
        f"{store.fact('weights')['total_steps'] / run.seconds['training']:.0f} steps/s"
        + (f", busy {statistics.fmean(busy):.0f}%" if busy else "")
        + f"; validation {best.score:.3f} at {best.latency_ms:.1f} ms, {best.summary}",
        flush=True,
    )
    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--data", type=Path, help="with boxes, and a few hundred images")
    parser.add_argument("--weights", type=Path, help="named after its model, such as yolo11n.pt")
    parser.add_argument("--device", default="cuda", help="cpu checks the script itself")
    parser.add_argument("--epochs", type=int, default=50)
    args = parser.parse_args()
    counts, names = {"train": 240, "val": 60, "test": 60}, [f"{i}" for i in range(40)]
    search(write_blocks(args.out / "masks", counts, (320, 240), masks=True), args, _LEAST_SECONDS)
    search(write_patterns(args.out / "classes", dict.fromkeys(("train", "val"), names[:8]), 30), args, _LEAST_SECONDS)
    identities = write_patterns(args.out / "identities", {"train": names[:30], "val": names[30:]}, 10)
    search(identities, args, _LEAST_SECONDS, task="embed")
    darts = write_darts(args.out / "darts", counts, (320, 240))
    for task in ("instances", "oriented", "keypoints"):
        search(darts, args, _LEAST_SECONDS, task=task)
    if not args.data:
        write_shelves(args.out / "shelves", counts)
    dataset = prepared(args.data or args.out / "shelves", args.out / "boxes")
    entrant = Entrant(f"{args.weights.stem if args.weights else 'yolo11n'}@416", f"{args.epochs}e", 0, args.weights)
    size, folder, test = peer_size(dataset, entrant.side), args.out / "peer", dataset.split("test")
    seconds = peer_detect.train(dataset, entrant, size, folder, args.device)
    score = peer_detect.peer_score(folder / "peer.onnx", size, test, dataset.classes)
    print(f"{entrant.what}: {seconds:.0f} s, test AP {score:.3f}")
    best = search(dataset.path, args, max(seconds / 2, _LEAST_SECONDS)).models[-1]
    print(f"Netwright: test AP {peer_detect.own_score(netwright.load(best), test, dataset.classes):.3f}")


if __name__ == "__main__":
    main()
