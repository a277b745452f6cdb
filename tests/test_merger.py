"""Soft-IoU and EM-Merger: the method's own identities, and a plain loop over its formulas."""

import io
import itertools
import math
import statistics

import numpy as np
import pytest
import torch
from test_training import DEVICES

from netwright import em_merge
from netwright.deploy.export import OPSET
from netwright.nets.boxes import iou
from netwright.nets.merger import merge
from netwright.nets.merger.agglomerative import agglomerate, converge
from netwright.nets.merger.mixture import Mixture, divergence
from netwright.nets.merger.neighbours import neighbours
from netwright.runtime.session import open_session
from netwright.tasks.detect.soft_iou import soft_iou_loss

STARTS = ["fast", "agglomerative"]


def crowd(objects, each, seed, jitter=0.04):
    """Touching objects on a grid, and for each some noisy boxes with their scores."""
    generator, columns = torch.Generator().manual_seed(seed), math.ceil(objects**0.5)
    corners = torch.tensor([(i % columns * 30.0, i // columns * 50.0) for i in range(objects)])
    truth = torch.cat([corners, corners + torch.tensor([29, 49])], 1)
    noise = jitter * torch.randn(objects * each, 4, generator=generator) * torch.tensor([30, 50] * 2)
    return truth, truth.repeat_interleave(each, 0) + noise, 0.2 + 0.8 * torch.rand(len(noise), generator=generator)


def gaussian(x, deviation):
    return Mixture(torch.ones(1), torch.tensor([[x], [0.0]]), torch.full((2, 1), deviation**2))


def test_soft_iou():
    a, b = torch.tensor([[0.0, 0, 2, 2]] * 2, requires_grad=True), torch.tensor([[1.0, 1, 3, 3]] * 2)
    logits = torch.tensor([0.7, 0.2], requires_grad=True)
    soft_iou_loss(logits, a, b, torch.tensor([0.5, 0.05])).backward()
    assert iou(a, b).tolist() == pytest.approx([1 / 7] * 2)
    assert logits.grad.tolist() == pytest.approx([logits.sigmoid()[0].item() - 1 / 7, 0])
    assert a.grad is None
    half = torch.tensor([[0.0, 0, 2, 1]])
    assert soft_iou_loss(torch.zeros(1), a[:1], half, torch.ones(1)).item() == pytest.approx(math.log(2))
    assert soft_iou_loss(torch.zeros(1), a[:1], half, torch.zeros(1)) == 0


def test_divergences():
    pairs = [((3, 2.0), (3, 2.0)), ((0, 10.0), (10, 10.0)), ((0, 1.0), (0, 2.0)), ((0, 2.0), (0, 1.0))]
    values = [divergence(gaussian(*f), gaussian(*g)).item() for f, g in pairs]
    assert values == pytest.approx([0, 0.5, 0.636294, 1.613706], abs=1e-6)


def test_two_boxes_merge_to_their_moments_and_keep_their_median_width():
    boxes = torch.tensor([[-20.0, -20, 20, 20], [-10, -20, 30, 20]])
    merged = Mixture.of(boxes, torch.ones(2)).merged(torch.zeros(2, dtype=torch.long), 1)
    assert (merged.means[:, 0].tolist(), merged.variances[:, 0].tolist()) == ([5, 0], [125, 100])
    assert merged.sizes[0].item() == pytest.approx(44.72, abs=0.005)
    f = Mixture.of(boxes, torch.ones(2))
    assert merge._recover(f, merged, torch.zeros(2, dtype=torch.long), 1)[:, 0].tolist() == [-15, -20, 25, 20]


def distance(f, clusters):
    g = f.merged(clusters, len(clusters)).take(clusters)
    return float(f.weights @ divergence(f, g) / f.weights.sum())


@pytest.mark.parametrize("seed", range(4))
def test_em_never_raises_the_distance_and_keeps_the_moments(seed):
    _, boxes, scores = crowd(9, 8, seed, jitter=0.2)
    f = Mixture.of(boxes + 1e4, scores / scores.sum())
    whole, clusters = f.merged(torch.zeros(72, dtype=torch.long), 1), agglomerate(f, 12)
    assert distance(f, agglomerate(f, 72)) == pytest.approx(0, abs=1e-6)
    assert torch.equal(converge(f, clusters), converge(f._replace(weights=8 * f.weights), clusters))
    pairs = neighbours(f.means, f.sizes, torch.zeros(72, dtype=torch.long))
    clusters[::7] = clusters.roll(8)[::7]  # a start with something to mend
    assert distance(f, merge._refine(f, clusters, *pairs)) < distance(f, clusters)
    for _ in range(6):
        before, clusters = distance(f, clusters), converge(f, clusters, 1)
        assert distance(f, clusters) <= before + 1e-6
        again = f.merged(clusters, 72).merged(torch.zeros(72, dtype=torch.long), 1)
        torch.testing.assert_close(again, whole, atol=0, rtol=1e-4)
    assert whole.weights.item() == pytest.approx(1)


def loop_moments(members):
    """A Gaussian is (weight, [mean x, mean y], [variance x, variance y])."""
    total = sum(w for w, _, _ in members)
    mean = [sum(w * m[axis] for w, m, _ in members) / total for axis in (0, 1)]
    return total, mean, [sum(w * (v[a] + (m[a] - mean[a]) ** 2) for w, m, v in members) / total for a in (0, 1)]


def loop_kl(f, g):
    return sum(math.log(g[2][a] / f[2][a]) + (f[2][a] + (f[1][a] - g[1][a]) ** 2) / g[2][a] - 1 for a in (0, 1)) / 2


def loop_merger(boxes, scores, weights, overlap, clusters=None):
    sides = [(x2 - x1, y2 - y1) for x1, y1, x2, y2 in boxes]
    fs = [
        (q, [box[0] + w / 2, box[1] + h / 2], [(w / 4) ** 2, (h / 4) ** 2])
        for box, (w, h), q in zip(boxes, sides, weights, strict=True)
    ]
    hull = [max(box[a + 2] for box in boxes) - min(box[a] for box in boxes) for a in (0, 1)]
    count = math.ceil(math.prod(hull[a] / statistics.mean(side[a] for side in sides) for a in (0, 1)))

    def gaussians():
        return [loop_moments([fs[i] for i in cluster]) for cluster in clusters]

    clusters = clusters or [[i] for i in range(len(fs))]
    while len(clusters) > count:
        gs = gaussians()
        a, b = min(itertools.combinations(range(len(gs)), 2), key=lambda p: math.dist(gs[p[0]][1], gs[p[1]][1]))
        clusters[a] += clusters.pop(b)
    for _ in range(20):
        gs = gaussians()
        choices = [min(range(len(gs)), key=lambda j, f=f, gs=gs: loop_kl(f, gs[j])) for f in fs]
        clusters = [[i for i, choice in enumerate(choices) if choice == j] for j in set(choices)]
    found = []
    for cluster, (_, mean, variance) in zip(clusters, gaussians(), strict=True):
        inside = [i for i in cluster if sum((fs[i][1][a] - mean[a]) ** 2 / variance[a] for a in (0, 1)) <= 4]
        w, h = (statistics.median(sides[i][a] for i in inside) for a in (0, 1))
        box = [mean[0] - w / 2, mean[1] - h / 2, mean[0] + w / 2, mean[1] + h / 2]
        found.append((max(scores[i] for i in cluster), box))
    found.sort(reverse=True)
    return [
        [*box, score]
        for i, (score, box) in enumerate(found)
        if all(iou(torch.tensor(box), torch.tensor(better)) <= overlap for _, better in found[:i])
    ]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("start", STARTS)
def test_agreement_with_a_plain_loop(seed, start):
    """The fast start has its own K, so it meets the loop where objects are distinct and the loop starts from them."""
    _, boxes, scores = crowd(9, 7, seed, jitter=0.03 if start == "fast" else 0.15)
    weights = torch.rand(63, generator=torch.Generator().manual_seed(seed)) + 0.1
    objects = [list(range(i, i + 7)) for i in range(0, 63, 7)] if start == "fast" else None
    expected = loop_merger(boxes.tolist(), scores.tolist(), weights.tolist(), 0.5, objects)
    ours = em_merge(boxes, scores, weights, start=start)
    np.testing.assert_allclose(np.column_stack(ours[:2]), expected, atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_neighbours_equal_all_pairs(seed):
    generator = torch.Generator().manual_seed(seed)
    centres, spread = torch.randn(2, 2, 300, generator=generator)
    centres, sizes, groups = 100 * centres, 20 * (seed * spread / 2).exp(), torch.arange(300) % 3
    holds = ((centres[:, :, None] - centres[:, None]).abs() <= sizes[:, None] / 2).all(0) & (groups[:, None] == groups)
    assert torch.equal(torch.stack(neighbours(centres, sizes, groups), 1).unique(dim=0), holds.nonzero())


@pytest.mark.parametrize("start", STARTS)
def test_shifting_and_scaling_carry_through(start):
    _, boxes, scores = crowd(25, 10, 0, jitter=0.1)
    shift = torch.tensor([300.0, -70] * 2)
    plain, moved = (em_merge(each, scores, start=start) for each in (boxes, 3.3 * boxes + shift))
    torch.testing.assert_close(moved[0], 3.3 * plain[0] + shift, atol=0.01, rtol=0)


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("copies", [0, 1, 5])
def test_none_one_and_copies(start, copies):
    box = torch.tensor([[3.0, 4, 20, 50]])
    boxes, scores, _ = em_merge(box.repeat(copies, 1), torch.full((copies,), 0.5), start=start)
    torch.testing.assert_close(boxes, box[:copies])
    assert scores.tolist() == [0.5][:copies]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("start", STARTS)
def test_each_object_of_each_class_is_found_once_and_a_lone_one_is_kept(start, device):
    truth, boxes, scores = crowd(30, 10, 0)
    lone = torch.tensor([[400.0, 400, 405, 406]])
    inputs = torch.cat([boxes, boxes, lone]), torch.cat([scores, scores, scores[:1]]), torch.arange(601) // 300 % 2 * 7
    boxes, scores, classes = (each.to(device) for each in inputs)
    found, _, groups = (each.cpu() for each in em_merge(boxes, scores, groups=classes, start=start))
    for group, objects in ((0, torch.cat([truth, lone])), (7, truth)):
        assert (groups == group).sum() == len(objects)
        assert iou(objects[:, None], found[groups == group]).amax(1).min() > 0.7
    assert em_merge(boxes, scores, groups=classes, cap=4, start=start)[2].tolist() == [0] * 4 + [7] * 4


def test_the_export_agrees_at_other_sizes():
    class Merger(torch.nn.Module):
        def forward(self, boxes, scores, groups):
            return em_merge(boxes, scores, groups=groups, cap=40)

    def inputs(objects):
        _, boxes, scores = crowd(max(objects, 1), 10, objects, jitter=0.08)
        return boxes[: 10 * objects], scores[: 10 * objects], torch.arange(10 * objects) // 10 % 3

    stream, names = io.BytesIO(), ["boxes", "scores", "groups"]
    axes = {name: {0: "n"} for name in names}
    with pytest.warns(Warning):
        torch.onnx.export(
            Merger(), inputs(2), stream, dynamo=False, opset_version=OPSET, input_names=names, dynamic_axes=axes
        )
    session = open_session(stream.getvalue(), 1)
    for objects in (0, 1, 150):
        outputs = session.run(None, {name: each.numpy() for name, each in zip(names, inputs(objects), strict=True)})
        np.testing.assert_allclose(np.column_stack(outputs), np.column_stack(Merger()(*inputs(objects))), atol=1e-3)
