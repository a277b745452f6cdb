from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from netwright import Detections
from netwright.data.dataset import Role, Sample
from netwright.tasks.detect.metrics import Objective, Truth, detection_cap

CLASSES = ("a", "b", "c", "unused")


def sample(boxes, labels, roles=None):
    roles = np.zeros(len(labels), int) if roles is None else np.array(roles)
    return Sample(Path("x"), (500, 400), "", np.array(boxes, np.float32).reshape(-1, 4), np.array(labels, int), roles)


def found(boxes, scores, labels, classes=CLASSES):
    return Detections(
        np.array(boxes, np.float32).reshape(-1, 4),
        np.array(scores, np.float32),
        np.array(labels, int),
        classes,
        classes,
    )


def coco_rows(image, boxes, labels):
    return [
        {
            "image_id": image,
            "category_id": int(label),
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": (x2 - x1) * (y2 - y1),
        }
        for (x1, y1, x2, y2), label in zip(boxes.tolist(), labels, strict=True)
    ]


@pytest.mark.parametrize("seed", range(5))
def test_ap_equals_pycocotools(seed):
    rng = np.random.default_rng(seed)
    samples, predictions, truth, results = [], [], [], []
    for image, count in enumerate([0, 1, 450, *rng.integers(0, 30, 9)]):
        corners = rng.uniform(0, 300, (count, 2))
        boxes, labels = np.hstack([corners, corners + rng.uniform(8, 90, (count, 2))]), rng.integers(0, 3, count)
        samples.append(sample(boxes, labels, (rng.random(count) < 0.1).astype(int)))
        picks = rng.integers(0, max(count, 1), 3 * count)
        guesses = np.where(rng.random(len(picks)) < 0.8, labels[picks], rng.integers(0, 4, len(picks)))
        predictions.append(found(boxes[picks] + rng.uniform(-3, 3, (len(picks), 4)), rng.random(len(picks)), guesses))
        truth += [
            r | {"iscrowd": int(c)}
            for r, c in zip(coco_rows(image, samples[-1].boxes, labels), samples[-1].roles, strict=True)
        ]
        rows = coco_rows(image, predictions[-1].boxes, guesses)
        results += [r | {"score": float(s)} for r, s in zip(rows, predictions[-1].scores, strict=True)]
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": i} for i in range(len(samples))],
        "categories": [{"id": i} for i in range(4)],
        "annotations": [row | {"id": i} for i, row in enumerate(truth, 1)],
    }
    coco.createIndex()
    reference = COCOeval(coco, coco.loadRes(results), "bbox")
    reference.params.maxDets = [300, 400]
    reference.evaluate()
    reference.accumulate()
    precision = reference.eval["precision"][:, :, :3, 0, 1]

    ours = Truth(samples, CLASSES, 400).score(predictions).summary(0.5)
    assert 0.1 < ours["ap"] < 0.9
    assert [ours["ap"], ours["ap50"], ours["ap75"]] == pytest.approx(
        [precision.mean(), precision[0].mean(), precision[5].mean()], abs=1e-6
    )
    assert ours["ar300"] == pytest.approx(reference.eval["recall"][:, :3, 0, 0].mean(), abs=1e-6)
    errors = np.array(
        [(p.scores >= 0.5).sum() - (s.roles == 0).sum() for p, s in zip(predictions, samples, strict=True)]
    )
    assert [ours["count_mae"], ours["count_rmse"]] == pytest.approx([np.abs(errors).mean(), (errors**2).mean() ** 0.5])
    assert list(ours["class_ap"]) == ["a", "b", "c"]


def test_a_difficult_object_is_neither_hit_nor_miss_and_shields_nothing_else():
    truth = Truth([sample([[0, 0, 10, 10], [100, 100, 200, 200]], [0, 0], [Role.OBJECT, Role.DIFFICULT])], CLASSES, 300)
    assert truth.score([found([[0, 0, 10, 10]], [0.5], [0])]).ap == pytest.approx(1)
    assert truth.score([found([[100, 100, 200, 200], [0, 0, 10, 10]], [0.9, 0.5], [0, 0])]).ap == pytest.approx(1)
    assert truth.score([found([[120, 120, 130, 130], [0, 0, 10, 10]], [0.9, 0.5], [0, 0])]).ap == pytest.approx(0.5)


def test_classes_match_by_name_and_nothing_found_scores_zero():
    truth = Truth([sample([[0, 0, 10, 10]], [1])], CLASSES, 300)
    assert truth.score([found([[0, 0, 10, 10]] * 2, [0.9, 0.5], [1, 0], classes=("b", "other"))]).ap == pytest.approx(1)
    nothing = truth.score([found([], [], [])])
    assert (nothing.ap, nothing.summary(nothing.best_threshold)["count_mae"]) == (0, 1)


def test_the_threshold_lies_between_hits_and_false_alarms():
    boxes = [[20 * i, 0, 20 * i + 10, 10] for i in range(6)]
    scores = Truth([sample(boxes[:3], [0] * 3)], CLASSES, 300).score(
        [found(boxes, [0.9, 0.8, 0.7, 0.3, 0.2, 0.1], [0] * 6)]
    )
    assert scores.best_threshold == pytest.approx(0.5, abs=0.02)
    assert scores.summary(scores.best_threshold)["count_mae"] == 0
    assert scores.summary(0.15)["count_mae"] == 2


def test_counting_takes_the_threshold_at_which_misses_and_false_alarms_cancel():
    boxes = [[20 * i, 0, 20 * i + 10, 10] for i in range(6)]
    scores = Truth([sample(boxes[:4], [0] * 4)], CLASSES, 300).score([found(boxes[2:], [0.9, 0.8, 0.3, 0.2], [0] * 4)])
    accurate, counting = Objective("ap", 4), Objective("count_mae", 4)
    assert counting.threshold(scores) < 0.2 < 0.3 < accurate.threshold(scores)
    assert counting.fitness(scores) == 1
    assert counting.reported(counting.fitness(scores, floor=0.5)) == pytest.approx(2)


@pytest.mark.parametrize(("objects", "cap"), [(3, 300), (240, 300), (241, 400), (2000, 2500)])
def test_the_cap_follows_the_most_crowded_image(objects, cap):
    assert detection_cap([sample([], []), sample([[0, 0, 1, 1]] * objects, [0] * objects)]) == cap
