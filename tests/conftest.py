import ipaddress
import os
import socket

import pytest

os.environ["HF_HUB_OFFLINE"] = "1"  # for the commands that tests start, too

from writers import write_blocks

import netwright
from netwright.data.synthetic import write_shelves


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
def searched(shelves, tmp_path_factory):
    """One real search from random weights, with all that it reported on the way."""
    progress = []
    out = tmp_path_factory.mktemp("runs") / "search"
    return netwright.search(shelves, budget=70, out=out, pretrained=False, progress=progress.append), progress


@pytest.fixture(scope="session")
def run(searched):
    return searched[0]
