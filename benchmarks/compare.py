"""Runs Netwright, its controls and its peers on one set of boxes or masks, one after another, and compares them.

    python benchmarks/compare.py DATA --out DIR search:5m:0,1,2 random:5m:0 fixed:5m:0 yolo11n@320:5m:0

Each entrant is WHAT:BUDGET:SEEDS. `search` has default settings, `random` adds --strategy random, and `fixed` is
`netwright train --arch mobilenetv4`. A peer is MODEL@SIDE: see peer_detect.py and peer_segment.py. All are scored from
their ONNX files, and timed in turns. What already lies in --out is not run again, and takes part in the comparison.
"""

import argparse
import json
import math
import shutil
import statistics
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import peer_detect
import peer_segment
from harness import latencies, letterbox, run_measured

import netwright
from netwright.core.images import read_image
from netwright.core.pareto import Point, hypervolume
from netwright.core.units import parse_duration
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics

OURS = {"search": ["search"], "random": ["search", "--strategy", "random"], "fixed": ["train", "--arch", "mobilenetv4"]}
PEERS = {"detect": peer_detect, "segment": peer_segment}


class Row(NamedTuple):
    name: str
    val: float
    test: float
    ms: float

    def __str__(self):
        return f"{self.name:<32}val {self.val:.3f}  test {self.test:.3f} {self.ms:7.2f} ms"


def peer_size(dataset, side):
    aspect = Statistics.of(dataset.split("train")).aspect
    return tuple(32 * math.ceil(int(side) * min(1, ratio) / 32) for ratio in (aspect, 1 / aspect))


def enter(dataset, what, budget, seed, out):
    """Leaves the models in a folder, with their scores in scores.json."""
    folder, peers = out / f"{what}+{budget}+{seed}", PEERS[dataset.task]
    if (folder / "scores.json").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if what in OURS:
        command = ["-m", "netwright", *OURS[what], dataset.path, "--budget", budget, "--seed", seed]
        result = run_measured([*command, "--out", folder / "run"], folder / "log")
        result["models"] = {
            each.name: [each.score, peers.own_score(netwright.load(each.path), dataset.split("test"), dataset.classes)]
            for each in netwright.open_run(folder / "run").models
        }
    else:
        model, side = what.split("@")
        size = peer_size(dataset, side)
        peers.train(dataset, model, size, parse_duration(budget, unit="s", what="a budget"), int(seed), folder)
        splits = (dataset.split(name) for name in ("val", "test"))
        scores = [peers.peer_score(folder / "peer.onnx", size, samples, dataset.classes) for samples in splits]
        result = {"size": size, "models": {what: scores}}
    (folder / "scores.json").write_text(json.dumps(result))


def timed(dataset, out):
    """For each entrant and budget, the rows of each seed."""
    images, jobs, found = [read_image(sample.path) for sample in dataset.split("val")[:10]], [], []
    for path in sorted(out.glob("*/scores.json")):
        result = json.loads(path.read_text())
        for name, scores in result["models"].items():
            found.append((*path.parent.name.split("+"), name, *scores))
            if size := result.get("size"):
                inputs = [PEERS[dataset.task].graph_input(image, tuple(size)) for image in images]
                jobs.append((path.with_name("peer.onnx"), inputs))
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
    peers = [chosen(seeds.values())._replace(name=what) for (what, _), seeds in entrants.items() if what not in OURS]
    if not peers:
        return
    peer = max(peers, key=lambda row: row.val)
    print(f"\nThe best peer on validation data\n  {peer}")
    for (what, budget), seeds in entrants.items():
        if what in OURS:
            fronts = [[Point(row.ms, row.val) for row in rows] for rows in seeds.values()]
            area = statistics.median(hypervolume(front, Point(peer.ms, peer.val / 2)) for front in fronts)
            print(f"{what}, {budget}, median of {len(seeds)} seed(s): hypervolume {area:.3f}")
            for name, share in (("most accurate", 0), ("within a fifth", 5), ("within a tenth", 10)):
                row = chosen(seeds.values(), peer.ms / share if share else math.inf)._replace(name=name)
                print(f"  {row}, {peer.ms / row.ms:.1f} times as fast")
    print("No peer had COCO weights. Peers' latencies leave out suppression or the choice of class; ours include it.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("entrants", nargs="*")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--quiet", action="store_true", help="run the entrants, and compare nothing")
    args = parser.parse_intermixed_args()
    dataset = read_dataset(args.data)
    for what, budget, seeds in (each.split(":") for each in args.entrants):
        for seed in seeds.split(","):
            enter(dataset, what, budget, seed, args.out)
    if not args.quiet:
        report(timed(dataset, args.out))


if __name__ == "__main__":
    main()
