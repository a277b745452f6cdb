"""Runs Netwright and then timm's pretrained ResNet-18 on one classification set, with one budget for each.

    python benchmarks/compare_classify.py DATA --out runs/compare --peer-sizes 96 128 160

The peer gets the whole budget at each size. All are scored from their ONNX files. Results that already lie in --out are
not made again, but are always scored and timed again.
"""

import argparse
import json
import math
import time
from pathlib import Path

import numpy as np
import timm
import torch
from harness import latencies, run_measured
from safetensors.torch import load_file
from torchvision.transforms import v2

import netwright
from netwright.core.images import stretched
from netwright.core.units import parse_duration
from netwright.data.reading import read_dataset
from netwright.deploy.export import export_module
from netwright.nets.families import fetch_weights
from netwright.runtime.session import open_session, usable_cores
from netwright.training.device import has_bfloat16, prepared

NORMALISE = v2.Compose(
    [v2.ToDtype(torch.float32, scale=True), v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
)


def load(samples, size):
    images = (each.read(None) for each in samples)
    pixels = torch.from_numpy(np.stack([stretched(image, (size, size)) for image in images]))
    return pixels.permute(0, 3, 1, 2), torch.tensor([each.labels[0] for each in samples])


def train_peer(dataset, size, seconds):
    """AdamW at 1e-3 with warm-up and cosine decay, batch 32, padded crops, flips and label smoothing."""
    images, labels = load(dataset.split("train"), size)
    torch.manual_seed(0)
    model = timm.create_model("resnet18")
    model.load_state_dict(load_file(fetch_weights("resnet18")))
    model.reset_classifier(len(dataset.classes))
    model.to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    augment = v2.Compose([v2.RandomCrop(size, padding=size // 8), v2.RandomHorizontalFlip()])
    half, start, steps = has_bfloat16(images.device), time.monotonic(), 0
    while (done := (time.monotonic() - start) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = 5e-4 * (1 + math.cos(math.pi * done)) * min(1, 0.02 + done / 0.03)
        rows = torch.randint(len(images), (32,))
        x = NORMALISE(torch.stack([augment(images[row]) for row in rows]))
        with torch.autocast("cpu", enabled=half):
            logits = model(x.contiguous(memory_format=torch.channels_last)).float()
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, labels[rows], label_smoothing=0.1).backward()
        optimiser.step()
        steps += 1
    print(f"The peer took {steps} steps at {size} pixels.")
    return export_module(model.eval().to(memory_format=torch.contiguous_format), x[:1], ["logits"])


def peer_accuracy(graph, size, samples):
    session, (images, labels) = open_session(graph, usable_cores()), load(samples, size)
    logits = np.concatenate(
        [session.run(None, {"images": NORMALISE(x).contiguous().numpy()})[0] for x in images.split(50)]
    )
    return (logits.argmax(1) == labels.numpy()).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--budget", default="5m")
    parser.add_argument("--peer-sizes", type=int, nargs="+", default=[96, 128, 160])
    args = parser.parse_args()
    dataset, ours = read_dataset(args.data), args.out / "netwright"
    args.out.mkdir(parents=True, exist_ok=True)
    if not ours.exists():
        command = ["-m", "netwright", "search", args.data, "--budget", args.budget, "--out", ours]
        print("Netwright:", json.dumps(run_measured(command, args.out / "netwright.log")))
    peers = {size: args.out / f"peer-{size}.onnx" for size in args.peer_sizes}
    for size, file in peers.items():
        if not file.exists():
            with prepared(usable_cores()):
                file.write_bytes(train_peer(dataset, size, parse_duration(args.budget, unit="s", what="--budget")))

    entries, val = netwright.open_run(ours).models, dataset.split("val")
    models = [netwright.load(entry.path) for entry in entries]
    times = latencies(
        [
            (m.path / "model.onnx", [stretched(m.read(s.source), m.card.input_size)[None] for s in val[:10]])
            for m in models
        ]
        + [
            (file, [NORMALISE(x[None]).contiguous().numpy() for x in load(val[:10], size)[0]])
            for size, file in peers.items()
        ]
    )
    rows = [
        (e.name, e.score, netwright.evaluate(m, args.data)["accuracy"]) for e, m in zip(entries, models, strict=True)
    ]
    rows += [
        (f"peer: ResNet-18, {size}", *(peer_accuracy(file, size, dataset.split(name)) for name in ("val", "test")))
        for size, file in peers.items()
    ]
    print(f"{'model':<28}{'val':>8}{'test':>8}{'ms':>8}")
    for (name, on_val, on_test), ms in zip(rows, times, strict=True):
        print(f"{name:<28}{on_val:8.3f}{on_test:8.3f}{ms:8.2f}")


if __name__ == "__main__":
    main()
