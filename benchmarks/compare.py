"""Runs Netwright, its controls and its peers on one data set, one after another, and compares them.

    python benchmarks/compare.py DATA --out DIR --weights DIR yolov5n@416:50e:0 search:25%:0,1 fixed:5m:0

Each entrant is WHAT:BUDGET:SEEDS. `search` has default settings, `random` adds --strategy random, and `fixed` is
`netwright train --arch mobilenetv4`. A peer is MODEL@SIDE, or MODEL@SIDExRATE for a multiple of its learning rate:
see the peer_*.py files. It starts from the file of its name in --weights, if there is one. A budget is a
time, a YOLO's epochs (50e), or a share of the best peer's training time (25%). All are scored from their ONNX files,
and timed in turns. What already lies in --out is not run again, and takes part in the comparison.
"""

import argparse
import json
import math
import shutil
import statistics
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import peer_classify
import peer_detect
import peer_segment
from harness import latencies, letterbox, run_measured

import netwright
from netwright.core.pareto import Point, hypervolume
from netwright.core.units import parse_duration
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.deploy.precision import CALIBRATION_INPUTS, to_int8

OURS = {"search": ["search"], "random": ["search", "--strategy", "random"], "fixed": ["train", "--arch", "mobilenetv4"]}
PEERS = {"detect": peer_detect, "segment": peer_segment, "classify": peer_classify}


class Row(NamedTuple):
    name: str
    val: float
    test: float
    ms: float

    def __str__(self):
        return f"{self.name:<32}val {self.val:.3f}  test {self.test:.3f} {self.ms:7.2f} ms"


def peer_size(dataset, side):
    if dataset.spec.labels == "image":
        return side, side
    aspect = Statistics.of(dataset.split("train")).aspect
    return tuple(32 * math.ceil(side * min(1, ratio) / 32) for ratio in (aspect, 1 / aspect))


class Entrant(NamedTuple):
    what: str
    budget: str
    seed: int = 0
    weights: Path | None = None

    @property
    def model(self):
        return self.what.partition("@")[0]

    @property
    def side(self):
        return int(self.what.partition("@")[2].partition("x")[0])

    @property
    def rate(self):
        return float(self.what.partition("@")[2].partition("x")[2] or 1)

    @property
    def epochs(self):
        return int(self.budget[:-1]) if self.budget.endswith("e") else None

    @property
    def seconds(self):
        return parse_duration(self.budget, unit="s", what="a budget")


def enter(dataset, entrant, out):
    """Leaves the models in a folder, and returns its scores.json."""
    folder = out / f"{entrant.what}+{entrant.budget}+{entrant.seed}"
    if not (folder / "scores.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        result = (run_ours if entrant.what in OURS else run_peer)(dataset, entrant, folder)
        (folder / "scores.json").write_text(json.dumps(result))
    return json.loads((folder / "scores.json").read_text())


def validation_score(result):
    return max(val for val, _ in result["models"].values())


def run_ours(dataset, entrant, folder):
    budget, score = entrant.budget, PEERS[dataset.task].own_score
    if budget.endswith("%"):
        peers = (json.loads(each.read_text()) for each in folder.parent.glob("*@*/scores.json"))
        budget = f"{max(peers, key=validation_score)['seconds'] * float(budget[:-1]) / 100:.0f}s"
    command = ["-m", "netwright", *OURS[entrant.what], dataset.path, "--budget", budget, "--seed", entrant.seed]
    result = run_measured([*command, "--out", folder / "run"], folder / "log")
    result["models"] = {
        each.name: [each.score, score(netwright.load(each.path), dataset.split("test"), dataset.classes)]
        for each in netwright.open_run(folder / "run").models
    }
    return result


def run_peer(dataset, entrant, folder):
    """Its int8 version is made as ours are."""
    peers, size = PEERS[dataset.task], peer_size(dataset, entrant.side)
    seconds, samples = peers.train(dataset, entrant, size, folder), dataset.split("train")
    some = samples[:: max(1, len(samples) // CALIBRATION_INPUTS)]
    inputs = (peers.graph_input(each.read(None), size) for each in some)
    suffixes = [""] if entrant.model == "dinov2" else ["", "-int8"]
    if "-int8" in suffixes:
        (folder / "peer-int8.onnx").write_bytes(to_int8((folder / "peer.onnx").read_bytes(), inputs))
    models = {
        entrant.what + suffix: [
            peers.peer_score(folder / f"peer{suffix}.onnx", size, dataset.split(name), dataset.classes)
            for name in ("val", "test")
        ]
        for suffix in suffixes
    }
    return {"size": size, "seconds": seconds, "models": models}


def timed(dataset, out):
    """For each entrant and budget, the rows of each seed."""
    images, jobs, found = [sample.read(None) for sample in dataset.split("val")[:10]], [], []
    for path in sorted(out.glob("*/scores.json")):
        result = json.loads(path.read_text())
        for name, scores in result["models"].items():
            found.append((*path.parent.name.split("+"), name, *scores))
            if size := result.get("size"):
                inputs = [PEERS[dataset.task].graph_input(image, tuple(size)) for image in images]
                jobs.append((path.with_name("peer-int8.onnx" if name.endswith("-int8") else "peer.onnx"), inputs))
            else:
                model = netwright.load(path.parent / "run" / "models" / name)
                inputs = [letterbox(image, model.card.input_size)[0][None] for image in images]
                jobs.append((model.path / "model.onnx", inputs))
    entrants = defaultdict(lambda: defaultdict(list))
    for (what, budget, seed, *row), ms in zip(found, latencies(jobs), strict=True):
        entrants[what, budget][seed].append(Row(*row, ms))
    return entrants


def chosen(seeds, most_ms=math.inf):
    """Medians over the seeds, of each one's best model on validation data within a latency."""
    nothing = Row("", 0, 0, most_ms)
    rows = [max((row for row in rows if row.ms <= most_ms), key=lambda row: row.val, default=nothing) for rows in seeds]
    return Row("", *(statistics.median(row[i] for row in rows) for i in (1, 2, 3)))


def report(entrants):
    for (what, budget), seeds in entrants.items():
        for seed, rows in seeds.items():
            print(f"{what}, {budget}, seed {seed}", *(f"  {row}" for row in rows), sep="\n")
    peers = [
        row
        for (what, _), seeds in entrants.items()
        if what not in OURS and not what.startswith("dinov2")
        for rows in seeds.values()
        for row in rows
    ]
    if not peers:
        return
    best = max(row.val for row in peers)
    peer = min((row for row in peers if row.val >= best - 0.005), key=lambda row: row.ms)
    print(f"\nThe fastest peer within half a point of the best on validation data\n  {peer}")
    for (what, budget), seeds in entrants.items():
        if what in OURS:
            fronts = [[Point(row.ms, row.val) for row in rows] for rows in seeds.values()]
            area = statistics.median(hypervolume(front, Point(peer.ms, peer.val / 2)) for front in fronts)
            print(f"{what}, {budget}, median of {len(seeds)} seed(s): hypervolume {area:.3f}")
            for name, share in (
                ("most accurate", 0),
                ("no slower", 1),
                ("within half", 2),
                ("within a fifth", 5),
                ("within a tenth", 10),
            ):
                row = chosen(seeds.values(), peer.ms / share if share else math.inf)._replace(name=name)
                print(f"  {row}, {peer.ms / row.ms:.1f} times as fast")
    print("Peers' latencies leave out suppression or the choice of class; ours include it.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("entrants", nargs="*")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--weights", type=Path, help="a folder of the peers' files, such as yolov5n.safetensors")
    parser.add_argument("--quiet", action="store_true", help="run the entrants, and compare nothing")
    args = parser.parse_intermixed_args()
    dataset = read_dataset(args.data)
    for what, budget, seeds in (each.split(":") for each in args.entrants):
        weights = args.weights and next(args.weights.glob(f"{what.partition('@')[0]}.*"), None)
        for seed in seeds.split(","):
            enter(dataset, Entrant(what, budget, int(seed), weights), args.out)
    if not args.quiet:
        report(timed(dataset, args.out))


if __name__ == "__main__":
    main()
