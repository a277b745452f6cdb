"""The server, and the examples in other languages."""

import base64
import functools
import http.client
import http.server
import io
import json
import os
import shutil
import subprocess
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from commands import cli, refusal
from delivered import chromium
from fastapi.testclient import TestClient
from PIL import Image

import netwright
from netwright.core.boxes import overlaps
from netwright.runtime.server import create_app

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def port(run):
    command = [sys.executable, "-m", "netwright", "serve", run.path, "--port", "0", "--max-megabytes", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        yield int(server.stderr.readline().partition("http://127.0.0.1:")[2].partition(".")[0])
        server.terminate()
        assert not server.stderr.read()


@pytest.fixture
def photo(shelves):
    return shelves / "test/shelf_00003.jpg"


def ask(port, path, body=None, headers=()):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("GET" if body is None else "POST", path, body, dict(headers))
    return (response := connection.getresponse()).status, response.read()


def test_it_answers_as_predict_does(port, run, shelves):
    lines = list(map(json.loads, cli("predict", run.path, ".", "--json", cwd=shelves / "test").stdout.splitlines()))

    def served(name):
        return json.loads(ask(port, f"/predict?name={name}", (shelves / "test" / name).read_bytes())[1])

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(served, [each["image"] for each in lines])) == lines
    assert json.loads(ask(port, "/health")[1])["classes"] == list(netwright.load(run.path).classes)
    assert b'netwright_request_seconds_count{status="200"}' in ask(port, "/metrics")[1]
    assert "413" in json.loads(ask(port, "/openapi.json")[1])["paths"]["/predict"]["post"]["responses"]
    assert "Cannot listen" in refusal("serve", run.path, "--port", port)


def test_bad_requests_get_their_cause(port, photo):
    Image.new("1", (9000, 9000)).save(wide := io.BytesIO(), "PNG")
    for body, headers, status, words in (
        (b"", {}, 400, "known format"),
        (f"http://127.0.0.1:{port}/".encode(), {}, 400, "known format"),
        (str(photo).encode(), {}, 400, "known format"),
        (photo.read_bytes()[:150], {}, 400, "the image"),
        (b"", {"Content-Length": "9000000"}, 413, "1 MB"),
        (iter([bytes(1 << 20), b"x"]), {}, 413, "1 MB"),
        (wide.getvalue(), {}, 413, "pixels"),
        (b"--a", {"Content-Type": "multipart/form-data; boundary=a"}, 415, "--data-binary"),
        (photo.read_bytes(), {"Host": "elsewhere.example"}, 400, "host"),
    ):
        found, answer = ask(port, "/predict", body, headers)
        assert (found, words in answer.decode()) == (status, True), answer
    assert ask(port, "/predict?min_score=2", photo.read_bytes())[0] == 422


def test_a_segmenter_s_mask_is_in_the_answer(fields, tmp_path, hurried):
    run = netwright.train(fields, arch="mobilenetv3", size="64", budget=13, out=tmp_path / "run", pretrained=False)
    model, image = netwright.load(run.path), next(fields.rglob("images/**/*.*"))
    answer = TestClient(create_app(model)).post("/predict", content=image.read_bytes()).json()
    mask = Image.open(io.BytesIO(base64.b64decode(answer["mask"].partition(",")[2])))
    assert np.array_equal(mask, model.predict(image).mask)


def check_boxes(lines, expected):
    """Other programs resize a little differently."""
    boxes = np.array([line.split()[:4] for line in lines], np.float32)
    alike = overlaps(boxes, expected.boxes) > 0.6
    assert min(alike.any(0).mean(), alike.any(1).mean()) > 0.75


def test_the_page_and_the_browser_example(port, run, photo, tmp_path):
    expected, modules = netwright.load(run.path).predict(photo), ROOT / "examples/browser/node_modules"
    with chromium() as browser:
        (page := browser.new_page()).goto(f"http://127.0.0.1:{port}")
        page.locator("#model").get_by_text("detect").wait_for()
        page.set_input_files("input", photo)
        page.get_by_text(f"{expected.count} found").wait_for()
        assert json.loads(page.inner_text("pre"))["detections"] == expected.to_dict()["detections"]
        assert page.evaluate("picture.decode().then(() => picture.naturalWidth)") == Image.open(photo).width
        if not modules.exists() and not os.environ.get("CI"):
            pytest.skip("needs npm install in examples/browser")
        shutil.copy(modules.with_name("index.html"), tmp_path)
        (tmp_path / "node_modules").symlink_to(modules)
        netwright.export(run.path, "onnx", out=tmp_path / "model")
        handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as files:
            threading.Thread(target=files.serve_forever, daemon=True).start()
            page.goto(f"http://127.0.0.1:{files.server_port}")
            page.locator("input:enabled").set_input_files(photo)
            page.locator("li").first.wait_for()
            check_boxes(page.locator("li").all_inner_texts(), expected)
            files.shutdown()


def test_the_example_in_c_plus_plus(run, photo, tmp_path):
    source = ROOT / "examples/cpp/detect.cpp"
    if not Path("/usr/include/opencv4/opencv2/dnn.hpp").exists() and not os.environ.get("CI"):
        pytest.skip("needs OpenCV's headers")
    command = next(line for line in source.read_text().splitlines() if "g++" in line).strip("/ ").replace("-O2", "")
    shutil.copy(source, tmp_path)
    subprocess.run(["bash", "-c", command], cwd=tmp_path, check=True)
    netwright.export(run.path, "onnx-raw", out=tmp_path / "model")
    lines = subprocess.check_output([tmp_path / "detect", tmp_path / "model", photo], text=True).splitlines()
    check_boxes(lines, netwright.load(run.path).predict(photo))


def test_the_package_for_inference_has_what_predicting_imports(run, photo):
    whole, small = (
        tomllib.loads((ROOT / each / "pyproject.toml").read_text())["project"] for each in ("", "inference")
    )
    needs = [*whole["dependencies"], *(each for extra in whole["optional-dependencies"].values() for each in extra)]
    assert set(sum(small["optional-dependencies"].values(), small["dependencies"])) <= set(needs)
    assert whole["version"] == small["version"]
    absent = "filelock hotcoco huggingface_hub jinja2 onnx onnx_ir onnxscript safetensors timm torch yaml"
    script = f"import sys; sys.modules |= dict.fromkeys({absent.split()}); from netwright.cli.main import main; main()"
    assert b"detections" in subprocess.check_output(
        [sys.executable, "-c", script, "predict", run.path, photo, "--json"]
    )
