import copy
import itertools
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from netwright.core.architecture import Architecture
from netwright.core.parts import DenseHead, PyramidNeck, TimmBackbone
from netwright.core.recipe import Recipe
from netwright.data.augment import Augmenter, Flips
from netwright.data.cache import ImageCache
from netwright.data.dataset import Sample
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.nets.folding import folded
from netwright.nets.network import Builder
from netwright.spaces.edits import cut_backbone
from netwright.tasks.detect.task import DetectionTask
from netwright.training import trainer as training
from netwright.training.device import using_threads
from netwright.training.muon import orthogonalised
from netwright.training.sampling import echoed, shuffled
from netwright.training.schedule import LRSchedule
from netwright.training.sharing import SharedWeights

SMALL = Architecture(
    size=(160, 112),
    backbone=TimmBackbone(family="mobilenetv4", depths=(0, 0, 0)),
    neck=PyramidNeck(levels=(8, 16), width=16),
    head=DenseHead(bins=8),
)
WIDE = SMALL.replace(neck=SMALL.neck.replace(width=32, context=1, fusion="two-way"), head=DenseHead(bins=8, depth=1))
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("seed", range(12))
def test_boxes_follow_the_pixels_through_augmentation(seed):
    rng = np.random.default_rng(seed)
    pixels = np.zeros((150, 200, 3), np.uint8)  # the cache's copy is half the original's size
    pixels[40:90, 30:70] = 255
    sample = Sample(
        Path("x"), (400, 300), "", np.array([[60, 80, 140, 180]], np.float32), np.zeros(1, int), np.zeros(1, int)
    )
    batch, placements = Augmenter(rng, flips=Flips(True, True)).cut(
        [pixels] * 8, [sample] * 8, [(160, 120)] * 8, (128, 96)
    )
    kept = 0
    for image, placement in zip(batch.numpy(), placements, strict=True):
        (box,), (visible,) = placement.boxes(sample.boxes)
        rows, columns = np.nonzero(image[..., 0] > 128)
        if visible:
            kept += 1
            assert box == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=0.75)
    assert kept


@pytest.mark.parametrize("wider_exists", [False, True])
def test_shared_steps_equal_the_formula_of_qhadam(wider_exists):
    torch.manual_seed(0)
    weights, network = SharedWeights(), Builder(2).build(SMALL).double().to(memory_format=torch.channels_last)
    for each in [Builder(2).build(WIDE).double()] * wider_exists + [network]:
        weights.adopt(each)
    ours = weights.optimiser(network)
    reference = copy.deepcopy(network)
    moments = dict.fromkeys(reference.parameters(), (0, 0))
    for step, x in enumerate(torch.randn(3, 2, 3, 32, 32, dtype=torch.double), 1):
        ours.update(ours.gradients(sum(out.square().mean() for out in network(x))), 1e-3)
        gradients = torch.autograd.grad(sum(out.square().mean() for out in reference(x)), list(moments))
        for (p, (m, v)), g in zip(list(moments.items()), gradients, strict=True):
            moments[p] = m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
            change = (0.7 * m / (1 - 0.9**step) + 0.3 * g) / ((v / (1 - 0.99**step)).sqrt() + 1e-8)
            p.data -= 1e-3 * (change + 0.02 * (p.ndim > 1) * p.data)
    torch.testing.assert_close(dict(network.named_parameters()), dict(reference.named_parameters()), atol=1e-6, rtol=0)


@pytest.mark.parametrize("shape", [(16, 24, 3, 3), (96, 16, 1, 1), (32, 32, 1, 1)])
@pytest.mark.parametrize("size", [1e-20, 1, 1e20])
def test_a_muon_step_equals_its_polynomial_on_the_singular_values(shape, size):
    torch.manual_seed(0)
    direction = torch.randn(shape) * torch.logspace(0, -1, shape[0])[:, None, None, None]
    left, values, right = torch.linalg.svd(direction.double().flatten(1), full_matrices=False)
    values = values / values.norm(4)
    for _ in range(4):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    expected = 0.2 * max(direction.flatten(1).shape) ** 0.5 * (left * values) @ right
    step = orthogonalised(size * direction)
    torch.testing.assert_close(step.flatten(1), expected.float(), atol=2e-3, rtol=0)
    assert 0.6 < values.median() < 1.2
    assert not orthogonalised(0 * direction).any()


@pytest.mark.parametrize("wider_exists", [False, True])
def test_muon_trains_the_hidden_convolutions_and_adamw_the_rest(wider_exists):
    def train(muon):
        weights, network = SharedWeights(), Builder(2).build(SMALL).to(memory_format=torch.channels_last)
        for each in [Builder(2).build(WIDE)] * wider_exists + [network]:
            weights.adopt(each)
        optimiser = weights.optimiser(network, Recipe(muon=muon, weight_decay=0))
        before, x = copy.deepcopy(network), torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
        gradients = optimiser.gradients(sum(out.square().mean() for out in network.train()(x)))
        optimiser.update(gradients, 1e-2, optimiser.directions(gradients))
        sum(out.square().mean() for out in before.train()(x)).backward()
        return dict(before.named_parameters()), dict(network.named_parameters())

    (before, after), (_, plain) = train(True), train(False)
    hidden = {name for name, each in after.items() if each.ndim == 4 and each.shape[1] > 3 and "head" not in name}
    for name, each in after.items():
        expected = before[name] - 1e-2 * orthogonalised(before[name].grad) if name in hidden else plain[name]
        torch.testing.assert_close(each, expected, atol=1e-4, rtol=0)


def test_a_larger_child_starts_as_its_parent_and_trains_it():
    weights, parent, child = SharedWeights(), Builder(2).build(SMALL), Builder(2, seed=1).build(WIDE)
    weights.adopt(parent)
    x = torch.randn(2, 3, 64, 64)
    before = parent(x)
    weights.adopt(child)
    optimiser = weights.optimiser(child)
    torch.testing.assert_close(child(x), before)
    optimiser.update(optimiser.gradients(child(x)[0].square().mean() + child(x)[1].square().mean()), 1e-2)
    weights.bind(parent, averaged=False)
    assert not torch.allclose(parent(x)[0], before[0], atol=1e-3)


def test_a_gradient_that_is_not_finite_is_not_handed_on():
    weights, network = SharedWeights(), Builder(2).build(SMALL)
    weights.adopt(network)
    loss = sum(out.sum() for out in network(torch.randn(1, 3, 32, 32)))
    assert not all(each.isfinite().all() for each in weights.optimiser(network).gradients(loss * torch.nan))


@pytest.mark.parametrize("family", ["mobilenetv4", "mobilenetv3", "mobilenetv2", "resnet18"])
def test_folding_changes_no_output_and_is_undone(family):
    torch.manual_seed(0)
    network, x = Builder(2).build(WIDE.replace(backbone=cut_backbone(family, 16))), torch.randn(2, 3, 64, 64)
    norms = [each for each in network.modules() if isinstance(each, torch.nn.BatchNorm2d)]
    for tensor in (each for norm in norms for each in (norm.weight, norm.bias, norm.running_mean, norm.running_var)):
        tensor.data.uniform_(0.5, 1)
    before, layers = network(x), list(network.modules())
    with folded(network):
        assert set(norms).isdisjoint(network.modules())
        torch.testing.assert_close(network(x), before, atol=1e-3, rtol=1e-3)
    assert list(network.modules()) == layers


def test_two_lanes_take_the_steps_asked_for_and_stop_together(shelves, monkeypatch):
    dataset, cache = read_dataset(shelves), ImageCache(200, None, folder=None, threads=1)
    samples, threads, loss = dataset.split("train"), set(), DetectionTask.losses
    monkeypatch.setattr(
        DetectionTask, "losses", lambda *arguments: threads.add(threading.get_ident()) or loss(*arguments)
    )
    task = DetectionTask(
        dataset,
        Statistics.of(samples),
        cache,
        Recipe(least_crop=64, batch_size=4, learning_rate=5e-3, frozen_start=True),
    )
    trainer = training.Trainer(task, torch.device("cpu"), 0, time.monotonic)
    learner = trainer.register(Builder(3).build(SMALL), SharedWeights())
    before = copy.deepcopy(learner.network.state_dict())
    with using_threads(2):
        trainer.train({learner: 1}, LRSchedule(0, 1e18, 21), 1e18, lambda: None)
        assert (learner.steps, len(threads), torch.get_num_threads()) == (21, 2, 2)
        alive = threading.active_count()
        with pytest.raises(ZeroDivisionError):
            trainer.train({learner: 1}, LRSchedule(0, 1e18), 1e18, lambda: 1 / 0)
        assert (threading.active_count(), torch.get_num_threads()) == (alive, 2)
    changed = {name for name, each in learner.network.state_dict().items() if not each.equal(before[name])}
    assert {name.split(".")[2] for name in changed if name.startswith("backbone")} == {"1", "2"}
    cache.close()


def test_the_schedule_follows_the_clock():
    schedule = LRSchedule(100, 200)
    assert [
        round(schedule.learning_rate(Recipe(learning_rate=1), now), 2) for now in (100, 110, 130, 165, 200, 300)
    ] == [0.02, 1, 1, 0.5, 0, 0]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("bfloat16", [False, True])
def test_the_trainer_lowers_the_loss_of_all_its_learners(shelves, device, bfloat16, monkeypatch):
    monkeypatch.setattr(training, "has_bfloat16", lambda _: bfloat16)
    dataset, device = read_dataset(shelves), torch.device(device)
    samples, cache = dataset.split("train"), ImageCache(200, None, folder=None, threads=1)
    task = DetectionTask(
        dataset,
        Statistics.of(samples),
        cache,
        Recipe(least_crop=64, batch_size=4, learning_rate=5e-3, frozen_start=False),
    )
    trainer = training.Trainer(task, device, 0, time.monotonic)
    weights = SharedWeights()
    learners = [trainer.register(Builder(3).build(each), weights) for each in (SMALL, WIDE)]

    def loss(learner):
        images, targets = task.batch(samples[:16], SMALL, Augmenter(np.random.default_rng(0), device=device))
        with torch.no_grad():
            return sum(task.losses(trainer.recalibrate_batch_norm(learner, 4), images, targets).values())

    def stop_after_enough():
        if sum(learner.steps for learner in learners) >= 150:
            raise StopIteration

    before, now = [loss(learner) for learner in learners], time.monotonic()
    with pytest.raises(StopIteration):
        trainer.train(
            dict(zip(learners, (2, 1), strict=True)),
            LRSchedule(now - 1e4, now + 1e5),
            now + 1e5,
            stop_after_enough,
        )
    assert [learner.steps for learner in learners] == pytest.approx([100, 50], abs=2)
    for learner, first in zip(learners, before, strict=True):
        assert loss(learner) < 0.8 * first
        assert bool(learner.step_seconds[True]) == bfloat16
    cache.close()


@pytest.mark.parametrize(("half", "chosen"), [(0.5, True), (2.0, False)])
def test_the_faster_precision_is_kept(half, chosen):
    learner = training.Learner(None, None, 8)
    for first in (10, 10, 1, 1, 1, 1, 1, 1):  # the first step in each precision is slow
        using = learner.prefers_half()
        learner.step_seconds[using].append(first * (half if using else 1))
    assert learner.prefers_half() == chosen


def test_large_photos_are_decoded_gradually_and_small_ones_at_once():
    def decoded(size, draws):
        samples, cache = [Sample(Path(str(i)), size, "", *[np.zeros(0)] * 3) for i in range(1000)], set()
        rng = np.random.default_rng(0)
        for sample in itertools.islice(echoed(shuffled(samples, rng), cache, rng), draws):
            cache.add(sample)
        return len(cache)

    assert decoded((1600, 1200), 1000) == 1000
    assert 150 < decoded((4000, 3000), 1000) < 250
    assert decoded((4000, 3000), 9000) == 1000
