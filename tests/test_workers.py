"""Training in other processes, on Ray, and on a GPU."""

import signal
import time
from contextlib import closing
from pathlib import Path

import cluster
import kills
import numpy as np
import pytest
import torch
from test_training import DEVICES, SMALL
from writers import write_blocks

import netwright
from netwright.cluster import process_pool
from netwright.cluster.pool import WorkerLostError, WorkerPool
from netwright.core.recipe import Recipe
from netwright.data import file_transfer
from netwright.data.cache import ImageCache
from netwright.data.pasting import Piece, paste, paste_at_once
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.nets.network import Builder
from netwright.tasks.detect.task import DetectionTask
from netwright.training.schedule import LRSchedule
from netwright.training.sharing import SharedWeights
from netwright.training.trainer import Trainer


class Doubler:
    def __init__(self, deaths):
        self.deaths = deaths

    def call(self, method, job=1):
        if self.deaths.get(job):
            self.deaths[job] -= 1
            raise WorkerLostError("gone")
        return 2 * job

    def terminate(self):
        pass


def test_a_lost_job_is_retried_and_one_that_kills_every_worker_is_given_up():
    deaths = {3: 1, 5: 99}
    with closing(WorkerPool(lambda _: Doubler(deaths), 3, local=True)) as pool:
        pool.initialise(lambda _: None)
        *results, poison = pool.run([2, 3, 4, 5], lambda: None, lambda job: Doubler({}).call("run", job) * (job != 5))
    assert results == [4, 6, 8]
    assert poison == 0 or (isinstance(poison, WorkerLostError) and deaths[5] == 96)
    assert not pool.messages.empty()


def test_with_no_worker_left_the_driver_stands_in_and_with_none_at_all_it_says_why():
    hands = iter([Doubler({7: 1})])
    with closing(WorkerPool(lambda _: next(hands), 1, local=True)) as pool:
        pool.initialise(lambda _: None)
        assert pool.run([7], lambda: None, str) == ["7"]
    with (
        closing(WorkerPool(lambda _: Doubler({1: 99}), 2, local=True)) as pool,
        pytest.raises(netwright.NetwrightError, match="gone"),
    ):
        pool.steps_per_second()


def test_a_depot_serves_images_and_masks_whose_files_are_gone(tmp_path):
    samples = read_dataset(write_blocks(tmp_path / "a", {"train": 3, "val": 2}, masks=True)).split("train")
    receiver, expected = (
        file_transfer.FileReceiver(),
        [(np.asarray(each.read(None)), each.mask.read()) for each in samples],
    )
    for parcel in file_transfer.pack(samples, ()):
        receiver.receive(parcel)
    (tmp_path / "a").rename(tmp_path / "b")
    np.testing.assert_equal(
        [(np.asarray(s.read(None)), s.mask.read()) for s in map(receiver.sample, samples)], expected
    )


@pytest.mark.parametrize("device", DEVICES)
def test_two_processes_train_shared_weights_although_one_is_killed(
    fields, tmp_path, two_cores, real_clock, monkeypatch, device
):
    started, said, start = [], [], process_pool.subprocess.Popen
    monkeypatch.setattr(process_pool.subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1])

    def watch(progress):
        said.append(progress.message or "")
        if progress.stage == "final" and (workers := [each for each in started if process_pool.__name__ in each.args]):
            workers[0].send_signal(signal.SIGKILL)

    options = {"workers": 2, "threads": 1, "device": device, "progress": watch, "int8": False, "trials": 3}
    run = netwright.search(fields, budget=13, out=tmp_path / "run", pretrained=False, **options)
    kills.check(run, [], [])
    assert run.models[-1].score > 0.6
    assert sum("was lost" in message for message in said) == 1
    assert all(each.poll() is not None for each in started)


def test_a_ray_cluster_finishes_although_a_node_is_killed(tmp_path, two_cores, real_clock, monkeypatch):
    data, sent, pack = write_blocks(tmp_path / "data", {"train": 30, "val": 10, "test": 4}), set(), file_transfer.pack
    monkeypatch.setattr(file_transfer, "pack", lambda *all: (sent.update(each) or each for each in pack(*all)))
    run, said = cluster.search_losing_a_node(
        data,
        tmp_path / "run",
        14,
        lambda each: each.stage == "modules",
        space="sm-nas",
        pretrained=False,
        device="cpu",
        threads=1,
        int8=False,
        policy={"finalists": 2},
    )
    kills.check(run, [], [])
    assert any("was lost" in message for message in said)
    assert not any(trial.state == "failed" for trial in run.trials)
    assert {Path(name).parent.name for name in sent} == {"train", "val"}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(4))
def test_pasting_at_once_equals_torch_s_resizing(device, seed):
    rng, pieces = np.random.default_rng(seed), []
    for _ in range(6):
        pixels, size = rng.integers(256, size=(*rng.integers(5, 90, 2), 3), dtype=np.uint8), rng.integers(4, 41, 2)
        pieces.append(Piece(pixels, size, rng.integers((49, 41) - size), rng.random(2) < 0.5))
    found = paste_at_once(pieces, (48, 40), torch.device(device)).cpu()
    torch.testing.assert_close(found, paste(pieces, (48, 40)).float(), atol=1.1, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("room", "fitting"), [(5, 4), (1, None)])
def test_a_batch_is_halved_until_it_fits(shelves, monkeypatch, device, room, fitting):
    dataset, cache, loss = read_dataset(shelves), ImageCache(200, None, folder=None, threads=1), DetectionTask.losses

    def hungry(self, network, images, *rest):
        if len(images) > room and device == "cuda":
            torch.empty(1 << 42, device=device)
        if len(images) > room:
            raise torch.OutOfMemoryError("no room")
        return loss(self, network, images, *rest)

    monkeypatch.setattr(DetectionTask, "losses", hungry)
    task = DetectionTask(dataset, Statistics.of(dataset.split("train")), cache, Recipe(least_crop=64, batch_size=16))
    trainer = Trainer(task, torch.device(device), 0, time.monotonic)
    learner = trainer.register(Builder(3).build(SMALL), SharedWeights())
    trainer.train({learner: 1}, LRSchedule(0, 1e18, 2), 1e18, lambda: None)
    assert (learner.batch_size, learner.steps) == (fitting, 2) if fitting else "OutOfMemory" in learner.failure
    cache.close()


@pytest.mark.gpu
@pytest.mark.parametrize("space", ["auto", "sm-nas", "auto-deeplab"])
def test_a_search_on_the_gpu_is_interrupted_and_resumed(fields, tmp_path, space):
    data = fields if space == "auto-deeplab" else write_blocks(tmp_path / "data", {"train": 40, "val": 12})

    def interrupt(progress):
        if progress.elapsed > 14 and not interrupted:
            interrupted.append(signal.raise_signal(signal.SIGTERM))

    interrupted, out = [], tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        netwright.search(data, budget=30, out=out, space=space, device="cuda", pretrained=False, progress=interrupt)
    kills.check(run := netwright.resume(out), [], [])
    assert not any(trial.state == "failed" for trial in run.trials)
    assert netwright.evaluate(out, data)[run.metric] == pytest.approx(run.recommended.score, abs=1e-6)
