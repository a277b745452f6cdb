"""Classifiers and embedders, from a search to their use."""

import csv
import json
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from commands import cli, refusal
from delivered import check_exports, check_report
from PIL import Image
from safetensors.torch import load_file
from typer.testing import CliRunner
from writers import examples, pattern_image, write_patterns

import netwright
from netwright.cli.main import app
from netwright.core.architecture import Architecture
from netwright.core.decisions import at_random
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.data.warping import warp
from netwright.nets.image_level_heads import _pooling
from netwright.nets.network import Builder
from netwright.spaces.auto_image_level import AutoImageLevelSpace
from netwright.tasks.classify.metrics import summary
from netwright.training.transfer import transferred


def command(*words):
    result = CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def classified(tmp_path_factory):
    root = tmp_path_factory.mktemp("classes")
    data = write_patterns(root / "data", dict.fromkeys(("train", "val", "test"), ("=1+1", "dog", "owl")), 12)
    return data, netwright.search(data, budget=14, out=root / "run", pretrained=False, trials=4)


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    root, names = tmp_path_factory.mktemp("people"), [f"person {i}" for i in range(60)]
    data = write_patterns(root / "data", {"train": names[:40], "val": names[40:52], "test": names[52:]}, 6)
    return data, netwright.search(data, budget=16, out=root / "run", pretrained=False, pictures=True, trials=4)


def test_the_reports_and_the_exports(classified, embedded, tmp_path):
    for _, run in (classified, embedded):
        check_exports(run.recommended.path, tmp_path / run.task)
    check_report(classified[1], "=1+1")
    assert "its nearest image" in check_report(embedded[1])


def test_fine_tuning_keeps_what_it_can(classified, tmp_path):
    data, run = classified
    folder = shutil.copytree(run.recommended.path, tmp_path / "model")
    other = shutil.copytree(data, tmp_path / "other")
    for split in ("train", "val", "test"):
        (other / split / "dog").rename(other / split / "zebra")
    old, card = load_file(folder / "model.safetensors"), netwright.load(folder).card
    start = transferred(folder, card.architecture, ("owl", "zebra", "=1+1", "yak"))
    assert start.keys() == old.keys()
    for name, tensor in start.items():
        assert torch.equal(tensor[[2, 0]], old[name][[0, 2]]) if "logits" in name else torch.equal(tensor, old[name])
    tuned = netwright.train(other, arch=folder, budget=12, out=tmp_path / "run")  # which needs no download
    assert netwright.load(tuned.path).classes == ("=1+1", "owl", "zebra")
    assert tuned.recommended.score > 0.9


def test_the_documented_gallery(embedded, tmp_path, monkeypatch):
    (data, run), names = embedded, {"netwright": netwright}
    monkeypatch.chdir(tmp_path)
    shutil.copytree(data / "test", "staff")
    for name in ("a.jpg", "b.jpg", "visitor.jpg"):
        Image.open(data / "test/person 55/0.png").save(name, quality=98)
    exec(examples("classification.md")[0], names | {"model": netwright.load(run.path)}, found := {})
    assert found["gallery"].identify("visitor.jpg").identity == "person 55"


@pytest.mark.parametrize("size", [5, 50, 500])
def test_few_strangers_get_a_name_whatever_the_gallery_s_size(embedded, size):
    rng, model = np.random.default_rng(0), netwright.load(embedded[1].path)
    codes = rng.permutation(1 << 11)[: size + 300, None]  # more alike than the validation identities
    patterns = (codes >> np.arange(16) & 1).reshape(-1, 4, 4)
    gallery = netwright.Gallery(model, {str(i): [pattern_image(each, rng)] for i, each in enumerate(patterns[:size])})
    answers = [found.identity for found in gallery.stream(pattern_image(each, rng) for each in patterns)]
    assert np.mean([each != "unknown" for each in answers[size:]]) <= 0.05
    assert np.mean([each == str(i) for i, each in enumerate(answers[:size])]) > 0.2


def test_each_embedder_has_its_own_separability(embedded, tmp_path, monkeypatch, hurried):
    monkeypatch.setattr("netwright.engine.finalize.ranks", lambda points: [0] * len(points))  # so all are delivered
    monkeypatch.setattr("netwright.engine.schedulers.weight_sharing.redundant", lambda *_: {})
    policy = {"families": 2, "finalists": 2, "max_rounds": 0, "export_floor": 0, "export_share": 1}
    options = {"pretrained": False, "int8": False, "trials": 3, "policy": policy}
    run = netwright.search(embedded[0], budget=16, out=tmp_path / "run", **options)
    found = [netwright.load(each.path).card.matching.separability for each in run.models]
    weights = [load_file(each.path / "model.safetensors")["head.identities.weight"] for each in run.models]
    np.testing.assert_allclose(found, list(map(netwright.separability, weights)), atol=1e-5)
    assert len(set(found)) > 1


def test_a_classifier_scores_as_delivered(classified):
    data, run = classified
    assert (run.task, run.metric) == ("classify", "accuracy")
    assert all(netwright.evaluate(each.path, data, split="val")["accuracy"] == each.score for each in run.models)
    scores = json.loads(command("eval", run.path, data, "--json"))
    assert scores["accuracy"] > 0.9
    assert sum(scores["confusion"]["dog"].values()) == 12
    assert "confusion" in command("eval", run.path, data)


def test_predicting_classes(classified, tmp_path):
    data, run = classified
    lines = command(
        "predict", run.path, data / "test" / "=1+1", "--json", "--out", tmp_path / "o", "--csv", tmp_path / "a.csv"
    )
    first = json.loads(lines.splitlines()[0])
    assert (first["label"], first["score"] > 0.34) == ("=1+1", True)
    assert list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))[1][1] == "'=1+1"
    assert len(list((tmp_path / "o").iterdir())) == 12
    code = f"import netwright, sys; netwright.evaluate({str(run.path)!r}, {str(data)!r}); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_attacks_lower_accuracy(classified):
    data, run = classified
    scores = netwright.evaluate(run.path, data, robustness=True, epsilon=100)
    found = scores["robustness"]
    assert found["bim"] <= found["fgsm"] < found["clean"] == scores["accuracy"]


def test_an_embedder_scores_as_delivered(embedded):
    data, run = embedded
    assert (run.task, run.metric) == ("embed", "accuracy")
    assert netwright.evaluate(run.path, data, split="val")["accuracy"] == pytest.approx(run.recommended.score, abs=0.01)
    scores = json.loads(command("eval", run.path, data, "--json"))
    assert min(scores["accuracy"], scores["recall_at_1"], scores["tar_at_far"]["0.1"]) > 0.85
    assert -1 < scores["separability"]["mean"] < 1
    assert "person" not in (run.recommended.path / "model.json").read_text()
    line = json.loads(command("predict", run.path, data / "test/person 55/0.png", "--json"))
    assert np.linalg.norm(line["embedding"]) == pytest.approx(1, abs=1e-5)


def test_verifying_and_identifying(embedded, tmp_path):
    data, run = embedded
    one, again, other = (data / "test" / each for each in ("person 55/0.png", "person 55/2.png", "person 56/0.png"))
    assert command("verify", run.path, one, again).startswith("same")
    assert not json.loads(command("verify", run.path, one, other, "--json"))["same"]
    shutil.copytree(data / "test" / "person 57", tmp_path / "first")
    shutil.copy(one, tmp_path / "second.png")
    lines = command("identify", run.path, tmp_path, again, data / "test/person 57/1.png", other, "--json")
    assert [json.loads(line)["identity"] for line in lines.splitlines()] == ["second", "first", "unknown"]
    assert netwright.identify(run.path, {"x": [one]}, other, threshold=-1).identity == "x"


def test_a_pair_list_is_what_is_scored(embedded, tmp_path):
    data, run = embedded
    shutil.copytree(data / "test", tmp_path / "set")
    rows = [f"person 55\t0\t{i}\nperson 55\t{i}\tperson 56\t{i}\n" for i in range(1, 6)]
    (tmp_path / "set" / "pairs.txt").write_text("".join(rows))
    assert netwright.evaluate(run.path, tmp_path / "set")["pairs"] == 10


def test_misuse_is_named(classified, embedded, tmp_path):
    (data, classifier), (_, embedder) = classified, embedded
    image = data / "test/dog/0.png"
    for call, cause in [
        (lambda: netwright.verify(classifier.path, image, image), "needs an embedder"),
        (lambda: netwright.verify(embedder.path, image, image, threshold=2), "from -1 to 1"),
        (lambda: netwright.identify(embedder.path, tmp_path, image), "holds no images"),
        (lambda: netwright.evaluate(embedder.path, data, robustness=True), "for classifiers"),
        (lambda: netwright.search(data, loss="arcface", out=tmp_path / "r"), "for embedders"),
        (lambda: netwright.search(data, space="sm-nas", out=tmp_path / "r"), "no labels"),
        (lambda: netwright.search(data, tiles="on", out=tmp_path / "r"), "--tiles"),
        (lambda: netwright.describe("cnn-9", task="detect"), "no neck"),
    ]:
        with pytest.raises(netwright.InputError, match=cause):
            call()


def test_a_decoupled_network_trains_and_exports(classified, tmp_path):
    architecture = netwright.describe("dcnet-9", size="16x16")["architecture"]
    architecture["backbone"]["stages"] = [[8], [16]]
    architecture["head"]["grid"] = 3
    (tmp_path / "a.json").write_text(json.dumps(architecture))
    run = netwright.train(classified[0], arch=tmp_path / "a.json", budget=14, out=tmp_path / "run")
    assert run.recommended.score > 0.9


@pytest.mark.parametrize(
    ("preset", "params"), [("resnet18", 11_689_512), ("mobilenetv2", 3_504_872), ("spinenet-49", 22_088_488)]
)
def test_classifiers_have_their_published_sizes(preset, params):
    assert netwright.describe(preset, task="classify", classes=1000)["params"] == params


@pytest.mark.parametrize("side", [28, 640])
@pytest.mark.parametrize("objectives", [(), (("cosface", 0), ("arcface", 6))])
def test_the_space(side, objectives):
    space, rng, builder = (
        AutoImageLevelSpace("embed" if objectives else "classify", Statistics(1.3, side, 1, 1, 1), 4000, objectives),
        random.Random(0),
        Builder(5),
    )
    seeds = space.seeds()
    assert (seeds[0].backbone.kind == "plain") == (side == 28)
    assert len({seed.sharing_group for seed in seeds}) == len(seeds)
    for seed in seeds:
        drawn = space.decide(space.mutate(seed, "structure", rng), "modules", at_random(rng))
        assert Architecture.model_validate_json(drawn.model_dump_json()).sharing_group == seed.sharing_group
        assert builder.build(drawn)(torch.zeros(2, 3, *drawn.size[::-1]))[0].shape == (2, 128 if objectives else 5)
        chain = [drawn]
        while smaller := space.shrink(chain[-1], 0.7):
            assert smaller not in chain
            chain.append(smaller)


def test_pooling_equals_torchs():
    x = torch.randn(2, 3, 7, 2)
    torch.testing.assert_close(_pooling(7, 3) @ x @ _pooling(2, 3).T, torch.nn.functional.adaptive_avg_pool2d(x, 3))


def test_warping_mirrors_only_where_told():
    ramp = torch.arange(8.0).expand(3, 3, 6, 8)
    warped = warp(ramp, (16, 12), np.array([[False, False], [True, False], [False, True]]), np.random.default_rng(0))
    assert (warped[:, 6, 12, 0] > warped[:, 6, 3, 0]).tolist() == [True, False, True]


def test_class_figures_by_hand():
    found = summary(list("aaabbc"), list("aabbba"), ["a", "b", "unused"])
    assert found["confusion"] == {"a": {"a": 2, "b": 1}, "b": {"b": 2}, "c": {"a": 1}}
    assert (found["accuracy"], found["balanced_accuracy"]) == pytest.approx((4 / 6, 5 / 9))
    assert found["class_precision"] == pytest.approx({"a": 2 / 3, "b": 2 / 3})
    assert found["class_f1"] == pytest.approx({"a": 2 / 3, "b": 0.8, "c": 0})


def test_unknown_inputs_tuning_review_and_labels(classified, embedded, tmp_path):
    data, model = shutil.copytree(classified[0], tmp_path / "data"), netwright.load(classified[1])
    name, other = model.classes[:2]
    photos = sorted((data / "val" / name).iterdir())
    blank, own = (each.to_dict() for each in model.predict([np.full((16, 16, 3), 128, np.uint8), photos[0]]))
    assert (blank["known"], own["known"], own["top"][0]) == (False, True, {"label": name, "score": own["score"]})
    tuned = netwright.tune(model, data, recall=1, classes=[other], out=tmp_path / "tuned")
    assert tuned["class_recall"][other] == 1
    assert "--class" in refusal("tune", model.path, data, "--recall", 0.9)
    assert "not for embedders" in refusal("review", embedded[1].path, data)
    cli("predict", model.path, data / "val", "--labels", tmp_path / "set")
    assert set(read_dataset(tmp_path / "set").classes) == set(model.classes)
    moved = photos[0].rename(data / "val" / other / "moved.png")
    assert netwright.review(model, data)[0].items() >= {"image": str(moved), "suggestion": name}.items()
