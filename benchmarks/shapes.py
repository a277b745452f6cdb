"""Compares instance masks, oriented boxes and keypoints with Ultralytics' nano model for each.

    python benchmarks/shapes.py DATA --weights yolov5n.safetensors --out DIR

DATA holds a folder for each set. The peer starts from a COCO-pretrained backbone and neck, and gets four times
Netwright's budget. Both are scored by Netwright's own metrics, which the tests check against pycocotools and shapely.
Latency is that of the graph and of decoding its outputs. What already lies in --out is not run again.
"""

import argparse
import functools
import statistics
from dataclasses import replace
from pathlib import Path

import hotcoco
import numpy as np
import peer_yolo  # before Ultralytics, to take it offline
from compare import Row, peer_size
from harness import in_turns, letterbox, peer_input, run_measured
from sets import prepared
from ultralytics import YOLO

import netwright
from netwright.core.machine import usable_cores
from netwright.core.units import parse_duration
from netwright.runtime.detections import Detections
from netwright.runtime.seams import join
from netwright.runtime.session import open_session
from netwright.runtime.tiles import graph_inputs
from netwright.tasks.detect.metrics import Truth, detection_cap
from netwright.tasks.instances.shapes import Masks
from netwright.tasks.keypoints.shapes import Keypoints
from netwright.tasks.oriented.shapes import OrientedBoxes

SETS = {"car-parts": ("instances", "segment"), "houses": ("oriented", "obb"), "salmon": ("keypoints", "pose")}
_TIMED = 12  # images


def score(dataset, split, predict):
    samples = dataset.split(split)
    return Truth(samples, dataset.classes, detection_cap(samples)).score(list(map(predict, samples))).ap


def peer_detections(result, sample, dataset):
    found = result.obb if result.obb is not None else result.boxes
    boxes = found.xyxy.numpy()
    if result.obb is not None:
        shapes = OrientedBoxes(sample.size, found.xyxyxyxy.numpy().astype(float))
    elif dataset.skeleton:
        points = result.keypoints.data.numpy().reshape(len(boxes), len(dataset.skeleton.names), 3)
        shapes = Keypoints.from_output(points, boxes, sample.size, dataset.skeleton)
    else:
        masks = result.masks.data.numpy().astype(np.uint8) if len(boxes) else ()
        runs = [hotcoco.mask.encode(np.asfortranarray(each))["counts"] for each in masks]
        shapes = Masks(sample.size, np.array(runs, object))
    labels = found.cls.numpy().astype(int)
    return Detections(boxes, found.conf.numpy(), labels, dataset.classes, dataset.classes, shapes=shapes)


def peer_row(dataset, kind, size, graph):
    """With its decoding's time alone; and the calls of its graph. Its masks are timed at the input's size, as it gives
    them by default, and scored at the original's."""
    model, session = YOLO(graph, task=kind), open_session(graph, usable_cores())
    images = [each.read(None) for each in dataset.split("val")[:_TIMED]]
    predict = functools.partial(model.predict, imgsz=size[::-1], verbose=False)
    decoding = statistics.median(predict(image)[0].speed["postprocess"] for image in images * 3)

    def find(sample):
        return peer_detections(predict(sample.read(None), conf=0.001, retina_masks=True)[0], sample, dataset)

    inputs = [{"images": peer_input(letterbox(image, size)[0])} for image in images]
    row = Row(graph.parent.name, score(dataset, "val", find), score(dataset, "test", find), decoding)
    return row, [functools.partial(session.run, None, each) for each in inputs]


def own_row(dataset, entry):
    """Masks are taken to run lengths at the original's size."""
    model = netwright.load(entry.path)

    def decoded(layout, frames):
        pairs = zip(frames, layout.tiles, strict=True)
        read = functools.partial(Detections.from_outputs, classes=model.classes, class_ids=(), read=model.shapes)
        found = join(layout, [read(model.graph(frame), 0, tile.size) for frame, tile in pairs])
        return getattr(
            model.sure(replace(found, scores=model.card.calibration.of_odds(found.scores))).shapes, "runs", 0
        )

    views = (
        graph_inputs(model.card.architecture, each.read(None), each.size) for each in dataset.split("val")[:_TIMED]
    )
    test = score(dataset, "test", lambda sample: model.predict(sample.path, min_score=0))
    return Row(entry.name, entry.score, test, 0), [
        functools.partial(decoded, layout, [*each]) for layout, each in views
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--weights", type=Path, required=True, help="named after its model, such as yolo11n-seg.pt")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--size", type=int, default=416, help="the peer's longer side")
    parser.add_argument("--budget", default="10m")
    parser.add_argument("--peer-budget", default="40m")
    args = parser.parse_args()
    for name in args.sets:
        (task, kind), out = SETS[name], args.out / name
        dataset = prepared(args.data / name, out / "data", task)
        size, peer, run = peer_size(dataset, args.size), out / f"{args.weights.stem}@{args.size}", out / "run"
        if not (peer / "peer.onnx").exists():
            peer.mkdir(exist_ok=True)
            (peer / "data.yaml").write_text(
                f"path: {dataset.path.resolve()}\n{(dataset.path / 'data.yaml').read_text()}"
            )
            command = [peer_yolo.__file__, peer / "data.yaml", args.weights.stem, *size, 0, "--task", kind]
            seconds = parse_duration(args.peer_budget, unit="s", what="a budget")
            run_measured([*command, "--seconds", seconds, "--weights", args.weights], peer / "log")
        if not run.exists():
            command = ["-m", "netwright", "search", dataset.path, "--task", task, "--budget", args.budget]
            run_measured([*command, "--out", run], out / "log")
        own = (own_row(dataset, each) for each in netwright.open_run(run).models)
        rows, calls = zip(peer_row(dataset, kind, size, peer / "peer.onnx"), *own, strict=True)
        timed = (row._replace(ms=row.ms + ms) for row, ms in zip(rows, in_turns(calls), strict=True))
        print(name, *(f"  {row}" for row in timed), sep="\n", flush=True)


if __name__ == "__main__":
    main()
