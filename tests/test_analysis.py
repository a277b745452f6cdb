"""The figures that show where a model fails, against independent references."""

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn import linear_model, metrics
from test_metrics import CLASSES, coco_rows, found, sample

from netwright import Classification
from netwright.runtime.familiarity import Familiarity, texture
from netwright.runtime.results import decide
from netwright.runtime.segmentation import Segmentation
from netwright.tasks import calibration
from netwright.tasks.classify import metrics as classify
from netwright.tasks.confusion import NOTHING
from netwright.tasks.detect import advice
from netwright.tasks.detect.analysis import analyse, cases
from netwright.tasks.detect.metrics import Truth
from netwright.tasks.segment.metrics import Findings


def analysed(samples, predictions, least=0.5):
    scores = Truth(samples, CLASSES, 300).score(predictions)
    return analyse(scores, [each.above(least) for each in predictions], least)


@pytest.mark.parametrize("seed", range(4))
def test_a_detector_s_figures_equal_pycocotools(seed):
    rng = np.random.default_rng(seed)
    samples, predictions, truths, results = [], [], [], []
    for image, count in enumerate([0, *rng.integers(1, 20, 12)]):
        corners = rng.uniform(0, 300, (count, 2))
        boxes = np.hstack([corners, corners + rng.uniform(10, 90, (count, 1)) * rng.uniform(1, 2, (count, 2))])
        samples.append(own := sample(boxes, rng.integers(0, 3, count), (rng.random(count) < 0.1).astype(int)))
        picks = rng.integers(0, max(count, 1), 2 * count)
        labels = np.where(rng.random(2 * count) < 0.2, rng.integers(0, 3, 2 * count), own.labels[picks])
        near = own.boxes[picks] + rng.uniform(-4, 4, (2 * count, 4)) + rng.normal(0, 6, (2 * count, 1))
        predictions.append(guess := found(near, np.sort(rng.random(2 * count))[::-1], labels))
        rows = zip(coco_rows(image, own.boxes, own.labels), own.roles.tolist(), strict=True)
        truths += [row | {"iscrowd": role} for row, role in rows]
        rows = zip(coco_rows(image, guess.boxes, guess.indices), guess.scores.tolist(), strict=True)
        results += [row | {"score": score} for row, score in rows]
    reference = COCO()
    reference.dataset = {
        "info": {},
        "images": [{"id": i} for i in range(len(samples))],
        "categories": [{"id": i} for i in range(3)],
        "annotations": [row | {"id": i} for i, row in enumerate(truths, 1)],
    }
    reference.createIndex()
    evaluation = COCOeval(reference, reference.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    figures, _ = analysed(samples, predictions)
    assert list(figures["size_ap"].values()) == pytest.approx(evaluation.stats[3:6], abs=1e-6)
    for label, name in enumerate(CLASSES[:3]):
        images = [e for e in evaluation.evalImgs if e and e["category_id"] == label and e["aRng"] == [0, 1e10]]
        sure = [(np.array(e["dtScores"]) >= 0.5) & ~e["dtIgnore"][0].astype(bool) for e in images]
        hits = np.concatenate([e["dtMatches"][0][rows] > 0 for e, rows in zip(images, sure, strict=True)])
        objects = sum(int((np.array(e["gtIgnore"]) == 0).sum()) for e in images)
        assert figures["class_precision"][name] == pytest.approx(hits.mean())
        assert figures["class_recall"][name] == pytest.approx(hits.sum() / objects)
        assert sum(figures["confusion"][name].values()) == figures["class_support"][name] == objects
        assert sum(row.get(name, 0) for row in figures["confusion"].values()) == len(hits)
        curve = evaluation.eval["precision"][0, ::5, label, 0, 2]
        assert figures["pr_curves"][name] == pytest.approx(curve, abs=1e-3)


A, B, FAR = (0, 0, 100, 100), (200, 0, 300, 100), (0, 300, 50, 350)


@pytest.mark.parametrize(
    ("kind", "boxes", "labels", "gain", "confusion"),
    [
        ("class", [A, B], [0, 1], 50 / 101, {"a": {"a": 1, "b": 1}}),
        ("place", [A, (270, 0, 370, 100)], [0, 0], 50 / 101, {"a": {"a": 1, NOTHING: 1}, NOTHING: {"a": 1}}),
        ("duplicate", [A, A, B], [0, 0, 0], 50 / 101 / 3, {"a": {"a": 2}, NOTHING: {"a": 1}}),
        ("background", [FAR, A, B], [0, 0, 0], 1 / 3, {"a": {"a": 2}, NOTHING: {"a": 1}}),
        ("miss", [A], [0], 50 / 101, {"a": {"a": 1, NOTHING: 1}}),
    ],
)
def test_each_kind_of_error_costs_what_mending_it_gains(kind, boxes, labels, gain, confusion):
    figures, _ = analysed([sample([A, B], [0, 0])], [found(boxes, [0.9, 0.8, 0.7][: len(boxes)], labels)])
    assert {name: loss for name, loss in figures["ap_lost"].items() if loss} == pytest.approx({kind: gain})
    assert figures["confusion"] == confusion


def test_the_worst_image_is_not_merely_the_most_crowded():
    crowd = [(10 * i, 0, 10 * i + 9, 9) for i in range(40)]
    samples = [sample(crowd, [0] * 40), sample([A, B], [0, 0])]
    _, images = analysed(samples, [found(crowd[5:], [0.9] * 35, [0] * 35), found([FAR], [0.9], [0])])
    worst = next(case for case in cases(images, CLASSES, 1) if case.worst)
    assert (worst.sample, [mark[0] for mark in worst.marks]) == (samples[1], ["missed", "missed", "false"])


def test_boxes_of_two_classes_on_one_object():
    both = found([A, A, A, B], [0.9, 0.8, 0.7, 0.6], [0, 1, 0, 1])
    assert both.without_rivals(0.7).scores.tolist() == pytest.approx([0.9, 0.6])


@pytest.mark.parametrize("seed", range(3))
def test_a_classifier_s_figures_equal_scikit_learn_s(seed):
    rng, names = np.random.default_rng(seed), list("abcdefgh")
    truths = rng.permutation(200) % 8
    scores = np.exp(rng.normal(0, 1, (200, 8)) + np.eye(8)[truths])
    scores /= scores.sum(1, keepdims=True)
    answers = [Classification(row, names, names, int(row.argmax())) for row in scores]
    figures, _ = classify.analyse([sample([], [label]) for label in truths], names, answers, 1)
    wanted = metrics.precision_recall_fscore_support(truths, scores.argmax(1))
    for key, values in zip(("precision", "recall", "f1", "support"), wanted, strict=True):
        assert list(figures[f"class_{key}"].values()) == pytest.approx(values)
    matrix = [[figures["confusion"][a].get(b, 0) for b in names] for a in names]
    assert matrix == metrics.confusion_matrix(truths, scores.argmax(1)).tolist()
    assert figures["top5_accuracy"] == metrics.top_k_accuracy_score(truths, scores, k=5)


def test_a_segmenter_s_images_and_regions():
    truths, guesses = np.zeros((2, 4, 20, 30), np.uint8)
    truths[0, 2:5, 2:6] = truths[0, 10:14, 10:14] = truths[1, :3, :3] = 1
    truths[3, :, 20:] = 255
    guesses[0, 4:8, 5:9] = guesses[2, 5, 5] = guesses[3, 5, 25] = 1
    names = "background", "dent"
    findings = Findings(names, names)
    for pair in zip(truths, guesses, strict=True):
        findings.add(*pair)
    figures, seen = findings.figures(), truths != 255
    wanted = {"image_recall": 1 / 2, "image_false_alarms": 1 / 2, "region_recall": 1 / 3, "region_false_alarms": 1 / 2}
    assert {key: figures[key] for key in wanted} == wanted
    assert figures["class_f1"]["dent"] == pytest.approx(metrics.f1_score(truths[seen], guesses[seen]))
    assert Segmentation(truths[0], names, names).regions == [
        {"label": "dent", "area": 16, "box": [10, 10, 14, 14]},
        {"label": "dent", "area": 12, "box": [2, 2, 6, 5]},
    ]


def test_calibration_recovers_a_known_distortion():
    rng = np.random.default_rng(0)
    logits = rng.normal(-0.5, 1, 20_000)
    right, scores = rng.random(20_000) < 1 / (1 + np.exp(-2 * logits - 0.7)), 1 / (1 + np.exp(-logits))
    fitted, reference = calibration.fit_logistic(scores, right), linear_model.LogisticRegression(C=1e6)
    reference.fit(logits[:, None], right)
    assert (fitted.slope, fitted.offset) == pytest.approx((reference.coef_[0, 0], reference.intercept_[0]), abs=0.01)
    assert (
        calibration.calibration_error(fitted.of_odds(scores), right)
        < 0.02
        < calibration.calibration_error(scores, right)
    )
    logits = rng.normal(0, 2, (5000, 6))
    labels, shares = (logits + rng.gumbel(size=logits.shape)).argmax(1), np.exp(logits / 2)
    assert calibration.fit_temperature(shares / shares.sum(1, keepdims=True), labels).slope == pytest.approx(2, rel=0.1)


def test_thresholds_give_their_recall_on_new_data_and_their_precision():
    rng = np.random.default_rng(0)
    recalls = [1 - calibration.for_recall(rng.random(30), 30, 0.9) for _ in range(500)]
    assert 0.89 < np.mean(recalls) < 0.93
    scores = rng.random(500).round(2)
    right = rng.random(500) < scores
    precisions, _, levels = metrics.precision_recall_curve(right, scores)
    assert calibration.for_precision(scores, right, 0.8) == levels[precisions[:-1] >= 0.8].min()
    shares = np.array([[0.7, 0.9, 0.1], [0.25, 0.05, 0.1], [0.05, 0.05, 0.8]])
    assert decide(shares, np.array([np.nan, 0.2, 0.9])).tolist() == [1, 0, 0]


def test_unfamiliar_features_and_blank_frames_are_unknown():
    rng = np.random.default_rng(0)
    mixes, sure = rng.normal(size=(2, 8, 64)), np.tile(np.float32([0.9, 0.1]), (300, 1))
    own, fresh, other = (3 + rng.normal(size=(300, 8)) @ mixes[i] + rng.normal(0, 0.3, (300, 64)) for i in (0, 0, 1))
    photo = np.kron(rng.integers(256, size=(4, 4, 3)), np.ones((8, 8, 1))).astype(np.uint8)
    known = Familiarity.of(own, sure, texture(photo)[None])
    assert (known.strangeness(fresh, sure) > known.most).mean() < 0.06
    assert (known.strangeness(other, sure) > known.most).mean() > 0.95
    frames = photo, np.full_like(photo, 128), rng.integers(256, size=photo.shape, dtype=np.uint8)
    assert [known.knows(frame, own.mean(0)[None], sure[:1]) for frame in frames] == [True, False, False]


def test_each_fault_of_a_label_is_named():
    c, d = (0, 200, 100, 300), (200, 200, 300, 300)
    labelled = sample([A, B, (45, 200, 145, 300), (400, 0, 450, 50)], [0, 1, 0, 0])
    rows = advice.suspects(found([A, B, c, d], [0.95, 0.9, 0.85, 0.8], [0] * 4), labelled, CLASSES)
    assert [(row.kind, row.suggestion) for row in sorted(rows, reverse=True)][:4] == [
        ("class", "a"),
        ("loose", None),
        ("missing", "a"),
        ("spurious", None),
    ]
