"""The peers for detection, and the score by which they are compared: pycocotools' AP."""

import contextlib
import io
import shutil
from pathlib import Path

import numpy as np
import yaml
from harness import letterbox, peer_input, run_measured
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from netwright.core.images import fitted_size, read_image
from netwright.core.machine import usable_cores
from netwright.data.dataset import Role
from netwright.runtime.session import open_session

DETECTIONS = 300


def train(dataset, entrant, size, folder, device="cpu"):
    """Its model is one of Ultralytics', or a backbone family to put under its neck and head. Returns the seconds that
    its epochs took."""
    write_yolo(dataset, folder, ("train", "val"))
    command = [Path(__file__).with_name("peer_yolo.py"), folder / "data.yaml", entrant.model, *size, entrant.seed]
    command += ["--epochs", entrant.epochs] if entrant.epochs else ["--seconds", entrant.seconds]
    command += ["--device", device]
    run_measured(
        [*command, "--rate", entrant.rate, *["--weights", entrant.weights] * bool(entrant.weights)], folder / "log"
    )
    return float(np.genfromtxt(folder / "train/results.csv", delimiter=",", names=True, ndmin=1)["time"][-1])


def graph_input(image, size):
    return peer_input(letterbox(image, size)[0])


def peer_score(graph, size, samples, classes):
    return coco_ap(samples, classes, peer_predictions(graph, size, samples))


def own_score(model, samples, classes):
    found = model.stream((sample.path for sample in samples), min_score=0)
    return coco_ap(samples, classes, ((each.boxes, each.scores, each.indices) for each in found))


def write_yolo(dataset, folder, splits):
    for split in splits:
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for i, sample in enumerate(dataset.splits[split]):
            shutil.copyfile(sample.path, folder / "images" / split / f"{i}{sample.path.suffix}")
            corners = sample.boxes / np.tile(sample.size, 2)
            boxes = np.c_[(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]]
            rows = zip(sample.labels, sample.shapes.yolo(boxes) if sample.shapes else boxes, sample.roles, strict=True)
            lines = (" ".join(f"{x:g}" for x in (label, *row)) for label, row, role in rows if role == Role.OBJECT)
            (folder / "labels" / split / f"{i}.txt").write_text("\n".join(lines))
    config = {"names": list(dataset.classes)} | {each: f"images/{each}" for each in splits}
    if skeleton := dataset.skeleton:
        config |= {"kpt_shape": [len(skeleton.names), 3], "flip_idx": list(skeleton.mirrored)}
    (folder / "data.yaml").write_text(yaml.safe_dump(config))


def peer_predictions(graph, size, samples):
    """As Ultralytics validates: a centred letterbox, and its own suppression."""
    import peer_yolo  # noqa: F401 (first, to take Ultralytics offline)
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
