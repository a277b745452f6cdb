"""The best model of a SpineNet search against a pyramid of the same latency, each trained afresh for as long.

python benchmarks/spine_or_pyramid.py DATA --run RUN
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from harness import latencies

import netwright
from netwright.core.parts import PyramidNeck
from netwright.deploy.export import trace_onnx
from netwright.nets.network import Builder
from netwright.tasks.detect.graph import detector_graph


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--run", type=Path, required=True, help="of a search with --space spinenet")
    parser.add_argument("--budget", default="60s", help="for each network")
    args = parser.parse_args()
    found = netwright.load(netwright.open_run(args.run).models[-1].path).card.architecture
    pyramids = [found.replace(neck=PyramidNeck(levels=found.neck.levels, width=width)) for width in range(32, 161, 16)]
    blank = [np.zeros((1, *found.size[::-1], 3), np.uint8)] * 5
    graphs = (trace_onnx(detector_graph(Builder(3).build(each), 3, 300), found.size, ()) for each in (found, *pyramids))
    own, *others = latencies([(graph, blank) for graph in graphs])
    for architecture in (found, pyramids[np.abs(np.log(np.divide(others, own))).argmin()]):
        with tempfile.TemporaryDirectory() as scratch:
            architecture.write(file := Path(scratch, "architecture.json"))
            model = netwright.train(args.data, arch=file, budget=args.budget, out=Path(scratch, "run")).recommended
        print(f"validation AP {model.score:.3f}, {model.latency_ms:.2f} ms: {model.summary}", flush=True)


if __name__ == "__main__":
    main()
