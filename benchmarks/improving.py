"""Measures `tune`, `review`, calibration, unknown inputs, and the time that analysis takes.

    python benchmarks/improving.py tune RUN DATA --out DIR
    python benchmarks/improving.py review DATA --out DIR --budget 2m
    python benchmarks/improving.py unknown RUN DATA OTHER_PHOTOS...
    python benchmarks/improving.py time RUN DATA

`tune` asks for a recall of 0.9 on validation data, and scores the test split. `review` corrupts 5% of the labels in a
copy of DATA, trains on that, and reviews it. `time` repeats the predictions for DATA until there are 5,000.
"""

import argparse
import itertools
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from peer_detect import write_yolo
from sets import write_classes

import netwright
from netwright.core.boxes import overlaps
from netwright.core.folders import is_image, list_files
from netwright.data.reading import read_dataset
from netwright.tasks.classify import metrics as classify
from netwright.tasks.detect import analysis
from netwright.tasks.detect.metrics import Truth
from netwright.tasks.segment.metrics import Confusion, Findings

CORRUPTED, IMAGES = 0.05, 5000


def tune(run, data, out):
    tuned = netwright.tune(run, data, recall=0.9, out=out / "tuned")
    for name, model in (("before", run), ("tuned", tuned["path"])):
        found = netwright.evaluate(model, data, split="test")
        keys = "recall", "precision", "image_recall", "image_false_alarms", "region_recall", "miou", "calibration_error"
        print(name, {key: round(found[key], 3) for key in keys if key in found})
    print("not reached on validation data:", tuned["unreached"])


def corrupted(sample, classes, rng, faults):
    """A box is dropped, given another class, or moved by 25 to 50% of its sides."""
    boxes, labels, kept = sample.boxes.copy(), sample.labels.copy(), np.ones(len(sample.labels), bool)
    for i in np.flatnonzero(rng.random(len(labels)) < CORRUPTED):
        kind = str(rng.choice(["dropped", "swapped", "shifted"])) if len(boxes) else "swapped"
        if kind == "swapped":
            labels[i] = (labels[i] + rng.integers(1, classes)) % classes
        elif kind == "shifted":
            shift = (boxes[i, 2:] - boxes[i, :2]) * rng.uniform(0.25, 0.5, 2) * rng.choice([-1, 1], 2)
            boxes[i] = (boxes[i] + np.tile(shift, 2)).clip(0, sample.size * 2)
        kept[i] = kind != "dropped"
        faults.append((sample.digest, kind, np.stack([sample.boxes[i], boxes[i]]) if len(boxes) else None))
    return replace(sample, boxes=boxes[kept[: len(boxes)]], labels=labels[kept], roles=sample.roles[kept])


def review(data, out, budget):
    dataset, rng, faults = read_dataset(data), np.random.default_rng(0), []
    splits = {
        name: [corrupted(s, len(dataset.classes), rng, faults) for s in each] for name, each in dataset.splits.items()
    }
    if not (out / "run").exists():
        spoilt = replace(dataset, splits=splits)
        write_yolo(spoilt, out / "data", splits) if dataset.spec.labels == "boxes" else write_classes(
            spoilt, out / "data"
        )
        netwright.search(out / "data", budget=budget, out=out / "run")
    rows = netwright.review(out / "run", out / "data")
    digests = {str(each.path): each.digest for each in read_dataset(out / "data").split("all")}
    first = [(digests.get(row["image"]), row.get("box")) for row in rows[: len(rows) // 10]]

    def listed(digest, places):
        own = [box for each, box in first if each == digest]
        return bool(own) and (places is None or overlaps(np.array(own), places).max() >= 0.5)

    found = [(kind, listed(digest, places)) for digest, kind, places in faults]
    print(
        f"{len(rows)} rows; in their first tenth are {np.mean([each for _, each in found]):.0%} of {len(found)} faults"
    )
    print({kind: f"{np.mean([hit for each, hit in found if each == kind]):.0%}" for kind in dict(found)})


def unknown(run, data, others):
    rng, sides = np.random.default_rng(0), (32, 224, 640)
    inputs = {
        "blank": [np.full((side, side, 3), level, np.uint8) for side in sides for level in (0, 128, 255, (0, 0, 255))],
        "noise": [rng.integers(256, size=(side, side, 3), dtype=np.uint8) for side in sides for _ in range(4)],
    } | {str(folder): list(filter(is_image, list_files(folder)))[:120] for folder in others}
    for entry in netwright.open_run(run).models:
        model = netwright.load(entry.path)
        own = netwright.evaluate(model, data, split="test")
        shares = {name: np.mean([not each.known for each in model.stream(images)]) for name, images in inputs.items()}
        marked = ", ".join(f"{name} {share:.1%}" for name, share in ({"its own": own["unknown"]} | shares).items())
        print(
            f"{entry.name}: accuracy {own['accuracy']:.3f}, calibration error {own['calibration_error']:.3f}; {marked}"
        )


def timing(run, data):
    dataset, model = read_dataset(data), netwright.load(run)
    some = dataset.split("test")[:100]
    results = model.stream((each.path for each in some), min_score=0 if model.card.thresholds else None)
    rows = [(each, found, each.mask and each.mask.read()) for each, found in zip(some, results, strict=True)]
    samples, found, masks = zip(*itertools.islice(itertools.cycle(rows), IMAGES), strict=True)
    if dataset.spec.labels == "boxes":
        scores, start = Truth(samples, dataset.classes, 300).score(found), time.perf_counter()
        analysis.cases(analysis.analyse(scores, list(map(model.sure, found)), 0.5)[1], dataset.classes, 18)
    elif dataset.spec.labels == "image":
        start = time.perf_counter()
        classify.analyse(samples, dataset.classes, found, 18)
    else:
        seconds = []
        for tally in (Confusion(dataset.classes, model.classes), Findings(dataset.classes, model.classes)):
            start = time.perf_counter()
            for mask, each in zip(masks, found, strict=True):
                tally.add(mask, each.mask)
            seconds.append(time.perf_counter() - start)
        start += seconds[0]
        tally.figures()
    print(f"analysis of {IMAGES} images adds {time.perf_counter() - start:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["tune", "review", "unknown", "time"])
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--budget", default="2m")
    args = parser.parse_args()
    match args.what:
        case "tune":
            tune(*args.paths, args.out)
        case "review":
            review(*args.paths, args.out, args.budget)
        case "unknown":
            unknown(*args.paths[:2], args.paths[2:])
        case "time":
            timing(*args.paths)


if __name__ == "__main__":
    main()
