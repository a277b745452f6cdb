"""SM-NAS's strings, the backbones that they spell, and the presets, against published and derived sizes."""

import itertools
import math
import random

import pytest
import timm
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import netwright
from netwright.core.codes import Code
from netwright.core.decisions import at_random
from netwright.core.parts import CodedBackbone, Proposals, TimmBackbone
from netwright.nets.coded import CodedNet
from netwright.nets.families import FAMILIES
from netwright.nets.network import Builder, count_params
from netwright.nets.proposals import GuidedRpn
from netwright.nets.regions import Stage
from netwright.nets.remap import remap
from netwright.nets.standardising import StandardisedConv2d, fold_standardisation
from netwright.spaces.presets import PRESETS
from netwright.spaces.strings import is_valid, mutate_string

RESNET_18, RESNET_34 = "basicblock_64_11-21-21-21", "basicblock_64_111-2111-211111-211"
RESNET_50 = "bottleneck_64_111-2111-211111-211"


def weightless(code, **options):
    with torch.device("meta"):
        return CodedNet(CodedBackbone(code=code, **options)).eval()


def found(number):
    return PRESETS[f"sm-nas-e{number}"].backbone.code


@pytest.mark.parametrize(
    ("code", "params", "size", "macs"),
    [
        (RESNET_18, 11_186_464, (224, 224), 1_764_188_160),
        (RESNET_34, 21_294_624, (224, 224), 3_613_876_224),
        (RESNET_50, 23_517_984, (224, 224), 4_037_763_072),
        (found(0), 7_638_560, (512, 512), 7_119_831_040),
        (found(2), 9_479_260, (800, 608), pytest.approx(23.66e9, abs=5e6)),
        (found(3), 28_170_940, (800, 608), pytest.approx(58.48e9, abs=5e6)),
        (found(5), 43_950_396, (1344, 800), pytest.approx(160.65e9, abs=5e6)),
    ],
)
def test_backbone_sizes(code, params, size, macs):
    backbone = weightless(code)
    with FlopCounterMode(display=False) as counter:
        maps = backbone(torch.zeros(1, 3, *size, device="meta"))
    assert (count_params(backbone), counter.get_total_flops() // 2) == (params, macs)
    assert [(x.shape[1], size[0] // x.shape[2]) for x in maps] == list(
        zip(backbone.channels, (4, 8, 16, 32), strict=True)
    )


def test_sizes_of_parts():
    counts = [count_params(weightless(code, stem="7x7")) for code in (RESNET_18, RESNET_34, RESNET_50)]
    assert counts == [11_176_512, 21_284_672, 23_508_032]
    assert weightless(found(3)).channels == (448, 448, 896, 1792)
    assert count_params(Stage(128, 1024, 80, 1, 0.5, (0.1, 0.2))) == 7_560_277
    assert count_params(GuidedRpn(Proposals(kind="guided"), (4, 8), 256)) == 1_182_104


@pytest.mark.parametrize(("number", "millions"), [(0, 16.23), (2, 33.02), (3, 52.05), (5, 90.47)])
def test_presets_have_the_published_sizes(number, millions):
    params = netwright.describe(f"sm-nas-e{number}", classes=80, size="32x32")["params"]
    assert params / 1e6 == pytest.approx(millions, abs=0.01)


def test_the_unknown_preset_says_so():
    with pytest.raises(netwright.InputError, match="E1 is not known"):
        netwright.describe("sm-nas-e1")


def test_the_number_of_valid_strings():
    def formula(blocks):
        return math.comb(blocks, 3) * math.comb(blocks - 1, 3)

    assert sum(map(formula, range(5, 36))) == 207_417_404
    for blocks in (4, 5, 6):
        layouts = ("".join(each) for each in itertools.product("12-", repeat=blocks + 3) if each.count("-") == 3)
        assert sum(is_valid(Code("basicblock", 64, layout)) for layout in layouts) == formula(blocks) * (blocks > 4)
    assert [is_valid(Code("basicblock", 64, "1" * n + "-2-2-2")) for n in (32, 33)] == [True, False]


@pytest.mark.parametrize("start", [RESNET_18, "basicblock_48_1-2-2-21", "Xbottleneck_72_11-21-21", found(5)])
def test_mutations_are_valid_and_small(start):
    rng, code, bases = random.Random(0), Code.parse(start), set()
    for _ in range(300):
        child = mutate_string(code, at_random(rng))
        assert is_valid(child)
        assert (child != code, child.block, len(child.stages)) == (True, code.block, len(code.stages))
        assert abs(len(child.layout) - len(code.layout)) <= 3
        assert abs(child.base - code.base) <= 8
        code = child
        bases.add(code.base)
    assert bases == {48, 56, 64, 72}


def test_the_order_of_strings_is_that_of_deleting_ones():
    stages = ["".join(each) for count in range(1, 5) for each in itertools.product("12", repeat=count)]
    for large in stages:
        choices = itertools.product(*(("1", "") if symbol == "1" else "2" for symbol in large))
        expected = {"".join(choice) for choice in choices} - {""}
        whole = Code("basicblock", 64, f"1-{large}")
        assert {small for small in stages if Code("basicblock", 56, f"1-{small}").within(whole)} == expected
    assert not Code("basicblock", 72, "1").within(Code("basicblock", 64, "11"))
    assert not Code("bottleneck", 64, "1").within(Code("basicblock", 64, "11"))


@pytest.mark.parametrize("family", ["resnet18", "resnet34", "resnet50", "resnext50"])
def test_a_resnet_s_string_and_weights_compute_what_timm_does(family):
    reference = timm.create_model(FAMILIES[family].timm_name, zero_init_last=False).eval()
    backbone = CodedNet(CodedBackbone(code=str(FAMILIES[family].code), stem="7x7", source=family)).eval()
    backbone.inherit(reference.state_dict())
    x = torch.randn(1, 3, 40, 64)
    torch.testing.assert_close(backbone(x), reference.forward_intermediates(x, intermediates_only=True)[1:])


@pytest.mark.parametrize("family", ["resnet101", "resnext101"])
def test_the_deepest_strings_have_timm_s_parameters(family):
    with torch.device("meta"):
        reference = timm.create_model(FAMILIES[family].timm_name, num_classes=0)
    assert count_params(weightless(str(FAMILIES[family].code), stem="7x7")) == count_params(reference)


def test_a_deeper_and_wider_string_starts_as_its_parent():
    parent, child = (CodedNet(CodedBackbone(code=f"basicblock_{code}")).eval() for code in ("16_11-21", "24_111-2111"))
    for module in parent.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.uniform_(module.weight, 0.5, 1)
    remap(child, parent.state_dict())
    x = torch.randn(1, 3, 32, 32)
    torch.testing.assert_close(child(x)[1][:, :32], parent(x)[1])


def test_weight_standardisation():
    layer, x = StandardisedConv2d(4, 6, 3, groups=2, bias=False), torch.randn(2, 4, 8, 8)
    rows = layer.weight.flatten(1)
    expected = ((rows - rows.mean(1, keepdim=True)) / (rows.std(1, keepdim=True) + 1e-5)).view_as(layer.weight)
    torch.testing.assert_close(layer(x), torch.conv2d(x, expected, groups=2), atol=5e-3, rtol=0)
    layer(x).square().sum().backward()
    assert layer.weight.grad.sum((1, 2, 3)).abs().max() < 1e-4 * layer.weight.grad.abs().max()  # a shift does nothing
    nn.init.ones_(layer.weight)
    assert torch.autograd.grad(layer(x).sum(), layer.weight)[0].isfinite().all()


@pytest.mark.parametrize(
    "backbone",
    [
        CodedBackbone(code="Xbottleneck_56_1-2", norm="group"),
        TimmBackbone(family="mobilenetv2", depths=(1, 1), norm="group"),
    ],
)
def test_group_norm_ignores_the_batch_and_survives_folding(backbone):
    neck = PRESETS["resnet18"].neck.replace(levels=(8,))
    network = Builder(1).build(PRESETS["resnet18"].replace(backbone=backbone, neck=neck)).backbone.train()
    x = torch.randn(3, 3, 32, 32)
    alone = network(x[:1])[-1]
    torch.testing.assert_close(network(x)[-1][:1], alone, atol=1e-4, rtol=0)
    fold_standardisation(network)
    assert not any(isinstance(module, StandardisedConv2d | nn.BatchNorm2d) for module in network.modules())
    torch.testing.assert_close(network(x[:1])[-1], alone, atol=1e-4, rtol=0)
