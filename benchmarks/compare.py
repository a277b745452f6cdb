"""Runs Netwright and then its peer on one data set, with one budget, and prints both scores and the latency ratio.

    python benchmarks/compare.py DATA --out runs/compare --peer yolo11n --peer-size 320

Both are scored on the test split by pycocotools, from their ONNX files. A half whose results already lie in --out
is not run again, but is always scored and timed again.
"""

import argparse
import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import yaml
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import netwright
from netwright.core.images import fitted_size, letterbox, read_image
from netwright.core.units import parse_duration
from netwright.data.dataset import Role
from netwright.data.reading import read_dataset
from netwright.runtime.session import open_session, usable_cores
from netwright.tasks.detect.metrics import Truth

DETECTIONS = 300


def run_measured(command, log):
    """Wall seconds and peak resident gigabytes of a command."""
    start = time.perf_counter()
    with log.open("w") as stream:
        process = subprocess.Popen([sys.executable, *map(str, command)], stdout=stream, stderr=stream)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed. See {log}.")
    return {"seconds": time.perf_counter() - start, "gigabytes": usage.ru_maxrss * 1024 / 1e9}


def write_yolo(dataset, folder):
    for split in ("train", "val"):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for i, sample in enumerate(dataset.splits[split]):
            shutil.copyfile(sample.path, folder / "images" / split / f"{i}{sample.path.suffix}")
            corners = sample.boxes / np.tile(sample.size, 2)
            rows = np.c_[sample.labels, (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]]
            np.savetxt(folder / "labels" / split / f"{i}.txt", rows[sample.roles == Role.OBJECT], "%g")
    config = {
        "path": str(folder.resolve()),
        "train": "images/train",
        "val": "images/val",
        "names": list(dataset.classes),
    }
    (folder / "data.yaml").write_text(yaml.safe_dump(config))


def peer_predictions(graph, size, samples):
    """As Ultralytics validates: a centred letterbox, and its own suppression."""
    import peer  # noqa: F401 (first, to take Ultralytics offline)
    import torch
    from ultralytics.utils.nms import non_max_suppression

    session = open_session(graph, usable_cores())
    for sample in samples:
        fitted = fitted_size(sample.size, size)
        offset = tuple((outer - inner) // 2 for outer, inner in zip(size, fitted, strict=True))
        canvas = Image.new("RGB", size, (114, 114, 114))
        canvas.paste(read_image(sample.path).resize(fitted, Image.Resampling.BILINEAR), offset)
        raw = session.run(None, {"images": peer_input(np.asarray(canvas))})[0]
        found = non_max_suppression(
            torch.from_numpy(raw), 0.001, 0.7, multi_label=True, max_det=DETECTIONS, max_time_img=60
        )
        rows = found[0].numpy()
        boxes = (rows[:, :4] - np.tile(offset, 2)) * np.tile(np.divide(sample.size, fitted), 2)
        yield boxes.clip(0, np.tile(sample.size, 2)), rows[:, 4], rows[:, 5].astype(int)


def peer_input(pixels):
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32) / 255


def coco_ap(samples, classes, predictions, cap=DETECTIONS):
    def entry(image, box, label):
        x1, y1, x2, y2 = map(float, box)
        return {"image_id": image, "category_id": int(label), "bbox": [x1, y1, x2 - x1, y2 - y1]}

    labelled = [
        entry(i, box, label) | {"area": 1, "iscrowd": int(role != Role.OBJECT)}
        for i, sample in enumerate(samples)
        for box, label, role in zip(sample.boxes, sample.labels, sample.roles, strict=True)
    ]
    found = [
        entry(i, box, label) | {"score": float(score)}
        for i, rows in enumerate(predictions)
        for box, score, label in zip(*rows, strict=True)
    ]
    if not found:
        return 0.0
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "info": {},
            "images": [{"id": i} for i in range(len(samples))],
            "categories": [{"id": i} for i in range(len(classes))],
            "annotations": [annotation | {"id": i} for i, annotation in enumerate(labelled, 1)],
        }
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
        evaluation.params.maxDets, evaluation.params.areaRng = [cap], [[0, 1e10]]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"]
    return float(precision[precision >= 0].mean())


def count_mae(dataset, val, test):
    """On the test split, at the threshold that Netwright's own rule chooses on the validation split."""

    def scores(split, predictions):
        found = [netwright.Detections(*rows, dataset.classes, dataset.classes) for rows in predictions]
        return Truth(dataset.split(split), dataset.classes, DETECTIONS).score(found)

    return scores("test", test).count_mae(scores("val", val).best_threshold)


def latencies(jobs):
    """The median milliseconds of each (graph, inputs). They take turns, so that drift in the machine hits all alike."""
    times = [[] for _ in jobs]
    for _ in range(5):
        for (graph, inputs), measured in zip(jobs, times, strict=True):
            session = open_session(graph, usable_cores())
            for i, pixels in enumerate(inputs[:5] + inputs * 2):
                start = time.perf_counter()
                session.run(None, {"images": pixels})
                measured += [time.perf_counter() - start] * (i >= 5)
    return [1000 * float(np.median(measured)) for measured in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--budget", default="5m")
    parser.add_argument("--peer", default="yolo11n", help="an Ultralytics model, or resnet18")
    parser.add_argument("--peer-size", type=int, default=320, help="the longer side of the peer's input")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    dataset = read_dataset(args.data)
    val, test = dataset.split("val"), dataset.split("test")
    ratio = float(np.median([sample.size[0] / sample.size[1] for sample in dataset.split("train")]))
    peer_size = tuple(32 * int(np.ceil(args.peer_size * min(1, r) / 32)) for r in (ratio, 1 / ratio))
    ours, theirs, usage = args.out / "netwright", args.out / "peer", args.out / "netwright.json"
    args.out.mkdir(parents=True, exist_ok=True)
    if not ours.exists():
        command = ["-m", "netwright", "search", args.data, "--budget", args.budget, "--seed", args.seed, "--out", ours]
        usage.write_text(json.dumps(run_measured(command, args.out / "netwright.log")))
    if not theirs.exists():
        write_yolo(dataset, theirs)
        seconds = parse_duration(args.budget, unit="s", what="--budget")
        command = [Path(__file__).with_name("peer.py"), theirs / "data.yaml", args.peer, *peer_size, args.seed, seconds]
        run_measured(command, args.out / "peer.log")

    run = netwright.open_run(ours)
    models = [netwright.load(entry.path) for entry in run.models]
    images = [read_image(sample.path) for sample in val[:20]]
    *our_ms, peer_ms = latencies(
        [(m.path / "model.onnx", [letterbox(image, m.card.input_size)[0][None] for image in images]) for m in models]
        + [(theirs / "peer.onnx", [peer_input(letterbox(image, peer_size)[0]) for image in images])]
    )
    found = [list(peer_predictions(theirs / "peer.onnx", peer_size, samples)) for samples in (val, test)]
    peer_val, peer_test = (coco_ap(s, dataset.classes, each) for s, each in zip((val, test), found, strict=True))
    print(f"{'model':<28}{'val AP':>8}{'test AP':>9}{'test MAE':>10}{'ms':>8}{'peer ms / ms':>14}")
    name, error = f"{args.peer} {peer_size[0]}x{peer_size[1]}", count_mae(dataset, *found)
    print(f"{name:<28}{peer_val:8.3f}{peer_test:9.3f}{error:10.2f}{peer_ms:8.2f}")
    rows = []
    for entry, model, ms in zip(run.models, models, our_ms, strict=True):
        found = model.predict([sample.path for sample in test], min_score=0)
        ap = coco_ap(test, dataset.classes, [(each.boxes, each.scores, each.indices) for each in found])
        rows.append((entry, ap, ms))
        error = netwright.evaluate(model, args.data, split="test")["count_mae"]
        print(f"{entry.name:<28}{entry.score:8.3f}{ap:9.3f}{error:10.2f}{ms:8.2f}{peer_ms / ms:14.1f}")
    for share in (2, 4, 5, 10):
        if quick := [row for row in rows if row[2] <= peer_ms / share]:
            entry, ap, ms = max(quick, key=lambda row: row[0].score)
            print(
                f"Best on validation within 1/{share} of the peer's latency: {entry.name}, "
                f"test AP {ap:.3f} against {peer_test:.3f}, {peer_ms / ms:.1f} times as fast."
            )
    used = json.loads(usage.read_text())
    busy = (run.seconds["training"] + run.seconds["scoring"]) / parse_duration(args.budget, unit="s", what="--budget")
    print(
        f"Netwright: {len(rows)} models spanning {max(our_ms) / min(our_ms):.1f}x in latency; {used['seconds']:.0f} s; "
        f"peak {used['gigabytes']:.2f} GB; {busy:.0%} of the budget training or scoring."
    )
    print("The peer had no COCO weights, and its latency leaves out suppression. Netwright's includes it.")


if __name__ == "__main__":
    main()
