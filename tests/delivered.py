"""Checks that a run of any task must pass: its report in a browser, and its exports."""

import importlib.util
import os
import shutil

import numpy as np
import pytest
import torch

import netwright
from netwright.api.measuring import sample_inputs


def check_report(run, odd_class=None):
    """Returns the text of the first panel."""
    from playwright.sync_api import sync_playwright

    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    address, faults, requests = (run.path / "report.html").resolve().as_uri(), [], []
    with sync_playwright() as playwright:
        # The browser can resolve no name, so it contacts nobody on its own account either.
        browser = playwright.chromium.launch(executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        page = browser.new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        panel = page.locator("#panel > section:visible")
        first = panel.inner_text()
        assert first.startswith(run.recommended.name)
        assert all(heading in first for heading in ("by class", "Worst cases", "Architecture", "netwright predict"))
        assert odd_class is None or odd_class in first
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0) && document.images.length")
        assert page.locator("script").count() == 1
        assert page.locator("circle").count() == sum(bool(trial.latest("latency_ms")) for trial in run.trials)
        for point, entry in zip(page.locator("circle.model").all(), run.models, strict=True):
            point.dispatch_event("click")  # points may overlap
            assert panel.inner_text().startswith(entry.name)
        for point in page.locator("circle.trial").all()[:1]:
            point.dispatch_event("click")
            assert panel.inner_text().startswith("Trial ")
        page.locator("circle.model").last.click()
        assert panel.inner_text().startswith(run.models[-1].name)
        backgrounds = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        browser.close()
    assert (faults, [url for url in requests if not url.startswith("data:")], len(backgrounds)) == ([], [address], 2)
    return first


def check_exports(folder, out):
    model = netwright.load(folder)
    for format in ("onnx", "onnx-fp16", "openvino", "torch"):
        if format == "openvino" and (model.card.suppression == "em-merger" or not importlib.util.find_spec(format)):
            continue
        done = netwright.export(folder, format, out=out)
        assert done["agreement"] > 0.7
    pixels = torch.tensor(sample_inputs(model, (), 1)[0][0])
    outputs = torch.export.load(done["files"][0]).module()(pixels)
    assert len(outputs) == (4 if model.card.task == "detect" else 1)
    assert all(np.isfinite(each.numpy()).all() for each in outputs)
    with pytest.raises(netwright.InputError, match="already exists"):
        netwright.export(folder, "onnx", out=out)
