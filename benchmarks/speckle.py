"""Speckle: controls against fooling ourselves, and the simulator's speed.

python benchmarks/speckle.py controls DATA --fixed SET --run RUN --changing SET
python benchmarks/speckle.py speed

DATA gave the objects of both sets. RUN was trained on the fixed wall's.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import netwright
from netwright.data.reading import read_dataset
from netwright.optics.propagation import critical_distance


def simplenet(data, budget, **options):
    with tempfile.TemporaryDirectory() as scratch:
        run = netwright.train(data, arch="simplenet", budget=budget, out=Path(scratch, "run"), speckle=True, **options)
        return netwright.evaluate(run.path, data)["accuracy"]


def controls(args):
    fixed, rng = read_dataset(args.fixed), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        for split, samples in fixed.splits.items():
            labels = [sample.labels[0] for sample in samples]
            for sample, label in zip(samples, labels if split == "test" else rng.permutation(labels), strict=True):
                (folder := Path(scratch, "shuffled", split, fixed.classes[label])).mkdir(parents=True, exist_ok=True)
                (folder / sample.path.name).symlink_to(sample.path.resolve())
        print(f"shuffled labels: {simplenet(Path(scratch, 'shuffled'), args.budget):.3f}", flush=True)
        netwright.speckle(args.data, setup=fixed.geometry.setup, out=Path(scratch, "new"), seed=1)
        print(f"on a new wall: {netwright.evaluate(args.run, Path(scratch, 'new'))['accuracy']:.3f}", flush=True)
    for path in (args.fixed, args.changing):
        dataset = read_dataset(path)
        (x, y), (test_x, test_y) = (
            np.array([(np.mean(s.read(None).getchannel(0)), s.labels[0]) for s in dataset.split(name)]).T
            for name in ("train", "test")
        )
        edges = np.quantile(x, np.linspace(0, 1, 21)[1:-1])
        votes = np.zeros((20, len(dataset.classes)))
        np.add.at(votes, (np.digitize(x, edges), y.astype(int)), 1)
        right = votes.argmax(1)[np.digitize(test_x, edges)] == test_y
        print(f"set-up {dataset.geometry.setup}, by mean brightness: {right.mean():.3f}")
        for share in (1, 2, 4):
            side = dataset.geometry.frame // share
            print(f"  {side} pixels across: {simplenet(path, args.budget, size=(side, side)):.3f}", flush=True)


def speed():
    """Set-up 3's optics: the field to the wall on a padded grid, a fresh wall, and the far field's intensity."""
    import LightPipes
    import torchoptics

    g = netwright.Geometry(setup=3, object_pixels=28, object_pitch=0.9e-3, frame=256)
    assert g.object_distance < critical_distance(g.samples, g.wall_pitch, g.wavelength)
    simulator, objects, side = netwright.Simulator(g), torch.rand(8, 28, 28), g.samples
    fields = torch.nn.functional.interpolate(objects[:, None].sqrt(), side, mode="bilinear")[:, 0]
    padded = np.pad(fields.numpy(), ((0, 0), (0, side), (0, side))).astype(complex)
    torchoptics.set_default_dtype(torch.float32)

    def with_lightpipes():
        for field in padded:
            light = LightPipes.Begin(2 * side * g.wall_pitch, g.wavelength, 2 * side)
            light.field = field
            light = LightPipes.RandomPhase(LightPipes.Forvard(light, g.object_distance), 1, 2 * np.pi)
            LightPipes.Intensity(LightPipes.PipFFT(light))

    def with_torchoptics():
        light = torchoptics.Field(fields, g.wavelength, 0, g.wall_pitch)
        light = light.propagate_to_z(g.object_distance, propagation_method="ASM", asm_pad=side // 2)
        light = light.modulate(torch.exp(2j * torch.pi * torch.rand(fields.shape)))
        torch.fft.fft2(light.data, (g.frame, g.frame)).abs().square()

    calls = {
        "Netwright": lambda: simulator.intensity(objects),
        "LightPipes": with_lightpipes,
        "torchoptics": with_torchoptics,
    }
    calls["Netwright, with the camera"] = lambda: simulator.frames(objects)
    times = {name: [] for name in calls}
    for name in [name for _ in range(8) for name in calls for _ in range(4)]:
        start = time.perf_counter()
        calls[name]()
        times[name].append(time.perf_counter() - start)
    for name, each in times.items():
        print(f"{name}: {1000 * np.median(each) / len(objects):.3f} ms a frame")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["controls", "speed"])
    parser.add_argument("data", type=Path, nargs="?")
    for name in ("--fixed", "--run", "--changing"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--budget", default="20s", help="for each SimpleNet")
    args = parser.parse_args()
    controls(args) if args.what == "controls" else speed()


if __name__ == "__main__":
    main()
