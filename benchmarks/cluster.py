"""A two-node Ray cluster on loopback: a search that loses a node, and a fixed set of trials on one and two workers.

python benchmarks/cluster.py DATA --out runs/cluster
"""

import argparse
import itertools
import random
import time
from contextlib import closing, contextmanager
from pathlib import Path

import torch

import netwright
from netwright.api.launch import WORKER
from netwright.cluster.ray_pool import confined, ray_pool
from netwright.core.recipe import Recipe
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.engine.budget import Budget
from netwright.engine.executors.parallel import ParallelExecutor
from netwright.engine.executors.spec import TrainingSpec
from netwright.engine.policy import SearchPolicy
from netwright.spaces.auto import AutoSpace


@contextmanager
def two_nodes():
    """Each has one CPU. Yields the address, and a function that kills the second node's processes."""
    with confined():
        from ray.cluster_utils import Cluster

        node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 300 << 20, "node_ip_address": "127.0.0.1"}
        cluster = Cluster(True, head_node_args=node | {"include_dashboard": False}, shutdown_at_exit=False)
        try:
            second = cluster.add_node(**node)
            cluster.wait_for_nodes()
            yield cluster.address, lambda: second.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)
        finally:
            cluster.shutdown()


def search_losing_a_node(data, out, budget, when, **options):
    """The node is killed at the first progress for which `when` holds. Returns the run, and what it said."""
    said, killed = [], []
    with two_nodes() as (address, kill):

        def watch(progress):
            said.extend([progress.message] * bool(progress.message))
            if not killed and when(progress):
                killed.append(kill())

        run = netwright.search(data, budget=budget, out=out, ray=address, progress=watch, **options)
    assert killed
    return run, said


def fixed_trials(data, address, workers, count=8, steps=60):
    """Seconds from building the first trial to the last score, in waves as a search runs them."""
    dataset, rng = read_dataset(data), random.Random(0)
    space = AutoSpace(statistics := Statistics.of(dataset.split("train")), 2000)
    trials = dict.fromkeys(space.seeds()[:1])
    while len(trials) < count:
        trials[space.mutate(rng.choice(list(trials)), "modules", rng)] = None
    spec = TrainingSpec(dataset, statistics, Recipe(), SearchPolicy(), space.max_side, "ap", "nms", {}, None, 0)
    with ray_pool(WORKER, address, "cpu", workers, 1) as pool, closing(spec.cache(None, 1)) as cache:
        weights = spec.build(cache, torch.device("cpu"), Budget(300))
        executor = ParallelExecutor(weights, spec, dataset.split("val")[:24], pool)
        start = time.monotonic()
        for wave in itertools.batched(trials, workers, strict=False):
            for each in wave:
                weights.isolate(each, None)
            assert all(isinstance(score, float) for score in executor.run_trials(wave, steps, 1e6, lambda: None))
        assert weights.trainer.steps == count * steps
        return time.monotonic() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="with boxes")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    with two_nodes() as (address, _):
        one, two = (fixed_trials(args.data, address, workers) for workers in (1, 2))
    print(f"8 trials: {one:.1f} s on one worker, {two:.1f} s on two: {one / two:.2f} times as fast", flush=True)
    run, said = search_losing_a_node(args.data, args.out, 120, lambda each: each.elapsed > 50, space="sm-nas")
    print(*(message for message in said if "was lost" in message), sep="\n")
    failed = sum(trial.state == "failed" for trial in run.trials)
    print(f"{len(run.trials)} trials, {failed} failed, {len(run.models)} models, {sum(run.seconds.values()):.0f} s")


if __name__ == "__main__":
    main()
