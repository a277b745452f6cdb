"""RegularFace and the margin losses, against their formulas and pytorch-metric-learning."""

import math

import numpy as np
import pytest
import torch
from pytorch_metric_learning import losses
from torch.nn import functional
from writers import examples

from netwright import IdentityLoss, exclusive_regularization, separability
from netwright.core.image_level import LOSSES
from netwright.nets.identity_loss import annealing
from netwright.tasks.embed import metrics


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def nearest_cosines(weight):
    units = functional.normalize(weight)
    return (units @ units.T - 3 * torch.eye(len(weight))).max(1).values


@pytest.mark.parametrize("classes", [2, 7, 2100])
def test_the_regulariser_equals_the_full_matrix(classes):
    weight = torch.randn(classes, 16, dtype=torch.float64, requires_grad=True)
    for some in (None, torch.tensor([1, 0])):
        ours, theirs = (
            exclusive_regularization(weight, some),
            nearest_cosines(weight)[slice(None) if some is None else some],
        )
        torch.testing.assert_close(ours, theirs.mean())
        gradient, expected = (torch.autograd.grad(3 * each, weight)[0] for each in (ours, theirs.mean()))
        torch.testing.assert_close(gradient, expected)
        assert (gradient * weight).sum(1).abs().max() < 1e-12
        assert separability(weight, some) == pytest.approx((theirs.mean().item(), theirs.std(correction=0).item()))


def test_known_arrangements_and_invariances():
    angles = torch.arange(5) * 2 * math.pi / 5
    for weight, expected in [
        (torch.eye(4), 0),
        (torch.ones(3, 4), 1),
        (torch.stack([angles.cos(), angles.sin()], 1), math.cos(2 * math.pi / 5)),
        (torch.eye(5) - 0.2, -1 / 4),
    ]:
        turned = weight @ torch.linalg.qr(torch.randn(weight.shape[1], weight.shape[1]))[0]
        changed = (turned * (0.1 + torch.rand(len(weight), 1))).flip(0)
        assert [exclusive_regularization(each).item() for each in (weight, changed)] == pytest.approx(
            [expected] * 2, abs=1e-5
        )
    with pytest.raises(ValueError, match="two classes"):
        exclusive_regularization(torch.ones(1, 4))


def test_three_classes_in_a_plane_settle_at_120_degrees():
    weight = torch.randn(3, 2, requires_grad=True)
    for step in range(400):
        weight.data = functional.normalize(
            weight.data - 5 / (10 + step) * torch.autograd.grad(exclusive_regularization(weight), weight)[0]
        )
    assert separability(weight)[0] == pytest.approx(-0.5, abs=0.02)


@pytest.mark.parametrize(("shape", "expected"), [((1000, 128), (0.2821, 0.0292)), ((10_572, 512), (0.1698, 0.0131))])
def test_separability_of_random_directions(shape, expected):
    assert separability(torch.randn(shape)) == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize(
    ("options", "peer"),
    [
        ({"loss": "cosface", "scale": 64}, lambda: losses.CosFaceLoss(9, 4, margin=0.35, scale=64)),
        ({"loss": "arcface", "scale": 64}, lambda: losses.ArcFaceLoss(9, 4, margin=0.5, scale=64)),
        ({"loss": "sphereface"}, lambda: losses.SphereFaceLoss(9, 4, margin=4, scale=1)),
        ({"loss": "angular", "scale": 20}, lambda: losses.NormalizedSoftmaxLoss(9, 4, temperature=0.05)),
    ],
)
def test_margin_losses_equal_pytorch_metric_learnings(options, peer):
    ours, theirs = IdentityLoss(4, 9, **options).double(), peer().double()
    theirs.weight.data = ours.weight.data.clone()
    x, labels = torch.randn(200, 4, dtype=torch.float64, requires_grad=True), torch.randint(9, (200,))
    mine, other = functional.cross_entropy(ours.logits(x, labels), labels), theirs(x, labels)  # theirs does not anneal
    torch.testing.assert_close(mine, other, rtol=1e-5, atol=1e-6)
    (a, b), (c, d) = torch.autograd.grad(mine, [x, ours.weight]), torch.autograd.grad(other, [x, theirs.weight])
    torch.testing.assert_close((a, b), (c, d), rtol=1e-4, atol=1e-5)


def test_sphereface_and_its_annealing():
    psi = IdentityLoss(2, 2, "sphereface")._harder(torch.linspace(0, math.pi, 401, dtype=torch.float64).cos(), 0)
    assert psi[[0, 100, 200, 400]].tolist() == pytest.approx([1, -1, -3, -7], abs=1e-3)
    assert -0.04 < psi.diff().min() <= psi.diff().max() < 0
    assert annealing(torch.tensor(100)).item() == pytest.approx(76.923, abs=1e-3)
    assert annealing(torch.tensor(1658)) > annealing(torch.tensor(1659)) == 5


def test_a_short_run_does_not_hurry_the_annealing():
    x, labels, layer = torch.randn(9, 4), torch.arange(9), IdentityLoss(4, 9, "sphereface").eval()
    assert layer(x, labels, 1.0) == layer(x, labels)
    layer.steps.fill_(5000)
    assert layer(x, labels, 0.001) < layer(x, labels)


def test_the_documented_example():
    exec(examples("classification.md")[-1], names := {})
    assert names["network"][0].weight.grad.any()


def test_losses_that_coincide():
    x, labels, weight = torch.randn(30, 4), torch.randint(5, (30,)), torch.randn(5, 4)

    def value(loss, **options):
        layer = IdentityLoss(4, 5, loss, **options)
        layer.weight.data = weight.clone()
        return layer(x, labels, 1.0).item()

    assert value("sphereface", margin=1) == pytest.approx(value("angular"), abs=1e-4)
    assert value("cosface", margin=0) == pytest.approx(value("arcface", margin=0), abs=1e-4)
    assert value("softmax") == pytest.approx(functional.cross_entropy(x @ weight.T, labels).item())
    assert value("center") == pytest.approx(value("softmax") + 0.0015 * x.square().sum(1).mean().item())
    assert value("cosface", exclusive=6) == pytest.approx(value("cosface") + 6 * nearest_cosines(weight).mean().item())


def test_centres_move_by_the_published_rule():
    layer = IdentityLoss(2, 3, "center")
    layer(torch.tensor([[3.0, 0], [3, 6], [4, 4]]), torch.tensor([0, 0, 2]))
    assert layer.centers.tolist() == [[1, 1], [0, 0], [1, 1]]


@pytest.mark.parametrize("loss", LOSSES)
def test_the_regulariser_spreads_and_projects_the_classes(loss):
    labels = torch.arange(40) % 10
    x = torch.randn(10, 8)[labels] + 2

    def trained(exclusive):
        torch.manual_seed(1)
        layer = IdentityLoss(8, 10, loss, exclusive=exclusive)
        optimiser = torch.optim.Adam(layer.parameters(), 0.02)
        for _ in range(120):
            optimiser.zero_grad()
            layer(x, labels).backward()
            optimiser.step()
        with torch.autocast("cpu"):
            assert layer(layer.weight.detach()[labels], labels).isfinite()
        return layer.weight

    spread = trained(20)
    assert separability(spread)[0] < separability(trained(0))[0]
    torch.testing.assert_close(spread.norm(dim=1), torch.ones(10))


def clustered(seed, count=300, noise=0.8):
    rng = np.random.default_rng(seed)
    labels = rng.integers(90, size=count)
    points = rng.normal(size=(90, 12))[labels] + noise * rng.normal(size=(count, 12))
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32), labels


@pytest.mark.parametrize("seed", range(3))
def test_retrieval_and_accept_rates_equal_the_full_matrix(seed, monkeypatch):
    monkeypatch.setattr(metrics, "_CELLS", 5000)
    points, labels = clustered(seed)
    similarities, same = points @ points.T - 3 * np.eye(300), labels[:, None] == labels
    hits = (labels[similarities.argmax(1)] == labels)[same.sum(1) > 1]
    assert metrics.recall_at_1(points, labels) == hits.mean()
    upper = np.triu_indices(300, 1)
    genuine, impostors = similarities[upper][same[upper]], np.sort(similarities[upper][~same[upper]])[::-1]
    expected = {f"{far:g}": (genuine > impostors[int(far * len(impostors))]).mean() for far in (0.1, 0.01, 1e-3, 1e-4)}
    assert metrics.true_accept_rates(points, labels) == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("seed", range(3))
def test_pairs_and_thresholds(seed):
    points, labels = clustered(seed)
    pairs = metrics.draw_pairs(labels)
    assert pairs.same.tolist() == [True, False] * (len(pairs.same) // 2)
    assert len({frozenset(each) for each in zip(pairs.first, pairs.second, strict=True) if len(set(each)) == 2}) == len(
        pairs.same
    )
    scores = pairs.scores(points).round(2)  # with ties
    best = max(((scores >= each) == pairs.same).mean() for each in scores)
    assert ((scores >= metrics.best_threshold(scores, pairs.same)) == pairs.same).mean() == best
    assert best - 0.03 < metrics.ten_fold_accuracy(scores, pairs.same) <= best + 0.005


def test_a_fold_does_not_choose_its_own_threshold():
    scores, same = np.tile([0.9, 0.5], 10), np.tile([True, False], 10)
    scores[:2] -= 0.45
    assert metrics.ten_fold_accuracy(scores, same) == pytest.approx(0.95)


def test_perfect_separation():
    points, labels = clustered(0, noise=0.01)
    assert set(metrics.true_accept_rates(points, labels).values()) == {1}
    assert 0.8 < metrics.open_set_threshold(points, labels) < 1
