import gc
import importlib.util
import ipaddress
import os
import socket
import tempfile
import time

import pytest

# These hold for the commands that tests start, too.
os.environ["HF_HUB_OFFLINE"], os.environ["HF_HUB_CACHE"] = "1", f"{tempfile.gettempdir()}/netwright-tests-no-weights"
os.environ["XDG_STATE_HOME"] = f"{tempfile.gettempdir()}/netwright-tests-state"
SLOW = "test_workers", "test_resume", "test_anchor_detectors", "test_whole", "test_segment", "test_sm_nas"
CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
if len(CORES) > 1 and (worker := os.environ.get("PYTEST_XDIST_WORKER")):
    # Threads that compete for a core slow each other down many times over, so each worker keeps to its own.
    os.sched_setaffinity(0, own := CORES[int(worker[2:]) % 2 :: 2][:4])
    os.environ["OMP_NUM_THREADS"] = str(len(own))

gc.set_threshold(200_000)  # torch's imports and exporters make millions of objects

import fake_time
from darts import write_darts
from writers import write_blocks

import netwright
from netwright.api import searching
from netwright.data.synthetic import write_shelves
from netwright.deploy.export import export_onnx
from netwright.engine import evaluator
from netwright.engine.schedulers.base import Scheduler


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a search go to one worker. Slow files come first, so that the workers end together."""
    import torch

    gc.freeze()
    items.sort(key=lambda item: "searched" not in item.fixturenames and item.path.stem not in SLOW)
    for item in items:
        item.add_marker(pytest.mark.xdist_group("searched" if "searched" in item.fixturenames else item.path.stem))
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))
        if item.get_closest_marker("openvino") and not importlib.util.find_spec("openvino"):
            item.add_marker(pytest.mark.skip(reason="needs OpenVINO"))


def pytest_unconfigure():
    gc.unfreeze()


@pytest.fixture(autouse=True, scope="session")
def fake_clock():
    with pytest.MonkeyPatch.context() as patch:
        fake_time.install(patch)
        yield


@pytest.fixture
def real_clock(monkeypatch):
    """It stands still until the search begins, so a budget need not allow for starting workers."""
    begun, run = [], Scheduler.run
    monkeypatch.setattr(Scheduler, "run", lambda *arguments: begun.append(time.monotonic()) or run(*arguments))
    monkeypatch.setattr(searching, "clock", lambda: time.monotonic() - begun[0] if begun else 0)


@pytest.fixture
def hurried(monkeypatch):
    fake_time.hurry(monkeypatch)


@pytest.fixture
def two_cores():
    own = os.sched_getaffinity(0) if CORES else ()
    if len(CORES) < 2:
        pytest.skip("needs two cores")
    os.sched_setaffinity(0, CORES[:2])
    yield
    os.sched_setaffinity(0, own)


@pytest.fixture(autouse=True, scope="session")
def loopback_only():
    connect = socket.socket.connect

    def guarded(self, address):
        assert isinstance(address, str) or ipaddress.ip_address(address[0]).is_loopback, f"a test dialled {address}"
        return connect(self, address)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", guarded)
        yield


@pytest.fixture(scope="session")
def shelves(tmp_path_factory):
    """Synthetic and not square, with a class name that is hostile to pages and terminals."""
    folder = tmp_path_factory.mktemp("data") / "my shelves"
    write_shelves(folder, {"train": 80, "val": 24, "test": 24}, size=(200, 136))
    for file in (folder / "annotations").iterdir():
        file.write_text(file.read_text().replace('"can"', '"<script>[red]"'))
    return folder


@pytest.fixture(scope="session")
def fields(tmp_path_factory):
    """Synthetic, with masks."""
    return write_blocks(tmp_path_factory.mktemp("fields"), {"train": 40, "val": 12}, (96, 64), masks=True)


@pytest.fixture(scope="session")
def darts(tmp_path_factory):
    """Synthetic, with outlines and keypoints."""
    return write_darts(tmp_path_factory.mktemp("darts"), {"train": 80, "val": 16, "test": 12})


@pytest.fixture(scope="session")
def searched(fake_clock, shelves, tmp_path_factory):
    """One real search from random weights, with all that it reported on the way."""
    progress = []
    out = tmp_path_factory.mktemp("runs") / "search"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evaluator, "export_onnx", export_onnx)
        options = {"pretrained": False, "policy": {"finalists": 3, "survivors": 3, "newcomers": 2}}
        return netwright.search(shelves, budget=48, out=out, progress=progress.append, **options), progress


@pytest.fixture(scope="session")
def run(searched):
    return searched[0]
