"""Workers as child processes. Unlike `multiprocessing`'s, they do not import the user's script again, and they end
with their parent however it ends."""

import os
import pkgutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from netwright.cluster.pool import WorkerLostError, WorkerPool
from netwright.core.garbage import uncollected


@contextmanager
def process_pool(host: str, devices: Sequence[str], threads: int) -> Iterator[WorkerPool]:
    """`host` names a class as "module:name". Each worker makes one, from a device and a number of threads."""
    with closing(WorkerPool(lambda place: _Process(host, devices[place], threads), len(devices), local=True)) as pool:
        yield pool


class _Process:
    def __init__(self, host: str, device: str, threads: int) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), host, device, str(threads)]
            # In a session of its own, it leaves Ctrl-C to the driver.
            self._process = subprocess.Popen(command, pass_fds=[theirs.fileno()], start_new_session=True)

    def call(self, method: str, *arguments: object) -> Any:
        try:
            self._pipe.send((method, arguments))
            return self._pipe.recv()
        except EOFError, OSError:
            raise WorkerLostError(f"its process ended with the status {self._process.wait()}") from None

    def terminate(self) -> None:
        self._process.kill()
        self._process.wait()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _serve(descriptor: str, host: str, device: str, threads: str) -> None:
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    pipe: Connection = Connection(int(descriptor))
    with uncollected():  # it imports torch
        worker = pkgutil.resolve_name(host)(device, int(threads))
    with suppress(EOFError, ConnectionError):
        while True:
            method, arguments = pipe.recv()
            pipe.send(getattr(worker, method)(*arguments))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
