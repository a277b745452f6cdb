"""Masks, turned boxes and keypoints against pycocotools, shapely and torch."""

from pathlib import Path

import numpy as np
import pytest
import shapely
import torch
from darts import rectangles
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from netwright.core.skeleton import Skeleton
from netwright.data.dataset import Role, Sample
from netwright.data.readers.records import Box, Points
from netwright.data.shapes import Frame
from netwright.runtime.detections import Detections
from netwright.tasks.detect.metrics import Truth
from netwright.tasks.instances import labels as mask_labels
from netwright.tasks.instances import run_lengths
from netwright.tasks.instances.shapes import SIDE, Masks
from netwright.tasks.keypoints import labels as point_labels
from netwright.tasks.keypoints.shapes import Keypoints, spreads
from netwright.tasks.oriented import branch
from netwright.tasks.oriented.overlap import iou
from netwright.tasks.oriented.shapes import OrientedBoxes

SIZE, CLASSES, CAP = (90, 70), ("a", "b"), 20


def random_boxes(rng, count):
    corners = rng.uniform(0, (50, 35), (count, 2))
    return np.hstack([corners, corners + rng.uniform(12, 35, (count, 2))]).astype(np.float32)


def blobs(rng, count):
    x = np.linspace(-1, 1, SIDE)
    return (
        rng.uniform(0.5, 0.9, (count, 1, 1)) - np.hypot(x, x[:, None]) + rng.normal(0, 0.04, (count, SIDE, SIDE))
    ).astype("f")


def both_aps(images, kind, sigmas=None):
    """`images` has each one's sample and detections, and both as COCO's entries without ids."""
    annotations, results = [], []
    for i, (sample, found, truths, claims) in enumerate(images):
        for (x1, y1, x2, y2), label, role, more in zip(
            sample.boxes.tolist(), sample.labels, sample.roles, truths, strict=True
        ):
            entry = {"image_id": i, "category_id": int(label), "iscrowd": int(role == Role.CROWD), "area": 1}
            annotations.append(entry | {"id": len(annotations) + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]} | more)
        for label, score, more in zip(found.indices.tolist(), found.scores.tolist(), claims, strict=True):
            results.append({"image_id": i, "category_id": label, "score": score} | more)
    truth = COCO()
    sizes = [{"id": i, "width": SIZE[0], "height": SIZE[1]} for i in range(len(images))]
    truth.dataset = {"info": {}, "images": sizes, "annotations": annotations, "categories": [{"id": 0}, {"id": 1}]}
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(results), kind)
    evaluation.params.maxDets, evaluation.params.kpt_oks_sigmas = [CAP], sigmas
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"][:, :, :, 0]
    samples, predictions, *_ = zip(*images, strict=True)
    return Truth(samples, CLASSES, CAP).score(predictions).ap, precision[precision >= 0].mean()


def guesses(rng, boxes, labels):
    """Some objects are found twice, and some images have more detections than count."""
    rows = rng.integers(len(boxes), size=rng.choice([0, 8, 60]))
    moved = (boxes[rows] + rng.normal(0, 1.5, (len(rows), 4))).astype(np.float32)
    scores = np.sort(rng.random(len(rows), np.float32))[::-1]
    return rows, (
        moved,
        scores,
        np.where(rng.random(len(rows)) < 0.85, labels[rows], 1 - labels[rows]),
        CLASSES,
        CLASSES,
    )


@pytest.mark.parametrize("seed", range(8))
def test_mask_ap_is_pycocotools(seed):
    rng, images = np.random.default_rng(seed), []
    for _ in range(8):
        boxes, labels, roles = random_boxes(rng, 5), rng.integers(2, size=5), (rng.random(5) < 0.15).astype(int)
        turns = np.linspace(0, 2 * np.pi, 9)[:-1]
        rings = np.column_stack([np.cos(turns), np.sin(turns)]) * rng.uniform(0.38, 0.5, (5, 8, 1)) + 0.5
        outlines = (boxes[:, None, :2] + rings * (boxes[:, None, 2:] - boxes[:, None, :2])).reshape(5, 1, 16).tolist()
        drawn = [Box(*box, "", outline=each) for box, each in zip(boxes.tolist(), outlines, strict=True)]
        sample = Sample(Path(), SIZE, "", boxes, labels, roles, shapes=mask_labels.shapes(drawn, Frame(SIZE), None)[0])
        rows, fields = guesses(rng, boxes, labels)
        found = Detections(*fields, shapes=Masks.from_output(blobs(rng, len(rows)), fields[0], SIZE, None))
        claims = [{"segmentation": each["mask"]} for each in found.to_dict()["detections"]]
        images.append((sample, found, [{"segmentation": each} for each in outlines], claims))
    ours, theirs = both_aps(images, "segm")
    assert ours == pytest.approx(theirs, abs=1e-9) and 0.01 < theirs < 0.9


@pytest.mark.parametrize("seed", range(8))
def test_keypoint_ap_is_pycocotools(seed):
    rng, images, count = np.random.default_rng(seed), [], (17, 5)[seed % 2]
    skeleton = Skeleton.of(list(map(str, range(count))))
    for _ in range(8):
        boxes, labels, roles = random_boxes(rng, 5), rng.integers(2, size=5), (rng.random(5) < 0.15).astype(int)
        places = boxes[:, None, :2] + rng.random((5, count, 2)) * (boxes[:, None, 2:] - boxes[:, None, :2])
        flags, areas = rng.integers(3, size=(5, count)) * (rng.random((5, 1)) < 0.85), rng.uniform(100, 600, 5).tolist()
        values = np.dstack([places * (flags > 0)[..., None], flags]).reshape(5, -1).tolist()
        drawn = [Box(*boxes[i].tolist(), "", points=Points(skeleton.names, values[i], areas[i])) for i in range(5)]
        shapes, complete = point_labels.shapes(drawn, Frame(SIZE), skeleton)
        roles = np.where((roles == 0) & ~np.array(complete), Role.DIFFICULT, roles)
        rows, fields = guesses(rng, boxes, labels)
        points = np.dstack([places[rows] + rng.normal(0, 1.2, (len(rows), count, 2)), np.ones((len(rows), count))])
        found = Detections(*fields, shapes=Keypoints.from_output(points, fields[0], SIZE, skeleton))
        truths = [{"keypoints": values[i], "area": areas[i], "num_keypoints": int(flags[i].any())} for i in range(5)]
        claims = [{"keypoints": each.ravel().tolist()} for each in points]
        images.append((Sample(Path(), SIZE, "", boxes, labels, roles, shapes=shapes), found, truths, claims))
    sigmas = COCOeval(iouType="keypoints").params.kpt_oks_sigmas if count == 17 else spreads(count)
    ours, theirs = both_aps(images, "keypoints", sigmas)
    assert ours == pytest.approx(theirs, abs=1e-9) and 0.01 < theirs < 0.99


def random_rectangles(rng, count):
    """Among them are equal ones, upright ones, and ones that share edges."""
    loose = rectangles(rng.uniform(0, 60, (count, 2)), rng.uniform(1, 50, (count, 2)), rng.uniform(-7, 7, count))
    whole = [10.0 * rng.integers(1, 4, (count, 2)) for _ in range(2)]
    return np.concatenate([loose, rectangles(*whole, np.pi / 4 * rng.integers(8, size=count))])


def shapely_iou(a, b):
    a, b = shapely.polygons(a)[:, None], shapely.polygons(b)
    shared = shapely.area(shapely.intersection(a, b, grid_size=1e-9))
    return shared / (shapely.area(a) + shapely.area(b) - shared)


@pytest.mark.parametrize("seed", range(8))
def test_oriented_overlaps_are_shapely_s(seed):
    corners = random_rectangles(np.random.default_rng(seed), 30) + 1000
    wanted, boxes = shapely_iou(corners, corners), OrientedBoxes(SIZE, corners)
    np.testing.assert_allclose(boxes.overlaps(boxes, np.zeros(60, bool)), wanted, atol=1e-6)
    single = torch.tensor(corners, dtype=torch.float32)
    np.testing.assert_allclose(iou(single[:, None], single.flip(1)[None], torch), wanted, atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_turned_boxes_are_suppressed_greedily_by_their_true_overlap(seed):
    rng = np.random.default_rng(seed)
    corners, scores, groups = random_rectangles(rng, 40), rng.integers(50, size=80) / 50, rng.integers(3, size=80)
    table, kept = shapely_iou(corners, corners) * (groups[:, None] == groups), []
    for i in np.argsort(-scores, kind="stable"):
        kept += [i] * bool(table[i, kept].max(initial=0) <= 0.31)
    found = branch.survivors(torch.tensor(corners).float(), torch.tensor(scores).float(), torch.tensor(groups), 0.31)
    assert found.nonzero()[:, 0].tolist() == sorted(kept) and 20 < len(kept) < 75


@pytest.mark.parametrize("sides", [(40, 8), (20, 20), (20, 19)])
def test_an_angle_s_code_has_no_seam(sides):
    angles = np.linspace(0, 2 * np.pi, 721)
    corners = torch.tensor(rectangles(np.full((721, 2), 50), np.tile(sides, (721, 1)), angles)).float()
    boxes = torch.cat([corners.amin(1), corners.amax(1)], 1)
    codes = branch._encoded(corners, boxes)
    assert codes.diff(dim=0).abs().max() < 0.06
    torch.testing.assert_close(branch._encoded(corners.roll(1, 1), boxes), codes, atol=1e-4, rtol=0)
    assert iou(branch._decoded(codes, boxes).corners, corners, torch).min() > 0.995


@pytest.mark.parametrize("seed", range(8))
def test_a_mask_is_its_logits_enlarged_bilinearly(seed):
    rng = np.random.default_rng(seed)
    logits, (left, top), (width, height) = (
        rng.normal(0, 1, (SIDE, SIDE)).astype("f"),
        rng.integers(-20, 40, 2),
        rng.integers(28, 90, 2),
    )
    canvas = np.zeros((200, 200), bool)
    large = torch.nn.functional.interpolate(torch.tensor(logits)[None, None], (height, width), mode="bilinear")
    canvas[top + 20 : top + 20 + height, left + 20 : left + 20 + width] = large[0, 0] > 0
    wanted = canvas[20 : 20 + SIZE[1], 20 : 20 + SIZE[0]]
    masks = Masks(SIZE, np.full(1, None), logits[None], np.array([[left, top, left + width, top + height]], float))
    assert masks.runs[0] == coco_mask.encode(np.asfortranarray(wanted, np.uint8))
    assert (masks.masks[0] == wanted).all() and masks.areas[0] == wanted.sum()
    edges = run_lengths.edges_of(masks.runs[0]["counts"])
    assert (run_lengths.holds(edges, SIZE, np.arange(SIZE[0]), np.arange(SIZE[1])) == wanted).all()


def test_polygons_outline_each_part_and_no_hole():
    mask = np.zeros(SIZE[::-1], np.uint8, order="F")
    mask[0:40, 10:50], mask[10:20, 20:30], mask[50:70, 70:90] = 1, 0, 1
    ((large, small),) = Masks(SIZE, np.array([coco_mask.encode(mask)["counts"]], object)).polygons
    for outline, box in ((large, (10, 0, 50, 40)), (small, (70, 50, 90, 70))):
        assert len(outline) <= 8 and shapely.Polygon(outline).hausdorff_distance(shapely.box(*box)) < 0.8


@pytest.mark.parametrize(
    ("names", "mirrored"),
    [
        (["nose", "left_eye", "right_eye", "left ear"], (0, 2, 1, 3)),
        (["L_Paw", "tail", "R_Paw", "wing.r", "wing.l"], (2, 1, 0, 4, 3)),
        (["LShoulder", "RShoulder", "topLeft", "topRight", "leg", "reg"], (1, 0, 3, 2, 4, 5)),
    ],
)
def test_left_and_right_are_paired_by_name(names, mirrored):
    assert Skeleton.of(names).mirrored == mirrored
