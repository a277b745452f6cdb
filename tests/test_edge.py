"""Raw graphs in other runtimes, against ONNX Runtime; and int8 that stays close."""

import numpy as np
import onnx
import pytest
import torch
from commands import refusal
from onnx import numpy_helper

import netwright
from netwright.core.errors import UnconvertibleError
from netwright.deploy import exporters
from netwright.deploy.conversion import open_in
from netwright.deploy.export import portable, trace_onnx
from netwright.deploy.int8 import attempts
from netwright.deploy.litert import to_litert
from netwright.deploy.ncnn import to_ncnn
from netwright.deploy.precision import to_int8
from netwright.deploy.raw import cut
from netwright.deploy.simulation import Simulation
from netwright.nets.network import Builder, normalise
from netwright.runtime.edge import in_litert, in_ncnn
from netwright.runtime.session import open_graph
from netwright.spaces.presets import PRESETS, for_task

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 1, 64, 96, 3), np.uint8)
PLANES = np.ascontiguousarray(IMAGES.transpose(0, 1, 4, 2, 3), np.float32)


def traced(preset, task, change=lambda network: None, **fields):
    """Its norms have statistics and its last layers have weights, so that its outputs depend on its input."""
    architecture = for_task(PRESETS[preset], task).replace(size=(96, 64), **fields)
    network = Builder(3).build(architecture).requires_grad_(False)
    for norm in (each for each in network.modules() if isinstance(each, torch.nn.BatchNorm2d)):
        norm.momentum = 1
    network.train()(normalise(torch.from_numpy(IMAGES[:, 0])))
    for name, weight in network.head.named_parameters():
        weight.normal_(0, 0.05, generator=torch.Generator().manual_seed(0)) if weight.ndim > 1 else name
    change(network.eval())
    graph = architecture.spec.load("training").build_graph(portable(network), 3)
    return trace_onnx(graph, architecture.size, architecture.spec.outputs)


@pytest.mark.parametrize(
    ("preset", "task", "fields"),
    [
        ("mobilenetv3", "detect", {"head": PRESETS["mobilenetv3"].head.replace(soft_iou=True)}),
        ("retinanet", "detect", {"backbone": PRESETS["mobilenetv2"].backbone}),
        ("resnet18", "segment", {}),
        ("simplenet", "classify", {}),
        ("mobilenetv4", "embed", {}),
    ],
)
def test_each_runtime_computes_what_onnx_runtime_does(preset, task, fields):
    raw = cut(traced(preset, task, **fields)).graph
    wanted = open_graph(raw, 1)(PLANES[0])
    assert not np.allclose(wanted[0], open_graph(raw, 1)(PLANES[1])[0], atol=1e-3)
    for found in (in_ncnn(to_ncnn(raw), 1)(PLANES[0]), in_litert(to_litert(raw), 1)(IMAGES[0].astype(np.float32))):
        for ours, theirs in zip(found, wanted, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=0.01 * np.abs(theirs).max())


def test_a_two_stage_detector_is_refused_with_the_reason():
    with pytest.raises(UnconvertibleError, match="two-stage"):
        architecture = PRESETS["faster-rcnn"].replace(size=(64, 64), backbone=PRESETS["mobilenetv4"].backbone)
        graph = architecture.spec.load("training").build_graph(Builder(2).build(architecture), 2)
        open_in(trace_onnx(graph, architecture.size, architecture.spec.outputs), 1, "litert")


def test_litert_and_the_simulation_round_as_onnx_runtime_does():
    raw = cut(traced("mobilenetv3", "segment")).graph
    rounded = to_int8(raw, PLANES, "litert")
    (exact,), (wanted,) = (open_graph(each, 1)(PLANES[0]) for each in (raw, rounded))
    simulation = Simulation(rounded, Simulation(raw))
    np.testing.assert_allclose(simulation(torch.from_numpy(PLANES[0]), ())["logits"], exact, atol=0.01)
    (file,) = to_litert(rounded)
    assert len(file) < 0.5 * len(raw)
    for found in (
        simulation(torch.from_numpy(PLANES[0]))["logits"].numpy(),
        in_litert([file], 1)(IMAGES[0] * np.float32(1))[0],
    ):
        assert np.abs(found - exact).mean() < 1.5 * np.abs(wanted - exact).mean()


def test_the_layer_that_int8_harms_is_found_and_left_in_float():
    def with_an_outlier(network):
        """One channel is vast, and the next layer ignores it."""
        block = network.backbone.stages[2][0]
        block.bn1.bias[0], block.conv2.weight[:, 0] = 3000, 0

    graph = traced("resnet18", "segment", with_an_outlier)
    wanted = open_graph(graph, 1)(IMAGES[0])[1]
    versions = attempts(graph, IMAGES, "cpu", raw=False)
    first, second = (np.abs(open_graph(next(versions).graph, 1)(IMAGES[0])[1] - wanted).mean() for _ in range(2))
    assert second < 0.6 * first


def test_training_with_rounding_brings_a_graph_closer():
    raw = cut(
        traced("mobilenetv4", "segment", backbone=PRESETS["mobilenetv4"].backbone.replace(depths=(0, 0, 0, 0)))
    ).graph
    original, images = Simulation(raw), list(map(torch.from_numpy, PLANES))
    model = onnx.load_from_string(to_int8(raw, PLANES))
    for bias in (
        each for each in model.graph.initializer if each.data_type == onnx.TensorProto.INT32 and "zero" not in each.name
    ):
        bias.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(bias) + 200, bias.name))
    rounded = Simulation(model.SerializeToString(), original)

    def distance():
        return sum(
            float((rounded(x)["logits"].softmax(1) - original(x)["logits"].softmax(1)).abs().sum().detach())
            for x in images
        )

    before = distance()
    assert all(each.dtype.kind == "i" for each in rounded.train(PLANES, 60).values())
    assert distance() < 0.8 * before


def test_int8_falls_back_to_float(monkeypatch):
    graph = traced("simplenet", "classify")
    monkeypatch.setattr("netwright.deploy.int8._STEPS", 2)
    converted = exporters.EXPORTERS["onnx-int8"].convert(exporters.Original(graph, None, list(IMAGES), lambda _: 0))
    assert (converted.contents, converted.precision, "float32" in converted.note) == ([graph], None, True)


@pytest.mark.parametrize("runtime", ["ncnn", "litert"])
def test_a_search_is_timed_in_an_edge_runtime(fields, tmp_path, runtime):
    options = {"arch": "mobilenetv3", "size": "64", "pretrained": False, "recipe": {"batch_size": 2}}
    run = netwright.train(fields, budget=11, out=tmp_path / "run", runtime=runtime, **options)
    assert netwright.load(run.path).card.latency.runtime.lower().startswith(runtime)
    score = netwright.evaluate(netwright.load(run.path, runtime=runtime), fields)["miou"]
    assert score == pytest.approx(run.recommended.score, abs=0.02)
    assert "should be a folder" in refusal("export", run.path, "--format", runtime, "--out", tmp_path / "a.tflite")


def test_the_simulation_follows_maps_of_odd_sizes():
    architecture = PRESETS["mobilenetv3"].replace(size=(80, 48), task="instances")
    graph = architecture.spec.load("training").build_graph(Builder(2).build(architecture), 2)
    raw, planes = cut(trace_onnx(graph, architecture.size, architecture.spec.outputs)), PLANES[0, ..., :48, :80].copy()
    found = Simulation(raw.graph)(torch.from_numpy(planes))
    for name, wanted in zip(raw.outputs, open_graph(raw.graph, 1)(planes), strict=True):
        np.testing.assert_allclose(found[name].detach(), wanted, atol=1e-3)
