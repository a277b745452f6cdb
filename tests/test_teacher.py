"""The foundation model at the accurate end of a front, distillation, and images without labels."""

import functools
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from commands import refusal
from delivered import check_exports, check_report
from PIL import Image
from safetensors.torch import load_file, save_file
from writers import write_blocks, write_patterns, write_tiny_classifier

import netwright
from netwright.core.foundation import FoundationBackbone
from netwright.core.recipe import Recipe
from netwright.data.augment import Augmenter, Flips
from netwright.data.cache import ImageCache
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.data.unlabelled import with_unlabelled
from netwright.engine import run as engine
from netwright.engine.policy import SearchPolicy, Speed
from netwright.engine.request import RunRequest
from netwright.engine.teacher_choice import choose_teacher
from netwright.nets.families import timm_name
from netwright.nets.foundation import FoundationNet, Transformer
from netwright.nets.network import Builder, normalise
from netwright.runs.evidence import Evidence, recommend
from netwright.spaces.presets import PRESETS
from netwright.tasks.detect.task import DetectionTask
from netwright.training.sampling import Sampler
from netwright.training.trainer import Trainer

TINY = "test_vit.r160_in1k"
FEW = {"finalists": 1, "max_rounds": 0}


@pytest.fixture(scope="module")
def weights_of(tmp_path_factory):
    """Random weights in the hub's form."""
    folder = tmp_path_factory.mktemp("hub")

    @functools.cache
    def write(source):
        torch.manual_seed(0)
        save_file(timm.create_model(timm_name(source)).state_dict(), folder / source)
        return folder / source

    return write


@pytest.fixture
def hub(weights_of, monkeypatch):
    monkeypatch.setattr(engine, "fetch_weights", weights_of)


def test_a_transformer_gives_timm_s_features_for_timm_s_input(weights_of):
    reference = timm.create_model(TINY, dynamic_img_size=True).eval()
    reference.load_state_dict(load_file(weights_of(TINY)))
    pixels = torch.randint(256, (2, 64, 96, 3), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    mean, deviation = (torch.tensor(reference.pretrained_cfg[key]) for key in ("mean", "std"))
    (wanted,) = reference.forward_intermediates(
        ((pixels / 255 - mean) / deviation).permute(0, 3, 1, 2), 1, norm=True, intermediates_only=True
    )
    found = Transformer(TINY, weights_of(TINY), (96, 64), 1).eval().patches(normalise(pixels))
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


def test_cached_features_lie_under_the_same_pixels_in_every_crop(tmp_path, monkeypatch):
    """The transformer is replaced by the mean colour of each patch, and the images are ramps of colour."""
    dataset = read_dataset(write_blocks(tmp_path, {"train": 2, "val": 1}, (200, 300)))
    for sample in dataset.split("train"):
        x, y = np.meshgrid(np.linspace(130, 250, 200), np.linspace(130, 250, 300))
        Image.fromarray(np.dstack([x, y, x]).astype(np.uint8)).save(sample.path)
    monkeypatch.setattr(FoundationNet, "encode", lambda _, x: torch.nn.functional.avg_pool2d(x, 2))
    monkeypatch.setattr(FoundationNet, "finish", lambda _, x, features: features)
    preset = PRESETS["dinov2"]
    architecture = preset.replace(size=(256, 256), backbone=preset.backbone.replace(model=TINY))
    recipe, samples = Recipe(least_crop=96, contrast=0, brightness=0), dataset.split("train") * 4
    task = DetectionTask(dataset, Statistics.of(samples), ImageCache(300, None, folder=None, threads=1), recipe)
    monkeypatch.setattr(task, "crop", lambda _: (96, 64))
    augmenter = Augmenter(np.random.default_rng(0), recipe, Flips(True, True))
    crops, _ = task.batch(samples, architecture, augmenter)
    features = task.features.crop_maps(Builder(2).build(architecture), crops, augmenter.cuts)
    torch.testing.assert_close(features, torch.nn.functional.avg_pool2d(crops, 16), atol=0.03, rtol=0)


@pytest.mark.parametrize(("masks", "rate"), [(False, 0), (True, 0.01)])
def test_the_teacher_joins_the_front_and_labels_images(hub, tmp_path, monkeypatch, masks, rate):
    data = write_blocks(tmp_path / "data", {"train": 24, "val": 8}, masks=masks)
    write_blocks(tmp_path / "more", {"train": 56}, masks=masks)  # which begins with the same 32
    more = next(each for each in (tmp_path / "more").rglob("images") if each.is_dir())
    taught, learn_from = [], Trainer.learn_from
    monkeypatch.setattr(Trainer, "learn_from", lambda *both: taught.extend(both[1]) or learn_from(*both))
    monkeypatch.setattr("netwright.engine.finalize.ranks", lambda points: [0] * len(points))
    options = {"policy": FEW | {"label_at": 0.7}, "recipe": {"foundation_rate": rate}, "int8": False, "flips": "none"}
    run = netwright.search(data, budget=22, out=tmp_path / "run", teacher=TINY, unlabelled=more, **options)

    truth = {each.digest: each for each in read_dataset(tmp_path / "more").split("all")}
    assert len(taught) == 24
    right = [set(each.labels[each.roles == 0]) == set(truth[each.digest].labels) for each in taught]
    assert np.mean(right) > 0.6
    teacher = next(each for each in run.models if each.name.startswith("test_vit"))
    assert teacher.score > 0.3
    assert netwright.evaluate(teacher.path, data)[run.metric] == pytest.approx(teacher.score, abs=0.02)
    name = "blocks.0.attn.qkv.weight"
    delivered = load_file(teacher.path / "model.safetensors")[f"backbone.transformer.model.{name}"]
    assert torch.equal(delivered, load_file(engine.fetch_weights(TINY))[name]) == (rate == 0)
    assert not any(str(tmp_path).encode() in each.read_bytes() for each in run.path.rglob("*") if each.is_file())
    if not masks:
        check_report(run)
        shutil.rmtree(more)
        messages = []
        netwright.resume(run.path, budget=8, progress=lambda each: messages.append(each.message or ""))
        assert any("goes on without them" in each for each in messages)


def test_a_classifier_learns_the_teacher_s_features_and_delivers_no_adapter(hub, tmp_path):
    data = write_patterns(tmp_path / "data", dict.fromkeys(("train", "val"), "abc"), 8)
    write_tiny_classifier(arch := tmp_path / "tiny.json")
    run = netwright.train(data, arch=arch, budget=18, out=tmp_path / "run", teacher=TINY, flips="none")
    (model,), (teacher, student) = run.models, run.trials
    assert (teacher.stage, teacher.state, model.score) == ("teacher", "pruned", 1)
    distances = [point.losses["distillation"] for point in student.curve]
    assert distances[-1] < 0.8 * distances[0]
    assert not any("adapter" in name for name in load_file(model.path / "model.safetensors"))


def test_a_frozen_transformer_trains_alone_exports_and_fine_tunes_at_another_size(hub, tmp_path):
    data = write_patterns(tmp_path / "data", dict.fromkeys(("train", "val"), "abc"), 8)
    alone = PRESETS["cnn-9"].replace(size=(64, 64), backbone=FoundationBackbone(model=TINY))
    alone.write(arch := tmp_path / "vit.json")
    first = netwright.train(data, arch=arch, budget=14, out=tmp_path / "first", flips="none").recommended
    assert first.score > 0.9
    check_exports(first.path, tmp_path / "exported", ("onnx-raw", "litert", "torch"))
    second = netwright.train(data, arch=first.path, size="96x96", budget=14, out=tmp_path / "second", flips="none")
    tables = [
        load_file(each.path / "model.safetensors")["backbone.transformer.model.pos_embed"]
        for each in (first, second.recommended)
    ]
    torch.testing.assert_close(tables[1][:, 1:], timm.layers.resample_abs_pos_embed(tables[0], (6, 6))[:, 1:])


def test_the_default_has_a_teacher_only_where_the_budget_pays_for_it(shelves, tmp_path):
    dataset = read_dataset(shelves)

    def chosen(steps, data=dataset, **options):
        request = RunRequest.of([shelves], tmp_path, options, budget=steps / 15)
        statistics, settings = Statistics.of(data.split("train")), (SearchPolicy(), Recipe())
        return choose_teacher(request, data, statistics, settings, Speed(steps / 15, steps, 15))

    assert chosen(3750) is None
    assert chosen(5500).backbone.zoom < chosen(40_000).backbone.zoom
    assert chosen(1500, teacher="dinov2").backbone.model == "dinov2"
    for options in ({"teacher": "none"}, {"pretrained": False}, {"max_latency": "5ms"}, {"space": "sm-nas"}):
        assert chosen(40_000, **options) is None
    assert chosen(40_000, replace(dataset, unlabelled=dataset.split("test")), max_latency="5ms")


def test_a_search_goes_on_without_the_default_teacher_if_it_cannot_be_had(
    weights_of, hurried, shelves, tmp_path, monkeypatch
):
    fetch, messages = engine.fetch_weights, []
    monkeypatch.setattr(engine, "fetch_weights", lambda source: (fetch if source == "dinov2" else weights_of)(source))
    options = {
        "policy": FEW | {"teacher_share": 9},
        "int8": False,
        "progress": lambda each: messages.append(each.message),
    }
    assert netwright.search(shelves, budget=14, out=tmp_path / "run", **options).models
    assert any("without a teacher: Cannot download" in each for each in filter(None, messages))
    with pytest.raises(netwright.InputError, match="Cannot download"):
        netwright.search(shelves, budget=90, out=tmp_path / "named", teacher="dinov2")


@pytest.mark.parametrize(("lead", "recommended"), [(0.01, "fast"), (0.1, "teacher")])
def test_the_teacher_is_recommended_only_for_a_clear_lead(lead, recommended):
    def evidence(merit, seed):
        resamples = tuple(np.random.default_rng(seed).normal(merit, 0.015, 200))
        return Evidence(trial=seed, merit=merit, resamples=resamples, interval=(0, 1), classes={}, examples=())

    front = {"fast": evidence(0.5, 1), "teacher": evidence(0.5 + lead, 2)}
    assert recommend(front, 100, "teacher")[0] == recommended
    assert recommend(front, 100)[0] == "teacher"


def test_unlabelled_images_leave_out_copies_of_every_split_and_damaged_files(shelves, tmp_path):
    dataset = read_dataset(shelves)
    for name in ("train", "val", "test"):
        shutil.copy(dataset.split(name)[0].path, tmp_path / f"{name}.jpg")
    with pytest.raises(netwright.InputError, match="no readable image that is not in"):
        with_unlabelled(dataset, tmp_path)
    Image.new("RGB", (50, 40)).save(tmp_path / "new.png")
    (tmp_path / "broken.png").write_bytes(b"no image")
    found = with_unlabelled(dataset, tmp_path)
    assert [(each.path.name, each.size) for each in found.unlabelled] == [("new.png", (50, 40))]
    assert [each.kind for each in found.notes[-2:]] == ["unlabelled-unreadable", "unlabelled"]


def test_true_labels_keep_their_share_and_a_cached_network_gets_no_others(shelves):
    dataset = read_dataset(shelves)
    labelled, taught = dataset.split("train")[:4], dataset.split("train")[4:]
    cache = ImageCache(64, None, folder=None, threads=1)
    task = DetectionTask(replace(dataset, splits=dataset.splits | {"train": labelled}), Statistics.of(labelled), cache)
    sampler = Sampler(task, taught, np.random.default_rng(0))
    assert np.mean([each in labelled for each in sampler.draw(PRESETS["resnet18"], 3000)]) == pytest.approx(
        0.3, abs=0.02
    )
    assert set(sampler.draw(PRESETS["dinov2"], 100)) == set(labelled)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--teacher", "hf-hub:some/one"], "should be auto, none, dinov2"),
        (["--teacher", "resnet18"], "no vision transformer"),
        (["--teacher", "vit_of_no_kind"], "no vision transformer"),
        (["--teacher", "dinov2", "--no-pretrained"], "needs pretrained weights"),
        (["--teacher", "dinov2", "--budget", "30s"], "needs a --budget of at least"),
        (["--teacher", "none", "--unlabelled", "."], "rules out"),
        (["--unlabelled", "nowhere"], "should be a folder with images"),
    ],
)
def test_impossible_teaching_is_refused(hub, shelves, tmp_path, options, cause):
    assert cause in refusal("search", shelves, *options, cwd=tmp_path)


def test_a_resumed_run_keeps_the_weights_of_a_family_that_its_space_no_longer_has(monkeypatch):
    monkeypatch.setattr(engine, "_pretrained", lambda families, *_: dict.fromkeys(families))
    saved = SimpleNamespace(seeds=[(SimpleNamespace(sources=["resnet18"]), 1.0)])
    assert list(engine._backbones(SimpleNamespace(sources=["mobilenetv4"]), saved, None, None)) == [
        "mobilenetv4",
        "resnet18",
    ]
