"""GPUs without a GPU, containers' limits, a lack of memory, and the hub on loopback."""

import errno
import http.server
import json
import threading
import time
import traceback
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
from commands import cli, refusal
from huggingface_hub import constants
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from writers import write_patterns, write_tiny_classifier

import netwright
from netwright.core import machine
from netwright.core.recipe import Recipe
from netwright.data.cache import ImageCache
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.engine import evaluator
from netwright.engine.policy import Speed
from netwright.nets import hub
from netwright.nets.network import Builder
from netwright.spaces.presets import PRESETS, for_task
from netwright.tasks.classify.task import ClassificationTask, ClassificationValidator
from netwright.training.schedule import LRSchedule
from netwright.training.sharing import Optimiser, SharedWeights
from netwright.training.trainer import Trainer


@pytest.fixture(scope="module")
def patterns(tmp_path_factory):
    return write_patterns(tmp_path_factory.mktemp("patterns"), dict.fromkeys(("train", "val"), "abcdefgh"), 4)


def learning(data, task, device, **head):
    dataset = read_dataset(data, task=task)
    recipe = Recipe(batch_size=4, least_crop=64, muon=True, favour_rare=True)
    cache, statistics = ImageCache(200, None, folder=None, threads=1), Statistics.of(dataset.split("train"))
    trainer = Trainer(dataset.spec.load("training")(dataset, statistics, cache, recipe), device, 0, time.monotonic)
    architecture = for_task(PRESETS["mobilenetv3"], **dataset.task_fields).replace(size=(64, 64))
    network = Builder(trainer.task.num_classes).build(architecture.replace(head=architecture.head.replace(**head)))
    return trainer, trainer.register(network, SharedWeights())


class Reads(TorchFunctionMode):
    """Counts what makes a GPU's host wait. On torch's device without values, any read that it misses is an error."""

    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, there = kwargs or {}, bool(args) and getattr(args[0], "is_meta", False)
        if function is torch.Tensor.tolist and there:
            self.note()
            return torch.ones(args[0].shape).tolist()
        result = function(*args, **kwargs)
        indexed = function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and there
        indices = (args[1] if isinstance(args[1], tuple) else args[1:2]) if indexed else ()
        made = function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor) and result.is_meta
        if made or any(isinstance(each, list) or getattr(each, "is_cpu", False) for each in indices):
            self.note()
        return result

    def note(self):
        self.waits.append(traceback.format_stack(limit=4)[:2])


class Copies(TorchDispatchMode):
    def __init__(self, reads):
        super().__init__()
        self.reads = reads

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if (
            function is torch.ops.aten._to_copy.default
            and args[0].is_cpu
            and result.is_meta
            and not kwargs.get("non_blocking")
        ):
            self.reads.note()
        return result


@pytest.mark.parametrize(
    ("data", "task", "head"),
    [
        ("shelves", "detect", {"soft_iou": True}),
        *(("darts", task, {}) for task in ("instances", "oriented", "keypoints")),
        ("fields", "segment", {}),
        ("patterns", "classify", {}),
        ("patterns", "embed", {"loss": "sphereface", "exclusive": 6}),
        ("patterns", "embed", {"loss": "center"}),
    ],
)
def test_a_step_waits_for_the_device_once(request, data, task, head):
    trainer, learner = learning(request.getfixturevalue(data), task, torch.device("meta"), **head)
    trainer.half, lock = None, threading.Lock()
    optimiser = learner.weights.optimiser(learner.network.train(), trainer.task.recipe)
    with lock, pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())  # which that device lacks
        for _ in range(2):  # the first fills caches
            with Reads() as reads, Copies(reads):
                trainer.step(learner, optimiser, 1e-3, 0.5, lock)
    assert (learner.failure, learner.steps, len(reads.waits)) == (None, 2, 1), reads.waits


def test_a_gpu_s_batches_are_made_ahead_on_another_thread(patterns, monkeypatch):
    trainer, learner = learning(patterns, "classify", torch.device("meta"))
    makers, batch, trainer.half = [], ClassificationTask.batch, None
    monkeypatch.setattr(
        ClassificationTask, "batch", lambda *given: makers.append(threading.get_ident()) or batch(*given)
    )
    with Reads():
        trainer.train({learner: 1}, LRSchedule(0, 1e18, 2), 1e18, lambda: None)
    assert (learner.steps, len(makers), threading.get_ident() in makers, learner.upcoming) == (2, 3, False, None)


def test_an_overflow_in_float16_lowers_the_loss_s_scale_and_training_goes_on(patterns):
    trainer, learner = learning(patterns, "classify", torch.device("cpu"))
    trainer.half, learner.loss_scale, learner.prefers_half = torch.float16, 2.0**20, lambda: True
    while not learner.recent:
        trainer.train({learner: 1}, LRSchedule(0, 1e18, 1), 1e18, lambda: None)
        assert not learner.failure
    assert 1 < learner.loss_scale < 2**18
    assert all(each.isfinite().all() for each in learner.network.parameters())


def test_the_plan_grows_with_a_gpu_s_speed_and_memory():
    plans = [(500, 2e9), (500, 8e9), (8000, 8e9), (8000, 80e9)]
    tiny, small, cramped, large = (
        Recipe.for_budget(300, 300 * pace, pretrained=True, gpu_memory=m) for pace, m in plans
    )
    assert tiny.batch_size < small.batch_size < large.batch_size > cramped.batch_size
    assert small.most_crop < large.most_crop
    assert Speed(60, 60 * 8000, 60).search_steps < 20_000 < 1e7 < Speed(3600, 3600 * 8000, 60).search_steps
    assert [bool(each.foundation_rate) for each in (small, large)] == [False, True]


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000", "memory.max": "2000000"}),
        (
            "4:cpu,cpuacct:/docker/1\n3:memory:/docker/1",
            {
                "cpu/cpu.cfs_quota_us": "50000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "2000000",
            },
        ),
    ],
)
def test_a_container_s_limits_count(tmp_path, monkeypatch, own, files):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN", tmp_path / "own")
    monkeypatch.setattr(machine.os, "process_cpu_count", lambda: 64)
    assert (machine.usable_cores(), machine.usable_memory()) == (1, 2e6)


def test_a_run_outlives_a_lack_of_memory_in_every_stage(patterns, tmp_path, monkeypatch, hurried):
    stages = [
        (Trainer, "register"),
        (ClassificationTask, "batch"),
        (ClassificationTask, "losses"),
        (Optimiser, "update"),
        (Trainer, "recalibrate_batch_norm"),
        (ClassificationValidator, "respond"),
        (ClassificationValidator, "tune"),
        (ClassificationValidator, "score"),
        (evaluator, "export_onnx"),
    ]

    def failing_once(stage, function):
        def call(*arguments, **options):
            if stage in stages:
                stages.remove(stage)
                raise torch.OutOfMemoryError("CUDA out of memory")
            return function(*arguments, **options)

        return call

    for stage in stages:
        monkeypatch.setattr(*stage, failing_once(stage, getattr(*stage)))
    messages, options = [], {"arch": write_tiny_classifier(tmp_path / "a.json"), "recipe": {"batch_size": 16}}
    run = netwright.train(patterns, budget=20, out=tmp_path / "run", progress=messages.append, **options)
    assert (stages, run.finished, len(run.models)) == ([], True, 1)
    assert any("training on the CPU" in (each.message or "") for each in messages)


@pytest.fixture
def mock_hub(tmp_path, monkeypatch):
    state = SimpleNamespace(status=200, paths=[])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.paths.append(self.path)
            self.send_response(403 if "resnet101" in self.path else state.status)
            for header in (("X-Repo-Commit", self.path.split("/")[-2]), ("ETag", "a"), ("Content-Length", "1")):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(b"x" * (self.command == "GET"))

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "HF_HUB_OFFLINE": False,
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_ETAG_TIMEOUT": 10**9,
            "ENDPOINT": address,
        }
        for name, value in (
            settings | {"HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}"}
        ).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(
            "huggingface_hub.utils._http.time",
            SimpleNamespace(sleep=lambda _: None, time=time.time, monotonic=time.monotonic),
        )
        state.stop = lambda: server.shutdown() or server.server_close()
        yield state
        server.shutdown()


def test_weights_are_pinned_and_then_need_no_network(mock_hub):
    assert not any(each["file"] for each in netwright.weights(download=False)) and not mock_hub.paths
    *rows, spare = json.loads(cli("weights", "--json").stdout)["weights"]
    assert {path.split("/")[-2] for path in mock_hub.paths if "resolve" in path} == {
        each["revision"] for each in rows
    } | {"main"}
    assert all(len(each["revision"]) == 40 and each["licence"] == "apache-2.0" for each in rows)
    assert (spare["file"], "refused" in spare["note"]) == (None, True)
    mock_hub.stop()
    assert [str(hub.fetch_weights(each["source"])) for each in rows] == [each["file"] for each in rows]


@pytest.mark.parametrize(
    ("fault", "words"), [(403, "refused"), (429, "rate"), ("gone", "no network"), ("full", "is full")]
)
def test_each_failure_of_a_download_has_its_own_message(mock_hub, monkeypatch, fault, words):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    if fault == "full":
        monkeypatch.setattr(huggingface_hub.file_download, "http_get", full)
    elif fault == "gone":
        mock_hub.stop()
    else:
        mock_hub.status = fault
    assert words in cli("weights", "mobilenetv4", code=2).stderr.splitlines()[-1]
    assert "is none of" in refusal("weights", "../other")
