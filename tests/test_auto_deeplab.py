"""Auto-DeepLab's sizes, counts, decoding and relaxations."""

import copy
import math
import random
import signal

import numpy as np
import pytest
import torch
from test_training import DEVICES

import netwright
from netwright.core.decisions import at_random
from netwright.core.parts import TrellisBackbone
from netwright.core.recipe import Recipe
from netwright.core.trellis import OPERATORS, STRIDES, Shape, decode_cell, decode_path, edges, paths
from netwright.data.augment import Flips
from netwright.data.cache import ImageCache
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.deploy.export import export_onnx, trace_onnx
from netwright.nets.network import Builder, count_macs, count_params, normalise
from netwright.nets.trellis.decoded import TrellisNet
from netwright.nets.trellis.latency import Times
from netwright.nets.trellis.operators import operator
from netwright.nets.trellis.supernet import Choices, SuperTrellis
from netwright.runtime.session import open_session
from netwright.spaces.auto_deeplab import FOUND_CELL, FOUND_PATH, AutoDeepLabSpace
from netwright.spaces.base import PAPER_STEP_BUDGET
from netwright.spaces.presets import PRESETS
from netwright.tasks.segment.task import SegmentationTask, SegmenterGraph
from netwright.training.bilevel import Bilevel
from netwright.training.packing import pack, unpack

STREETS = Statistics(2, 2048, 0.01, 0.3, 0.04, 19, 2048)


@pytest.mark.parametrize(
    ("size", "cells", "whole", "macs"),
    [
        ("s", 7_030_832, 10_147_427, 333.25e9),
        ("m", 17_612_096, 21_622_451, 460.93e9),
        ("l", 39_222_656, 44_424_691, 695.03e9),
    ],
)
def test_presets_have_the_published_sizes(size, cells, whole, macs):
    network = Builder(19).build(PRESETS[f"auto-deeplab-{size}"])
    assert [count_params(each) for each in (network.backbone.stem, network.backbone, network)] == [
        112_832,
        cells,
        whole,
    ]
    assert count_macs(network) == pytest.approx(macs, rel=0.05)


def test_operators_parameters():
    expected = [2 * (k * k * 12 + 144 + 24) for k in (3, 5)] + [k * k * 144 + 24 for k in (3, 5)] + [0, 0, 0]
    assert [count_params(operator(name, 12)) for name in OPERATORS] == expected


def test_the_space_s_counts():
    with torch.device("meta"):
        nodes = SuperTrellis(Shape()).nodes.values()
    assert Choices(12, 5).alpha.shape == (20, 8)
    assert (len(nodes), sum(len(node.arrivals) for node in nodes), sum(node.older is None for node in nodes)) == (
        45,
        105,
        7,
    )
    inputs = [sum(block == each for each, _ in edges(5)) for block in range(5)]
    assert math.prod((8 * count) ** 2 for count in inputs) == 556_627_761_561_600
    assert math.prod(math.comb(count, 2) * len(OPERATORS) ** 2 for count in inputs) == 762_683_172_300
    assert [sum(1 for _ in paths(layers)) for layers in (1, 2, 3, 4, 11, 12)] == [2, 5, 13, 34, 28_657, 75_025]


@pytest.mark.parametrize("seed", range(10))
def test_beta_is_normalised_over_outgoing_edges_and_viterbi_equals_brute_force(seed):
    choices = Choices(7, 2)
    choices.steps.data = 2 * torch.randn(7, 4, 4, generator=torch.Generator().manual_seed(seed))
    beta = choices.beta.detach().double().numpy()
    np.testing.assert_allclose(beta.sum(2), 1, atol=1e-6)
    assert not beta[:, [0, 0, 1, 2, 3, 3], [2, 3, 3, 0, 0, 1]].any()

    def chance(path):
        rows = [STRIDES.index(stride) for stride in (4, *path)]
        return beta[range(7), rows[:-1], rows[1:]].prod()

    assert sum(map(chance, paths(7))) == pytest.approx(1)
    assert decode_path(beta) == max(paths(7), key=chance)
    through = [sum(chance(path) for path in paths(7) if path[4] == stride) for stride in STRIDES]
    assert choices.visits[5].tolist() == pytest.approx(through, abs=1e-6)


def test_the_border_bias_and_its_removal():
    choices = Choices(6, 2)
    choices.steps.data = torch.zeros(6, 4, 4)
    choices.steps.data[:, :, 1] = 0.1
    beta = choices.beta.detach().numpy()
    assert decode_path(beta)[:5] == (4,) * 5
    assert decode_path(beta, unbiased=True) == (8,) * 6


def test_decoding_keeps_the_two_strongest_edges_and_never_none():
    alpha = np.full((20, 8), 0.01)
    alpha[:, 7] = 0.9
    for block, branches in enumerate(FOUND_CELL):
        for source, name in branches:
            alpha[edges(5).index((block, source)), OPERATORS.index(name)] = 0.02
    assert decode_cell(alpha) == tuple(tuple(sorted(block)) for block in FOUND_CELL)


def test_the_exact_relaxation_equals_its_formula_and_sampling_follows_alpha():
    torch.manual_seed(0)
    trellis, choices, x = SuperTrellis(Shape(3, 2, 2, 8)).eval(), Choices(3, 2), torch.randn(1, 3, 33, 33)
    for logits in choices.parameters():
        logits.data.normal_()

    def cell(node, states):
        for block in range(2):
            terms = [
                choices.alpha[edge, k]
                * (node.weighted[f"{edge}_{name}"](h.relu()) if k < 4 else node.weightless[name](h))
                for edge, (to, source) in enumerate(edges(2))
                for k, name in enumerate(OPERATORS)
                if to == block and (h := states[source]) is not None
            ]
            states.append(sum(terms))
        return torch.cat(states[2:], 1)

    states = {(0, 4): trellis.stem[1](trellis.stem[0](x))}
    for key, node in trellis.nodes.items():
        layer, stride = map(int, key.split("_"))
        older, states[layer, stride] = node.older and node.older(states[layer - 2, stride]), 0
        for source, arrive in node.arrivals.items():
            moved = torch.nn.functional.interpolate(
                arrive(states[layer - 1, int(source)]), 32 // stride + 1, mode="bilinear"
            )
            beta = choices.beta[layer - 1, STRIDES.index(int(source)), STRIDES.index(stride)]
            states[layer, stride] += beta * cell(node, [older, moved])
    trellis.use(choices, learning=True)
    torch.testing.assert_close(trellis(x), [states[3, stride].relu() for stride in STRIDES])

    # Once the choices are certain, both relaxations compute the same last node of the path.
    choices.operators.data = 99 * torch.eye(8)[[0, 3, 4, 7, 6]]
    choices.steps.data = 99 * torch.eye(4).roll(1, 1).expand(3, 4, 4)
    sampled = SuperTrellis(Shape(3, 2, 2, 8, exact=False)).eval()
    sampled.load_state_dict(trellis.state_dict())
    for each in (trellis, sampled):
        each.use(choices, learning=False)
    torch.testing.assert_close(sampled(x)[-1], trellis(x)[-1])


TIMES = Times(
    torch.outer(torch.tensor([8.0, 4, 2, 1]), torch.tensor([2.0, 3, 4, 9, 1, 1, 0])), torch.ones(4), torch.ones(4), 2
)


def test_expected_latency_of_certain_choices_is_their_sum():
    choices = Choices(3, 2)
    choices.operators.data = 99 * torch.eye(8)[[0, 3, 7, 6, 4]]
    choices.steps.data = 99 * torch.eye(4).roll(1, 1).expand(3, 4, 4)
    assert TIMES.expected(choices).item() == pytest.approx((2 + 9 + 0 + 1) * (4 + 2 + 1) + 3 + 1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("exact", [True, False])
def test_each_optimiser_leaves_the_other_s_parameters_alone(fields, exact, device):
    dataset, cache = read_dataset(fields), ImageCache(100, None, folder=None, threads=1)
    samples = dataset.split("train")
    statistics = Statistics.of(samples)
    relaxation = AutoDeepLabSpace(statistics, 100).relaxation
    relaxation = relaxation._replace(shape=Shape(4, 2, 2, 8, skips=True, exact=exact), prices=(100.0,))
    search = Bilevel(
        SegmentationTask(dataset, statistics, cache, Recipe(least_crop=64)),
        samples,
        3,
        relaxation,
        TIMES,
        torch.device(device),
        0,
    )
    assert not set(search.halves[0]) & set(search.halves[1])

    def changes(step):
        parts = search.network, *search.choices
        before = copy.deepcopy([list(part.parameters()) for part in parts])
        step()
        return [
            sum(not torch.equal(a, b) for a, b in zip(old, part.parameters(), strict=True))
            for old, part in zip(before, parts, strict=True)
        ]

    latency = TIMES.expected(search.choices[0])
    for _ in range(2):
        weights, choices = changes(lambda: search.step(0.5, Flips(), warming_up=True))
        assert (weights > 20, choices) == (True, 0)
        assert changes(lambda: search.choice_step(Flips())) == [0, 2]
    assert TIMES.expected(search.choices[0]) < latency
    cache.close()


def test_drop_path_follows_the_schedule():
    backbone = TrellisNet(TrellisBackbone(cell=(((0, "skip"), (1, "sep3")),), path=(4,), filters=8, stem=8, keep=0.5))
    x = torch.randn(1, 3, 8, 8).expand(400, -1, -1, -1)
    with torch.no_grad():
        whole = backbone(x)[1]
        assert len(whole.unique(dim=0)) == 1
        backbone.progress = 0.5
        assert (backbone(x)[1] == 0).flatten(1).all(1).float().mean() == pytest.approx(0.25**2, abs=0.04)
        assert len(backbone.eval()(x)[1].unique(dim=0)) == 1


def test_long_skips_change_only_paths_that_come_back_up():
    for path, changed in (((4, 8, 4), True), ((4, 8, 8), False)):
        plain, skipping = (
            TrellisNet(TrellisBackbone(cell=FOUND_CELL[:1], path=path, filters=4, stem=8, skips=each))
            for each in (False, True)
        )
        skipping.load_state_dict(plain.state_dict())
        x = torch.randn(2, 3, 17, 20)
        assert torch.equal(plain(x)[1], skipping(x)[1]) != changed


@pytest.mark.parametrize("seed", range(7))
def test_sampled_networks_and_named_paths_run_at_odd_sizes_and_export(seed):
    space, rng = AutoDeepLabSpace(STREETS, 9000, skips=bool(seed % 2), tiles=False), random.Random(seed)
    architecture = space.mutate(space.decide(None, "cells", at_random(rng)), "cells", rng)
    if seed < 3:
        named = PRESETS[("deeplabv3-path", "conv-deconv-path", "hourglass-path")[seed]]
        architecture = space.build(FOUND_CELL[:1], named.backbone.path)
    network = Builder(4).build(architecture.replace(size=(81, 50)))
    images = torch.randint(256, (2, 50, 81, 3), dtype=torch.uint8)
    network.train()(normalise(images))[0].square().sum().backward()
    assert all(each.grad.isfinite().all() for each in network.neck.parameters())
    graph = SegmenterGraph(network).eval()
    export = export_onnx if seed in (2, 3) else trace_onnx  # which is much quicker
    masks, _ = open_session(export(graph, (81, 50), ["mask", "logits"]), 1).run(None, {"images": images.numpy()})
    assert (graph(images)[0].numpy() == masks).mean() > 0.999


def test_a_large_budget_gets_the_paper_s_search():
    space = AutoDeepLabSpace(STREETS, PAPER_STEP_BUDGET)
    shape, view, _, rate, batch = space.relaxation
    assert (shape, view.size, view.tiling.zoom, rate, batch) == (Shape(), (321, 321), 0.5, 0.003, 2)
    assert space.build(FOUND_CELL, FOUND_PATH, 2).replace(size=(2049, 1025)) == PRESETS["auto-deeplab-s"]
    assert "scaled down" in AutoDeepLabSpace(STREETS, 9000).notice


def test_a_real_search_resumes_its_supernet_decodes_and_retrains(fields, tmp_path, monkeypatch, hurried):
    said, numbers, step = [], [], Bilevel.step

    def counting(self, *arguments, **options):
        numbers.append(self.steps)
        if len(numbers) == 3:
            signal.raise_signal(signal.SIGTERM)
        step(self, *arguments, **options)

    monkeypatch.setattr(Bilevel, "step", counting)
    with pytest.raises(netwright.Interrupted) as interruption:
        netwright.search(fields, budget=28, out=tmp_path / "run", space="auto-deeplab", long_skips=True, int8=False)
    assert interruption.value.run is None
    run = netwright.resume(tmp_path / "run", progress=lambda each: said.append(each.message or ""))
    assert numbers == list(range(len(numbers))) != [0, 1, 2]
    assert sum("skip(s)" in message for message in said) == 3
    assert all(trial.architecture.backbone.skips and trial.state != "failed" for trial in run.trials)
    assert netwright.evaluate(run.path, fields)["miou"] == pytest.approx(run.recommended.score, abs=1e-6)


def test_a_supernet_s_state_holds_its_weights_choices_and_optimisers(fields):
    dataset, cache = read_dataset(fields), ImageCache(100, None, folder=None, threads=1)
    samples, statistics = dataset.split("train"), Statistics.of(dataset.split("train"))
    relaxation = AutoDeepLabSpace(statistics, 100).relaxation._replace(shape=Shape(4, 2, 2, 8), prices=(1.0,))
    task = SegmentationTask(dataset, statistics, cache, Recipe(least_crop=64))
    first, second = (Bilevel(task, samples, 3, relaxation, TIMES, torch.device("cpu"), seed) for seed in (0, 1))
    first.step(0.5, Flips(), warming_up=False)
    second.load(unpack(pack(first.state())))
    assert {"momentum_buffer", "exp_avg"} <= {name.rpartition("/")[2] for name in second.state()}
    torch.testing.assert_close(second.state(), first.state(), atol=0, rtol=0)
