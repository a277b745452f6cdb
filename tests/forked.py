"""The `netwright` command on the fake clock, in a process that is forked from one that has already imported torch."""

import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import fake_time
import pytest

from netwright.cli.main import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["forked", "netwright.engine.run"])


def _run(words, errors):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(errors.fileno(), 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    fake_time.install(patch := pytest.MonkeyPatch())
    fake_time.hurry(patch)
    sys.argv = ["netwright", *words]
    main()


class Command:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, *words):
        ours, theirs = _CONTEXT.Pipe(duplex=False)
        self._process = _CONTEXT.Process(target=_run, args=(list(map(str, words)), theirs))
        with ours, theirs:
            self._process.start()
            self.stderr, self._log = os.fdopen(os.dup(ours.fileno())), None

    @property
    def returncode(self):
        return self._process.exitcode

    def send_signal(self, number):
        os.kill(self._process.pid, number)

    def communicate(self, timeout=None):
        self._log = self._log or ThreadPoolExecutor(1).submit(self.stderr.read)
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("netwright", timeout)
        with self.stderr:
            return None, self._log.result()
