"""RegularFace: whether it helps, and what it costs.

python benchmarks/identities.py losses DATA
python benchmarks/identities.py cost
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from steps import FROM_SCRATCH, load_task, trained

import netwright
from netwright.core.architecture import Architecture
from netwright.core.image_level import LOSSES, DirectNeck, EmbedHead, PlainBackbone
from netwright.nets.network import Builder
from netwright.training.sharing import SharedWeights

WEIGHTS = dict.fromkeys(LOSSES, 6) | {"center": 2, "sphereface": 15}  # the author's, where he gives one


def embedder(size=(28, 28), **head):
    backbone = PlainBackbone(stages=((32,), (64, 64), (128, 128)), residual=True)
    return Architecture(task="embed", size=size, backbone=backbone, neck=DirectNeck(), head=EmbedHead(**head))


def losses(data, steps, names):
    """Recall@1 on the validation identities, and separability: the mean and deviation over three seeds."""
    task = load_task(data, FROM_SCRATCH, metric="recall_at_1")
    dataset, validator = task.dataset, task.validator(task.dataset.split("val"))
    for loss in names:
        for weight in (0, WEIGHTS[loss]):
            architecture, rows = embedder(dataset.split("train")[0].size, loss=loss, exclusive=weight), []
            for seed in range(3):
                network = trained(task, architecture, steps, seed)
                rows.append((validator.score(network), validator.tune(network)[0][0]))
            (recall, apart), deviations = np.mean(rows, 0), np.std(rows, 0, ddof=1)
            print(
                f"{loss:<11}{weight:3}  recall@1 {recall:.3f} +- {deviations[0]:.3f}  separability {apart:.3f}",
                flush=True,
            )


def whole_matrix(weight):
    units = torch.nn.functional.normalize(weight)
    return (units @ units.T).fill_diagonal_(-torch.inf).max(1).values.mean()


def measured(name):
    """Median seconds, and peak megabytes: in all, and beyond those before the first call."""
    if name == "step":
        network, weights = (
            Builder(100_000).build(embedder(dimension=512, loss="arcface", exclusive=6)).train(),
            SharedWeights(),
        )
        weights.adopt(network)
        optimiser, images = weights.optimiser(network), torch.randn(128, 3, 28, 28)

        def call():
            loss = network.head.identities(network(images)[0], torch.randint(100_000, (128,)))
            optimiser.update(optimiser.gradients(loss), 1e-3)
    else:
        weight = torch.randn(10_572, 512, requires_grad=True)
        function = whole_matrix if name == "whole matrix" else netwright.exclusive_regularization
        torch.autograd.grad(function(weight[:64]), weight)  # starts the threads

        def call():
            torch.autograd.grad(function(weight), weight)

    before, seconds = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6, []
    for _ in range(3):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return f"{name}: {sorted(seconds)[1]:.2f} s; {peak:.0f} MB at the peak, {peak - before:.0f} MB more than before"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["losses", "cost"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--losses", nargs="+", choices=LOSSES, default=LOSSES)
    args = parser.parse_args()
    if args.what == "losses":
        losses(args.data, args.steps, args.losses)
    for name in ("exact regulariser", "whole matrix", "step") if args.what == "cost" else ():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:  # so that each has its own peak
            print(pool.submit(measured, name).result())


if __name__ == "__main__":
    main()
