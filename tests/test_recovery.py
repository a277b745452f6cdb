"""Runs that lack memory or files, and workers that hang."""

import io
import logging
import shutil
import subprocess
import sys
import threading
from contextlib import closing, nullcontext
from unittest.mock import Mock

import pytest
from test_released_formats import RELEASED
from writers import write_patterns, write_tiny_classifier

import netwright
from netwright.cluster.pool import WorkerLostError, WorkerPool
from netwright.deploy.profile import Profile
from netwright.deploy.timing import describe_machine
from netwright.engine.evaluator import Evaluator
from netwright.engine.resume import take_up
from netwright.tasks.classify.task import ClassificationTask


@pytest.fixture(scope="module")
def patterns(tmp_path_factory):
    return write_patterns(tmp_path_factory.mktemp("patterns"), dict.fromkeys(("train", "val"), "abc"), 8)


def test_a_run_outlives_an_export_that_runs_out_of_memory(patterns, tmp_path, monkeypatch, hurried):
    export, tried, run, killed = Evaluator.export, [], tmp_path / "run", tmp_path / "killed"

    def starved(self, architecture):
        if not tried:
            shutil.copytree(run, killed)  # as the kernel would leave it, had it ended the process here
        tried.append(architecture)
        raise MemoryError

    monkeypatch.setattr(Evaluator, "export", starved)
    with pytest.raises(netwright.NetwrightError, match=r"Out of memory.*netwright resume"):
        netwright.search(patterns, budget=13, out=run, pretrained=False, int8=False, policy={"finalists": 2})
    monkeypatch.setattr(Evaluator, "export", lambda self, each: tried.append(each) or export(self, each))
    assert netwright.resume(killed, data=patterns).finished
    assert tried[0] not in tried[1:]
    assert netwright.resume(run).finished


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
@pytest.mark.parametrize(("name", "value", "words"), [("AS", 1 << 30, "Out of memory"), ("NOFILE", 5, "open files")])
def test_under_a_low_limit_resume_ends_with_a_message(tmp_path, name, value, words):
    import resource

    limit = getattr(resource, f"RLIMIT_{name}")
    run = shutil.copytree(RELEASED / "format-1-interrupted", tmp_path / "run")
    command = sys.executable, "-m", "netwright", "resume", run, "--data", RELEASED / "synthetic-diagonals.npz"
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=60, preexec_fn=lambda: resource.setrlimit(limit, (value,) * 2)
    )
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert words in done.stderr


class Hanging:
    def __init__(self, hangs):
        self.hangs, self.ended = hangs, threading.Event()

    def call(self, method, job=1):
        if method == "run" and self.hangs:
            assert self.ended.wait(20)
            raise WorkerLostError("ended")
        return 2 * job

    def terminate(self):
        self.ended.set()


def test_a_hung_worker_is_replaced():
    workers = iter([hung := Hanging(True), Hanging(False)])
    with closing(WorkerPool(lambda _: next(workers), 1, local=True)) as pool:
        pool.initialise(lambda _: None)
        assert pool.run([4], lambda: None, lambda job: 2 * job, 0.1) == [8]
    assert hung.ended.is_set()
    assert "no answer" in pool.messages.get()


def test_a_resumed_tiled_run_times_on_its_earlier_scale():
    machine = describe_machine("onnxruntime", 1)
    log = Mock(state=Mock(finished=False, machine=machine.replace(ms=60)), tried=(), transaction=nullcontext)
    take_up(log, evaluator := Mock(target=Mock(machine=machine), tiles=lambda _: 12), Mock())
    assert evaluator.meter.usual_ms == 5


def test_a_fault_in_a_loss_is_logged_with_its_traceback(patterns, tmp_path, monkeypatch):
    monkeypatch.setattr(logging.getLogger("netwright"), "handlers", [logging.StreamHandler(log := io.StringIO())])
    monkeypatch.setattr(ClassificationTask, "losses", Mock(side_effect=RuntimeError("shapes differ")))
    with pytest.raises(netwright.NetwrightError, match="shapes differ"):
        netwright.train(patterns, arch=write_tiny_classifier(tmp_path / "a.json"), budget=12, out=tmp_path / "run")
    assert "Traceback" in log.getvalue()


def test_em_merger_is_refused_for_an_openvino_target(shelves, tmp_path):
    machine = describe_machine("onnxruntime", 1).replace(runtime="OpenVINO 2026, f32")
    Profile(machine=machine, costs={"pixels": 0.01}, probes=1, median_error=0).write(tmp_path / "board.json")
    with pytest.raises(netwright.InputError, match="EM-Merger"):
        netwright.search(shelves, target=tmp_path / "board.json", suppression="em-merger", out=tmp_path / "run")
