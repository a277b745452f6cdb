"""A run's detectors beside a peer's, in NCNN and LiteRT. The peer's ONNX file goes through the same converters.

python benchmarks/edge.py RUN DATA PEER_FOLDER     # a peer's folder from compare.py
"""

import argparse
import functools
import json
from pathlib import Path

import numpy as np
import onnx
from harness import in_turns, letterbox, peer_input
from peer_detect import own_score
from runtimes import float_models

import netwright
from netwright.data.reading import read_dataset
from netwright.deploy.litert import to_litert
from netwright.deploy.ncnn import to_ncnn
from netwright.deploy.plain import plain
from netwright.runtime.edge import in_litert, in_ncnn
from netwright.runtime.session import open_graph, timing_threads


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "data", "peer"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    dataset, scores = read_dataset(args.data), json.loads((args.peer / "scores.json").read_text())
    images, graph = [each.read(None) for each in dataset.split("val")[:10]], (args.peer / "peer.onnx").read_bytes()
    planes = [peer_input(letterbox(each, tuple(scores["size"]))[0]) for each in images]
    peers = {
        "ncnn": (in_ncnn(to_ncnn(graph), timing_threads()), planes),
        "litert": (
            in_litert(to_litert(plain(onnx.load_from_string(graph))), timing_threads()),
            [each.transpose(0, 2, 3, 1).copy() for each in planes],
        ),
    }
    for runtime, (peer, inputs) in peers.items():
        np.testing.assert_allclose(peer(inputs[0])[0], open_graph(graph, 1)(planes[0])[0], atol=0.05)
        rows, calls = (
            [("the peer", *next(iter(scores["models"].values())))],
            [[functools.partial(peer, x) for x in inputs]],
        )
        for entry in float_models(netwright.open_run(args.run)):
            model = netwright.load(entry, runtime=runtime)
            rows.append(
                (entry.name, *(own_score(model, dataset.split(each), dataset.classes) for each in ("val", "test")))
            )
            calls.append([functools.partial(model.graph, letterbox(x, model.card.input_size)[0][None]) for x in images])
        for (name, val, test), ms in zip(rows, in_turns(calls), strict=True):
            print(f"{runtime:<7} {name:<30} val {val:.3f}  test {test:.3f} {ms:6.2f} ms")
    print("The peer's times leave out suppression; ours include it.")


if __name__ == "__main__":
    main()
