"""Decoupled against ordinary convolution.

python benchmarks/decoupled.py accuracy DATA
python benchmarks/decoupled.py speed
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from steps import FROM_SCRATCH, MIRRORED, load_task, trained

import netwright
from netwright.core.image_level import PlainBackbone
from netwright.core.machine import usable_cores
from netwright.core.operator import Operator
from netwright.deploy.export import export_module
from netwright.nets.network import normalise
from netwright.runtime.session import open_session
from netwright.spaces.presets import PRESETS
from netwright.tasks.classify.robustness import BIM_STEPS, attack
from netwright.tasks.image_level import labels_of
from netwright.training.device import prepared

STAGES = (16,) * 3, (32,) * 3, (64,) * 3  # the paper's nine layers, at a quarter of their width
TANH, SQUARE = Operator(remedy="projection"), Operator(angular="square-cosine", remedy="projection")
CASES = [
    ({}, None),
    ({}, TANH),
    ({"batch_norm": False}, None),
    ({"batch_norm": False}, TANH),
    ({"relu": False}, None),
    ({"relu": False}, SQUARE),
]


def accuracy(data, steps):
    """On the validation split: the mean and deviation over three seeds. Attacks are of 8 grey levels."""
    task = load_task(data, FROM_SCRATCH)
    val = task.dataset.split("val")
    images, labels = torch.from_numpy(np.stack(task.cache.get(val))), torch.from_numpy(labels_of(val))
    for changes, operator in CASES:
        architecture = PRESETS["cnn-9"].replace(backbone=PlainBackbone(stages=STAGES, **changes), operator=operator)
        rows = []
        for seed in range(3):
            network = trained(task, architecture, steps, seed, MIRRORED)
            network.requires_grad_(False)
            rows.append([])
            for step, count in [(0, 0), (8, 1), (2, BIM_STEPS)][: 1 if changes else 3]:
                batches = zip(images.split(50), labels.split(50), strict=True)
                answers = [network(normalise(attack(network, x, y, 8, step, count)))[0].argmax(1) for x, y in batches]
                rows[-1].append((torch.cat(answers) == labels).float().mean().item())
        figures = zip(("clean", "FGSM", "BIM"), np.mean(rows, 0), np.std(rows, 0, ddof=1), strict=False)
        print(architecture.summary + ":", ", ".join(f"{name} {a:.3f} +- {b:.3f}" for name, a, b in figures), flush=True)


@torch.no_grad()
def speed():
    """One 3 x 3 layer of 128 channels on one image, in turns."""
    plain = torch.nn.Conv2d(128, 128, 3, padding=1, bias=False)
    layers = {"plain": plain} | {
        m: netwright.DecoupledConv2d(128, 128, 3, padding=1, magnitude=m)
        for m in ("tanh", "ball", "sphere", "seg", "log", "mix", "linear")
    }
    for side in (16, 32, 56):
        x = torch.randn(1, 128, side, side)
        sessions = {
            name: open_session(export_module(layer.eval(), x), usable_cores()) for name, layer in layers.items()
        }
        for runtime, call in (
            ("ONNX Runtime", lambda name, x=x, sessions=sessions: sessions[name].run(None, {"images": x.numpy()})),
            ("torch", lambda name, x=x: layers[name](x)),
        ):
            times = {name: [] for name in layers}
            for name in [name for _ in range(10) for name in layers for _ in range(8)]:
                start = time.perf_counter()
                call(name)
                times[name].append(time.perf_counter() - start)
            usual = np.median(times.pop("plain"))
            ratios = ", ".join(f"{name} {np.median(each) / usual:.2f}" for name, each in times.items())
            print(f"{side}x{side}, {runtime}: plain {1000 * usual:.2f} ms; times that: {ratios}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["accuracy", "speed"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--steps", type=int, default=600)
    args = parser.parse_args()
    with prepared(usable_cores()):
        accuracy(args.data, args.steps) if args.what == "accuracy" else speed()


if __name__ == "__main__":
    main()
