"""SpineNet against its published sizes, and its space."""

import random

import numpy as np
import pytest
import torch
from torch import nn

import netwright
from netwright.core.architecture import Architecture
from netwright.core.decisions import at_random
from netwright.core.parts import SpineBackbone
from netwright.core.spine import SPINENET_49, WINDOW, Block, adoptions, block_width
from netwright.data.statistics import Statistics
from netwright.deploy.export import export_module
from netwright.nets.network import Builder, count_params
from netwright.nets.spine import _Resample
from netwright.runtime.session import open_session
from netwright.spaces.auto import AutoSpace
from netwright.spaces.auto_segment import AutoSegmentSpace
from netwright.spaces.base import PAPER_STEP_BUDGET
from netwright.spaces.presets import PRESETS
from netwright.spaces.spinenet import SpineNetSpace

CELLS = Statistics(aspect=4 / 3, image_side=640, small=0.06, large=0.3, longest=0.4)


def space(step_budget, kind=AutoSpace, **options):
    return SpineNetSpace(kind(CELLS, step_budget), step_budget, **options)


SPACES = {
    "paper": space(PAPER_STEP_BUDGET),
    "small": space(10_000),
    "small, paper's stem": space(10_000, paper_stem=True),
    "segment": space(100_000, AutoSegmentSpace),
}


@pytest.mark.parametrize(
    ("name", "params", "published_params", "published_macs"),
    [
        ("49s", 11_265_942, 11.27e6, 30.78e9),  # as its released settings give; the paper has 11.9 M
        ("49", 28_543_383, 28.5e6, 85.4e9),
        ("96", 42_974_871, 43.0e6, 265.4e9),
        ("143", 66_959_511, 67.0e6, 524.0e9),
        ("190", 163_637_351, 163.6e6, 1885e9),
    ],
)
def test_published_sizes(name, params, published_params, published_macs):
    found = netwright.describe(f"spinenet-{name}", classes=91)
    assert found["params"] == params == pytest.approx(published_params, rel=0.01)
    assert found["macs"] == pytest.approx(published_macs, rel=0.01)


def test_size_on_the_proxy_task():
    network = Builder(91).build(SPACES["paper"]._proxy(SPINENET_49))
    assert count_params(network) - count_params(network.head) == 1_169_696


def test_block_11_is_the_only_orphan_and_the_window_holds():
    channels = [block_width(b.stride, 1) * (4 if b.kind == "bottleneck" else 1) for b in SPINENET_49]
    assert adoptions(SPINENET_49, [(4, 256)] * 2, channels) == {11: 14}
    assert all(number - min(b.parents) <= WINDOW for number, b in enumerate(SPINENET_49, 2) if not b.output)


def test_an_orphan_of_another_shape_joins_the_nearest_output():
    blocks = [Block(64, "residual", (0, 1)), Block(8, "residual", (0, 1), True), Block(16, "residual", (0, 3), True)]
    assert adoptions(blocks, [(4, 256)] * 2, [256, 128, 256]) == {2: 4}


@pytest.mark.parametrize(
    ("blocks", "cause"),
    [
        ([(8, "residual", (0, 2), True)], "block 2 needs two different parents"),
        ([(8, "residual", (1, 1), True)], "block 2 needs two different parents"),
        ([(8, "residual", (0, 1))], "must be an output"),
        ([(8, "residual", (0, 1), True), (32, "residual", (0, 1), True)], "consecutive"),
        ([(3, "residual", (0, 1), True)], "stride must be"),
    ],
)
def test_a_bad_table_is_refused(blocks, cause):
    with pytest.raises(ValueError, match=cause):
        SpineBackbone(blocks=blocks)


def test_widening_commutes_with_upsampling():
    late, early = (_Resample(8, 4, 16, 4, widen_first=first).eval() for first in (False, True))
    early.load_state_dict(late.state_dict())
    x = torch.randn(2, 8, 3, 4)
    torch.testing.assert_close(early(x, (11, 13)), late(x, (11, 13)))


def test_stochastic_depth_grows_and_acts_only_in_training():
    preset = PRESETS["spinenet-49s"]
    backbone = (
        Builder(2).build(preset.replace(backbone=preset.backbone.replace(scale=0.125, drop=0.2, swish=True))).backbone
    )
    assert [block[0].branch[-1].p for block in backbone.permuted.blocks.values()] == pytest.approx(
        0.2 * np.arange(1, 16) / 15
    )
    assert not any(isinstance(each, nn.ReLU) for each in backbone.modules())
    awaken(backbone)
    x = torch.randn(4, 3, 64, 64)
    assert torch.equal(backbone(x)[0], backbone(x)[0])
    assert not torch.equal(backbone.train()(x)[0], backbone(x)[0])


def awaken(network):
    """Branches start silent, which hides their gradients."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.ones_(module.weight)


@pytest.mark.parametrize("name", SPACES)
@pytest.mark.parametrize("seed", range(5))
def test_sampled_architectures_train_at_any_size_and_export(name, seed):
    chosen, rng = SPACES[name], random.Random(seed)
    architecture = chosen.decide(chosen.seeds()[0], "wiring", at_random(rng)) if seed else chosen.seeds()[0]
    for _ in range(seed):
        architecture = chosen.mutate(architecture, "wiring", rng)
    assert Architecture.model_validate_json(architecture.model_dump_json()) == architecture
    network, x = Builder(3).build(architecture).train(), torch.randn(3, 3, rng.randint(33, 90), rng.randint(33, 90))
    awaken(network)
    maps = network.features(x)
    assert [each.shape[2:] for each in maps] == [
        tuple(-(-n // s) for n in x.shape[2:]) for s in architecture.neck.levels
    ]
    sum(each.square().sum() for each in network.head(maps)).backward()
    assert [name for name, each in network.named_parameters() if each.grad is None] == []
    assert all(
        each.grad.any() for each in (*network.backbone.parameters(), *network.neck.parameters()) if each.ndim > 1
    )
    if seed == 1:
        network.head = nn.Identity()
        found = open_session(export_module(network.eval(), x), 1).run(None, {"images": x.numpy()})
        np.testing.assert_allclose(found[0], network(x)[0].detach(), rtol=1e-3, atol=1e-3)


def test_the_decisions_are_the_papers():
    paper = SPACES["paper"]
    asked = {}

    def first(name, options):
        asked[name] = list(options)
        return 0 if name.endswith("shift") else options[0]

    blocks = paper.decide(paper.seeds()[0], "wiring", first).backbone.blocks
    assert [block.stride for block in blocks] == [4, 8, 8, 8, 16, 16, 16, 16, 16, 32, 8, 16, 32, 64, 128]
    assert (asked["block 2 shift"], asked["block 11 shift"]) == ([0, 1, 2], [-1, 0, 1, 2])
    assert (asked["block 11 first parent"], asked["block 12 first parent"]) == ([6, 7, 8, 9, 10], list(range(12)))
    assert "block 12 shift" not in asked
    proxy, full = paper.seeds()[0], paper.carry(paper.seeds()[0])
    assert (max(proxy.size), proxy.head.width, max(full.size), full.head.width, full.backbone.scale) == (
        512,
        64,
        640,
        256,
        1,
    )
    assert paper.protocol[0].trials == 14_000


@pytest.mark.parametrize("name", SPACES)
def test_shrinking_ends(name):
    chain = [SPACES[name].carry(SPACES[name].seeds()[0])]
    while smaller := SPACES[name].shrink(chain[-1], 0.5):
        assert smaller not in chain
        chain.append(smaller)
    assert max(chain[-1].size) == 64


def test_a_search_with_the_controller(fields, tmp_path, hurried):
    run = netwright.search(
        fields, space="spinenet", strategy="controller", budget=25, out=tmp_path / "run", pretrained=False, int8=False
    )
    assert {trial.stage for trial in run.trials} >= {"wiring", "scale"}
    model = netwright.load(run.recommended.path)
    assert model.card.architecture.neck.kind == "spine"
    assert netwright.evaluate(model, fields)["miou"] == pytest.approx(run.recommended.score, abs=0.02)
