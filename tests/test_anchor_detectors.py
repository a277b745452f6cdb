"""RetinaNet, the proposal networks and the R-CNN heads, against torchvision and by training them."""

import math
import random
import time

import numpy as np
import pytest
import torch
import torchvision
from harness import letterbox
from test_training import DEVICES
from torchvision.models.detection._utils import BoxCoder, Matcher
from writers import targets_of, write_blocks

from netwright.core.architecture import Architecture
from netwright.core.decisions import at_random
from netwright.core.images import read_image
from netwright.core.parts import CodedBackbone, FpnNeck, Proposals, RegionHead, RetinaHead, octaves
from netwright.core.recipe import Recipe
from netwright.data.augment import Augmenter, Flips
from netwright.data.cache import ImageCache
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.deploy.export import export_onnx, trace_onnx
from netwright.nets.anchors import anchors_of, decode, encode
from netwright.nets.deformable import DeformableConv2d
from netwright.nets.network import Builder
from netwright.nets.pooling import pool_regions
from netwright.nets.proposals import GuidedRpn
from netwright.runtime.session import open_session
from netwright.spaces.sm_nas import SmNasSpace, Structure
from netwright.tasks.detect import targets as matching
from netwright.tasks.detect.graph import Suppression
from netwright.tasks.detect.guided_loss import location_targets
from netwright.tasks.detect.task import DetectionTask
from netwright.training.schedule import LRSchedule
from netwright.training.sharing import SharedWeights
from netwright.training.trainer import Trainer


def random_boxes(count, seed, extent=100, most=60):
    low, sides = torch.rand(2, count, 2, generator=torch.Generator().manual_seed(seed))
    return torch.cat([low * extent, low * extent + 2 + sides * most], 1)


def test_offsets_equal_torchvision_s():
    boxes, anchors = random_boxes(50, 0), random_boxes(50, 1)
    offsets = encode(boxes, anchors, (0.1, 0.2))
    torch.testing.assert_close(offsets, BoxCoder((10, 10, 5, 5)).encode_single(boxes, anchors), atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(decode(offsets, anchors, (0.1, 0.2)), boxes, atol=1e-3, rtol=0)


def test_anchors_lie_cell_by_cell():
    anchors = anchors_of([torch.zeros(1, 1, 2, 3), torch.zeros(1, 1, 1, 2)], (8, 16), (2.0,))
    assert anchors[[1, 4, 10, 22]].tolist() == [[-4, -4, 12, 12], [4, -4, 20, 12], [-4, 4, 12, 20], [8, -8, 40, 24]]
    assert (anchors[0, 2:] - anchors[0, :2]).tolist() == pytest.approx([16 * 2**0.5, 16 / 2**0.5])


@pytest.mark.parametrize("seed", range(4))
def test_matching_equals_torchvision_s(seed, monkeypatch):
    monkeypatch.setattr(matching, "_MOST_PAIRS", 1500)  # objects come three at a time
    objects, boxes = random_boxes(15, seed), random_boxes(1500, seed + 10).view(3, 500, 4)
    ours = matching.match(boxes, targets_of(objects, [0] * 7 + [2] * 8), 0.6, 0.3, rescue=bool(seed % 2))
    for image, first, last in ((0, 0, 7), (2, 7, 15)):
        theirs = Matcher(0.6, 0.3, bool(seed % 2))(torchvision.ops.box_iou(objects[first:last], boxes[image]))
        assert torch.equal(ours[image], torch.where(theirs >= 0, theirs + first, theirs))
    assert (ours[1] == matching.BACKGROUND).all()


def test_sampling_and_ignored_regions():
    matches = torch.tensor([[0] * 30 + [-1] * 50 + [-2] * 20, [0] * 2 + [-1] * 3 + [-2] * 95])
    chosen = matches.gather(1, matching.sample(matches, 16, 0.25, torch.Generator().manual_seed(0)))
    assert [[int((row == kind).sum()) for kind in (0, -1)] for row in chosen] == [[4, 12], [2, 3]]
    boxes = torch.tensor([[[0.0, 0, 10, 10], [50, 50, 60, 60]]])
    assert matching.match(boxes, targets_of([], [], ignored=[[0, 0, 20, 20, 0]]), 0.5, 0.5).tolist() == [[-2, -1]]


def test_deformable_convolution():
    torch.manual_seed(0)
    layer, x = DeformableConv2d(8, 5), torch.randn(2, 8, 6, 7, requires_grad=True)
    torch.testing.assert_close(layer(x, torch.zeros(2, 72, 6, 7)), torch.conv2d(x, layer.weight, padding=1))
    offsets = (2 * torch.randn(2, 72, 6, 7)).requires_grad_()
    results = layer(x, offsets), torchvision.ops.deform_conv2d(x, offsets, layer.weight, padding=1)
    ours, theirs = ((y, *torch.autograd.grad(y.square().sum(), (x, offsets, layer.weight))) for y in results)
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-4)


def test_pooling_equals_torchvision_s_with_and_without_gradients():
    torch.manual_seed(0)
    strides, maps = (4, 8, 16), [torch.randn(2, 3, 256 // s, 320 // s, requires_grad=True) for s in (4, 8, 16)]
    boxes = random_boxes(60, 0, 80, 330).minimum(torch.tensor([320.0, 256, 320, 256]))
    boxes[0], images = torch.tensor([0.0, 0, 3, 2]), torch.arange(60) % 2
    expected, used = [], set()
    for box, image in zip(boxes, images.tolist(), strict=True):
        side = math.sqrt((box[2:] - box[:2]).prod())
        used.add(level := (side >= 112) + (side >= 224))
        expected.append(torchvision.ops.roi_align(maps[level][[image]], [box[None]], 7, 1 / strides[level], 2, True))
    results = pool_regions(maps, strides, boxes, images), torch.cat(expected)
    assert used == {0, 1, 2}
    torch.testing.assert_close(*((y, *torch.autograd.grad(y.sum(), maps)) for y in results), atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(pool_regions([x.detach() for x in maps], strides, boxes, images), results[1])


def test_guided_anchoring_s_location_targets():
    rpn, maps = GuidedRpn(Proposals(kind="guided"), (4, 8, 16), 8), [torch.zeros(2, 8, n, n) for n in (16, 8, 4)]
    wanted, weights = location_targets(rpn, maps, targets_of([[10, 10, 50, 42]], [1]))
    (fine, middle, coarse), positive = weights[1].split([256, 64, 16]), wanted[1, :256].view(16, 16)
    assert positive.nonzero()[[0, -1]].tolist() == [[5, 6], [7, 8]]  # x from 26 to 34, and y from 22.8 to 29.2
    assert (wanted.sum(), (fine == 1).sum(), (fine == 0).sum(), (middle == 0).sum()) == (9, 9, 6 * 5 - 9, 4 * 3)
    assert (coarse == 0.1).all()
    assert (weights[0] == 0.1).all()


@pytest.fixture(scope="module")
def detection(tmp_path_factory):
    folder = write_blocks(tmp_path_factory.mktemp("blocks"), {"train": 100, "val": 24}, (64, 64))
    dataset, cache = read_dataset(folder), ImageCache(128, None, folder=None, threads=1)
    recipe = Recipe(batch_size=4, learning_rate=8e-3, least_crop=64)
    yield DetectionTask(dataset, Statistics.of(dataset.split("train")), cache, recipe), dataset
    cache.close()


def agreeing_outputs(task, network, images, export):
    """The exported graph's function, once it is seen to agree with torch on a batch."""
    graph = task.graph(network.cpu())
    session = open_session(export(graph, network.architecture.size, network.architecture.spec.outputs), 1)
    with torch.no_grad():
        mine = np.column_stack(graph(torch.from_numpy(images)))
    theirs = np.column_stack(session.run(None, {"images": images}))
    assert set(theirs[:, 6]) == set(range(len(images)))
    assert abs(len(mine) - len(theirs)) <= 0.02 * len(mine)  # a near tie may fall either way
    assert (np.abs(mine[:, None] - theirs).max(2).min(1) < 0.02).mean() > 0.97
    return lambda x: session.run(None, {"images": x})


def regions(kind, stages):
    proposals = Proposals(kind=kind, scales=octaves(2, 3 if kind == "guided" else 1), count=30)
    return RegionHead(proposals=proposals, stages=stages, width=64, samples=16)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "head",
    [
        RetinaHead(width=32, depth=2, scales=(2.0, 3.0), soft_iou=True),
        *(regions(kind, n) for kind in ("rpn", "guided") for n in (1, 2)),
    ],
    ids=lambda head: head.summary,
)
def test_each_head_learns_and_exports(detection, head, device):
    (task, dataset), backbone = detection, CodedBackbone(code="basicblock_16_1-21")
    architecture = Architecture(size=(64, 64), backbone=backbone, neck=FpnNeck(levels=(8, 16), width=16), head=head)
    trainer = Trainer(task, torch.device(device), 0, time.monotonic)
    trainer.flips = Flips(horizontal=True)
    learner, now = trainer.register(Builder(2).build(architecture), SharedWeights()), time.monotonic()
    trainer.train({learner: 1}, LRSchedule(now, now + 1e9, 120), math.inf, lambda: None)
    assert learner.steps == 120
    network = trainer.recalibrate_batch_norm(learner, 8)
    images = np.stack([letterbox(read_image(each.path), (64, 64))[0] for each in dataset.split("val")[:3]])
    export = trace_onnx if head in (regions("rpn", 1), regions("guided", 2)) else export_onnx  # which is much slower
    scores = task.validator(dataset.split("val")).scores(agreeing_outputs(task, network, images, export), architecture)
    assert scores.summary(0.5)["ap50"] > 0.8
    (merged,) = task.validator(dataset.split("val")).compare(network, [Suppression("em-merger")])
    assert merged.summary(0.5)["ap50"] > 0.8


SPACE = SmNasSpace(Statistics(aspect=1.3, image_side=96, small=0.2, large=0.4, longest=0.5, crowd=6), 2000)


@pytest.mark.parametrize("choice", range(9))
def test_every_head_trains_and_exports_under_a_drawn_backbone_and_neck(detection, choice):
    (task, dataset), rng = detection, random.Random(choice)
    architecture = SPACE.decide(SPACE.seeds()[0], "structure", at_random(rng))
    structure = Structure.of(architecture)._replace(**SPACE.choices()[3][choice])
    structure = structure._replace(levels=()) if choice % 4 == 0 else structure
    architecture = SPACE.mutate(SPACE.build(structure), "modules", rng)
    if choice % 3 == 1:
        architecture = SmNasSpace(SPACE._statistics, 2000, scratch=True).carry(architecture)
    network = Builder(2).build(architecture).train()
    batch = task.batch(dataset.split("train")[:2], architecture, Augmenter(np.random.default_rng(0)))
    for targets in (batch[1], targets_of([], [], classes=2)):
        network.zero_grad()
        with torch.autocast("cpu", enabled=choice in (0, 2, 6)):
            loss = sum(task.losses(network, batch[0], targets).values())
        loss.backward()
        assert all(each.grad is not None and each.grad.isfinite().all() for each in network.parameters())
    if architecture.head.kind == "retina":
        torch.nn.init.constant_(network.head.logits.bias, -3.8)
    for name, parameter in network.named_parameters():
        if name.endswith("location.bias"):  # or guided anchoring masks most cells, whose scores of zero then tie
            torch.nn.init.zeros_(parameter)
    images = np.random.default_rng(0).integers(0, 256, (2, *architecture.size[::-1], 3), np.uint8)
    agreeing_outputs(task, network, images, trace_onnx)
