import random

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from writers import targets_of

from netwright.core.decisions import at_random
from netwright.core.parts import TimmBackbone
from netwright.data.statistics import Statistics
from netwright.deploy.export import export_onnx, trace_onnx
from netwright.nets.backbones import Donor
from netwright.nets.boxes import iou
from netwright.nets.dense_head import cell_table, decode_boxes
from netwright.nets.families import FAMILIES
from netwright.nets.network import Builder, count_macs
from netwright.runtime.session import open_session
from netwright.spaces.auto import AutoSpace
from netwright.spaces.presets import PRESETS
from netwright.tasks.detect.dense_loss import dense_loss
from netwright.tasks.detect.graph import Suppression, detector_graph

SPACE = AutoSpace(Statistics(aspect=1.6, image_side=96, small=0.1, large=0.3, longest=0.4), 10**5)
BUILDER = Builder(3)


def drawn(space, relative, rng):
    return space.decide(space.decide(relative, "structure", at_random(rng)), "modules", at_random(rng))


@pytest.mark.parametrize("family", SPACE.sources)
def test_a_whole_backbone_computes_what_timm_does(family, tmp_path):
    reference = timm.create_model(FAMILIES[family].timm_name).eval()
    for module in reference.modules():  # ResNets start with silent blocks, which would hide a missing one
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.5, 1)
    save_file(reference.state_dict(), tmp_path / "weights")
    donor = Donor(family, tmp_path / "weights")
    backbone = donor.cut(TimmBackbone(family=family, depths=FAMILIES[family].depths))
    x = torch.randn(1, 3, 64, 96)
    ours, theirs = backbone(x), reference.forward_intermediates(x, intermediates_only=True)[1:]
    assert [(64 // each.shape[2], each.shape[1]) for each in ours] == list(
        zip(backbone.strides, backbone.channels, strict=True)
    )
    for mine, expected in zip(ours[:3], theirs, strict=False):
        torch.testing.assert_close(mine, expected)
    assert sum(unit.removable for unit in donor.units) == sum(FAMILIES[family].depths)


@pytest.mark.parametrize("seed", range(20))
def test_every_parameter_of_a_sampled_network_gets_a_gradient(seed):
    architecture = drawn(SPACE, SPACE.seeds()[(0, 1, 3)[seed % 3]], random.Random(seed))
    network = BUILDER.build(architecture).train()
    boxes = torch.tensor([[4.0, 6, 30, 40], [60, 10, 61, 11], [0, 0, 80, 48]])[: seed % 4]  # sometimes none
    targets = targets_of(boxes, [0, 0, 1][: len(boxes)], classes=3, size=(80, 48))
    loss = sum(dense_loss(network(torch.randn(2, 3, 48, 80)), targets, architecture.neck.levels).values())
    loss.backward()
    assert loss > 0
    assert all(parameter.grad is not None and parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("seed", range(5))
def test_the_export_agrees_with_torch_on_a_batch(seed):
    torch.manual_seed(seed)
    architecture = drawn(SPACE, SPACE.seeds()[seed], random.Random(seed)).replace(size=(104, 72))
    network = BUILDER.build(architecture.replace(head=architecture.head.replace(soft_iou=bool(seed % 2))))
    images = torch.randint(0, 256, (3, 72, 104, 3), dtype=torch.uint8)
    graph = detector_graph(network, 3, 50, Suppression("em-merger" if seed in (1, 2) else "nms"))
    with torch.no_grad():
        for level in network.head.levels.values():
            level.each_class["weight"].normal_(std=0.03)
            level.sides["weight"].normal_(std=0.1)
            level.each_class["bias"] += 0.7
        for _ in range(30):  # real BatchNorm statistics, so that scores differ between cells
            graph.train()(images)
        expected = graph.eval()(images)
    export = trace_onnx if seed else export_onnx  # which is much slower
    outputs = open_session(export(graph, architecture.size, architecture.spec.outputs), 1).run(
        None, {"images": images.numpy()}
    )
    assert set(outputs[3]) == {0, 1, 2}
    mine, theirs = (np.column_stack(each) for each in (expected, outputs))
    assert mine.shape == theirs.shape
    assert np.abs(mine[:, None] - theirs).max(2).min(1).max() < 0.02  # near ties may come in either order


def test_multiply_adds_equal_a_count_by_hand():
    network, counts = BUILDER.build(PRESETS["mobilenetv3"]), []
    counted = count_macs(network)
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.register_forward_hook(lambda conv, _, out: counts.append(out.numel() * conv.weight[0].numel()))
    network(torch.zeros(1, 3, 320, 320))
    outputs = (40 * 40 + 20 * 20 + 10 * 10) * 64 * (3 + 4 * 16)  # the head's last layers, which are not modules
    assert counted == sum(counts) + outputs


def test_iou_equals_torchvision():
    corners = torch.rand(2, 30, 2, generator=torch.Generator().manual_seed(0)) * 50
    boxes = torch.cat([corners[0], corners[0] + corners[1] + 1], 1)
    torch.testing.assert_close(iou(boxes[:, None], boxes), torchvision.ops.box_iou(boxes, boxes))
    torch.testing.assert_close(
        iou(boxes[:, None], boxes, generalised=True), torchvision.ops.generalized_box_iou(boxes, boxes)
    )


def test_boxes_decode_to_the_expected_distance():
    cells = cell_table((40, 16), (8, 16), torch.device("cpu"))
    assert cells[[0, 6, 12]].tolist() == [[4, 4, 8], [12, 12, 8], [40, 8, 16]]
    logits = 5 * torch.randn(13, 4, 6, generator=torch.Generator().manual_seed(0))
    distances = logits.softmax(2) @ torch.arange(6.0) * cells[:, 2:]
    expected = torch.cat([cells[:, :2] - distances[:, :2], cells[:, :2] + distances[:, 2:]], 1)
    torch.testing.assert_close(decode_boxes(logits.flatten(1).T, cells).T, expected, atol=1e-4, rtol=0)


def test_a_crowd_is_neither_target_nor_background():
    outputs = torch.zeros(2, 1 + 4 * 16, 4, 8, requires_grad=True)
    sum(dense_loss([outputs], targets_of([], [], ignored=[[0, 0, 32, 32, 1]], size=(64, 32)), (8,)).values()).backward()
    pushed = outputs.grad[:, 0] > 0
    assert pushed[0].all()
    assert pushed[1, :, 4:].all()
    assert not pushed[1, :, :4].any()
