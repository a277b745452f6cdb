"""Checks that a run of any task must pass: its report in a browser, and its exports."""

import importlib.util
import os
import shutil
from contextlib import closing, contextmanager

import cv2
import numpy as np
import onnx
import pytest

import netwright
from netwright.api.measuring import sample_inputs
from netwright.runtime.session import open_graph


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        # The browser can resolve no name, so it contacts nobody on its own account either.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        with closing(playwright.chromium.launch(executable_path=program, args=[rules])) as browser:
            yield browser


@contextmanager
def browsing(file):
    """The page, which must have no fault, ask for nothing, follow the colour scheme and fit a phone."""
    address, faults, requests = file.resolve().as_uri(), [], set()
    with chromium() as browser:
        page = browser.new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: requests.add(request.url.partition("#")[0]))
        page.goto(address)
        assert page.locator("script").count() == 1
        page.locator(".enlarge:visible").first.press("Space")
        small, large = (page.locator(f"{each} svg:visible").first.bounding_box() for each in (".enlarge", "dialog"))
        assert large["width"] > small["width"]
        page.keyboard.press("Escape")
        yield page
        backgrounds = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert (faults, [url for url in requests if not url.startswith("data:")], len(backgrounds)) == ([], [address], 2)


def check_report(run, odd_class=None):
    """Returns the text of the first panel."""
    with browsing(run.path / "report.html") as page:
        panel = page.locator("#panel > section:visible")
        first = panel.inner_text()
        assert first.startswith(run.recommended.name)
        assert page.locator(".answer").inner_text().startswith(f"Use {run.recommended.name}.")
        assert all(heading in first for heading in ("by class", "Worst cases", "Architecture", "netwright predict"))
        assert odd_class is None or odd_class in first
        assert page.locator("circle").count() == sum(bool(trial.latest("latency_ms")) for trial in run.trials)
        for point, entry in zip(page.locator("circle.model").all(), run.models, strict=True):
            point.press("Space")
            assert panel.inner_text().startswith(entry.name)
    return first


def check_exports(folder, out, formats=("onnx", "onnx-fp16", "openvino", "onnx-raw", "litert", "ncnn", "torch")):
    """Each is a model folder that predicts as the original does."""
    model = netwright.load(folder)
    pixels = sample_inputs(model, (), 1)[0][0]
    for format in formats:
        if format == "openvino" and (model.card.suppression == "em-merger" or not importlib.util.find_spec(format)):
            continue
        done = netwright.export(folder, format, out=out / format)
        exported = netwright.load(done["path"])
        assert done["agreement"] > 0.7
        assert (exported.classes, exported.card.export.format) == (model.classes, format)
        assert type(exported.predict(pixels[0])) is type(model.predict(pixels[0]))
        assert len(exported.graph(pixels)) == len(model.spec.outputs)
    check_tensorrt_rules(out / "onnx-raw/model.onnx")
    in_opencv = cv2.dnn.readNetFromONNX(out / "onnx-raw/model.onnx")
    in_opencv.setInput(planes := np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32))
    names = netwright.load(out / "onnx-raw").card.export.raw_outputs
    for found, wanted in zip(in_opencv.forward(names), open_graph(out / "onnx-raw/model.onnx", 1)(planes), strict=True):
        np.testing.assert_allclose(found.reshape(wanted.shape), wanted, atol=0.02)
    with pytest.raises(netwright.InputError, match="already exists"):
        netwright.export(folder, "onnx", out=out / "torch")


# From the operator table of onnx-tensorrt, and the chapter on explicit quantisation in TensorRT's manual.
IN_TENSORRT = """Abs Add AveragePool BatchNormalization Clip Concat Conv DequantizeLinear Div Erf Exp Expand Flatten
Gather Gemm GlobalAveragePool HardSigmoid HardSwish LayerNormalization Log MatMul MaxPool Mul Pow QuantizeLinear
ReduceL2 ReduceMean ReduceSum Relu Reshape Resize Sigmoid Sign Slice Softmax Sqrt Squeeze Sub Tanh
Transpose Unsqueeze"""


def check_tensorrt_rules(file):
    onnx.checker.check_model(file, full_check=True)
    model = onnx.shape_inference.infer_shapes(onnx.load(file), strict_mode=True)
    graph, kinds = model.graph, onnx.TensorProto
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    assert {node.op_type for node in graph.node} <= set(IN_TENSORRT.split())
    assert max(each.version for each in model.opset_import if not each.domain) <= 17
    for tensor in (each.type.tensor_type for each in (*graph.input, *graph.value_info, *graph.output)):
        assert tensor.elem_type in (kinds.FLOAT, kinds.INT8, kinds.INT64)
        assert all(axis.dim_value for axis in tensor.shape.dim)
    for node in (each for each in graph.node if each.op_type.endswith("uantizeLinear")):
        scale, zero = (constants[name] for name in node.input[1:])
        assert (zero.dtype, zero.any(), (scale > 0).all()) == (np.int8, False, True)
        assert scale.size == 1 or node.input[0] in constants  # activations have one scale
