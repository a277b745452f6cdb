"""Checks that a run of any task must pass: its report in a browser, and its exports."""

import importlib.util
import os
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
import torch

import netwright
from netwright.api.measuring import sample_inputs


@contextmanager
def browsing(file):
    """The page, which must have no fault, ask for nothing, follow the colour scheme and fit a phone."""
    from playwright.sync_api import sync_playwright

    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    address, faults, requests = file.resolve().as_uri(), [], set()
    with sync_playwright() as playwright:
        # The browser can resolve no name, so it contacts nobody on its own account either.
        browser = playwright.chromium.launch(executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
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
        browser.close()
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


def check_exports(folder, out):
    model = netwright.load(folder)
    for format in ("onnx", "onnx-fp16", "openvino", "torch"):
        if format == "openvino" and (model.card.suppression == "em-merger" or not importlib.util.find_spec(format)):
            continue
        done = netwright.export(folder, format, out=out)
        assert done["agreement"] > 0.7
    pixels = torch.tensor(sample_inputs(model, (), 1)[0][0])
    outputs = torch.export.load(done["files"][0]).module()(pixels)
    assert len(outputs) == len(model.spec.outputs)
    assert all(np.isfinite(each.numpy()).all() for each in outputs)
    with pytest.raises(netwright.InputError, match="already exists"):
        netwright.export(folder, "onnx", out=out)
