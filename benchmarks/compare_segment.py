"""Runs Netwright and then a U-Net on one segmentation data set, with one budget, and prints scores and latencies.

    python benchmarks/compare_segment.py DATA --out runs/compare

The peer is segmentation_models.pytorch's, on ImageNet's ResNet-18. Both are scored on the test split from their ONNX
files. A half whose results already lie in --out is not run again, but is always scored and timed again.
"""

import argparse
import json
import math
import time
from pathlib import Path

import numpy as np
import torch
from compare import latencies, peer_input, run_measured
from PIL import Image
from safetensors.torch import load_file

import netwright
from netwright.core.images import VOID, letterbox, read_image
from netwright.core.units import parse_duration
from netwright.data.reading import read_dataset
from netwright.deploy.export import export_module
from netwright.nets.families import fetch_weights
from netwright.runtime.session import open_session, usable_cores
from netwright.training import machine


def resized(image, size):
    return (peer_input(np.asarray(image.resize(size, Image.Resampling.BILINEAR))) - 0.45) / 0.225


def train_peer(dataset, size, seconds):
    """AdamW at 2e-3 with cosine decay, batch 8, flips, and cross-entropy plus Dice."""
    import segmentation_models_pytorch as smp

    samples, rng = dataset.split("train"), np.random.default_rng(0)
    images = torch.from_numpy(np.concatenate([resized(read_image(sample.path), size) for sample in samples]))
    masks = [Image.fromarray(sample.mask.read()).resize(size, Image.Resampling.NEAREST) for sample in samples]
    masks = torch.from_numpy(np.stack(masks)).long()
    torch.manual_seed(0)
    model = smp.Unet("resnet18", encoder_weights=None, classes=len(dataset.classes))
    model.encoder.load_state_dict(load_file(fetch_weights("resnet18")))
    model.to(memory_format=torch.channels_last)
    optimiser, dice = (
        torch.optim.AdamW(model.parameters(), fused=True),
        smp.losses.DiceLoss("multiclass", ignore_index=VOID),
    )
    half, start, steps = machine.has_bfloat16(images.device), time.monotonic(), 0
    while (done := (time.monotonic() - start) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = 1e-3 * (1 + math.cos(math.pi * done))
        rows = rng.choice(len(samples), 8, replace=False)
        x, y = (torch.cat([each[rows[:4]], each[rows[4:]].flip(-1)]) for each in (images, masks))
        with torch.autocast("cpu", enabled=half):
            logits = model(x.contiguous(memory_format=torch.channels_last)).float().contiguous()
        optimiser.zero_grad()
        (torch.nn.functional.cross_entropy(logits, y, ignore_index=VOID) + dice(logits, y)).backward()
        optimiser.step()
        steps += 1
    print(f"The peer took {steps} steps.")
    return export_module(model.eval().to(memory_format=torch.contiguous_format), images[:1], ["logits"])


def miou(samples, masks):
    truth, found = np.concatenate([s.mask.read().ravel() for s in samples]), np.concatenate([m.ravel() for m in masks])
    truth, found = truth[truth != VOID], found[truth != VOID]
    return np.mean(
        [((truth == c) & (found == c)).sum() / ((truth == c) | (found == c)).sum() for c in np.unique(truth)]
    )


def peer_masks(graph, size, samples):
    session = open_session(graph, usable_cores())
    for sample in samples:
        logits = torch.from_numpy(session.run(None, {"images": resized(read_image(sample.path), size)})[0])
        yield torch.nn.functional.interpolate(logits, sample.size[::-1], mode="bilinear")[0].argmax(0).numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--budget", default="5m")
    args = parser.parse_args()
    dataset = read_dataset(args.data)
    val, test = dataset.split("val"), dataset.split("test")
    size = tuple(32 * math.ceil(side / 32) for side in dataset.split("train")[0].size)
    ours, theirs, usage = args.out / "netwright", args.out / "peer.onnx", args.out / "netwright.json"
    args.out.mkdir(parents=True, exist_ok=True)
    if not ours.exists():
        command = ["-m", "netwright", "search", args.data, "--budget", args.budget, "--out", ours]
        usage.write_text(json.dumps(run_measured(command, args.out / "netwright.log")))
    if not theirs.exists():
        with machine.prepared(usable_cores()):
            theirs.write_bytes(train_peer(dataset, size, parse_duration(args.budget, unit="s", what="--budget")))

    entries = netwright.open_run(ours).models
    models, images = [netwright.load(entry.path) for entry in entries], [read_image(each.path) for each in val[:10]]
    *our_ms, peer_ms = latencies(
        [(m.path / "model.onnx", [letterbox(image, m.card.input_size)[0][None] for image in images]) for m in models]
        + [(theirs, [resized(image, size) for image in images])]
    )
    print(f"{'model':<28}{'val mIoU':>10}{'test mIoU':>11}{'ms':>8}{'peer ms / ms':>14}")
    peer_val, peer_test = (miou(samples, peer_masks(theirs, size, samples)) for samples in (val, test))
    print(f"{f'U-Net {size[0]}x{size[1]}':<28}{peer_val:10.3f}{peer_test:11.3f}{peer_ms:8.2f}")
    for entry, model, ms in zip(entries, models, our_ms, strict=True):
        score = miou(test, (found.mask for found in model.stream(sample.path for sample in test)))
        print(f"{entry.name:<28}{entry.score:10.3f}{score:11.3f}{ms:8.2f}{peer_ms / ms:14.1f}")
    print(
        "Netwright:", usage.read_text(), "\nThe peer's latency leaves out the choice of class. Netwright's includes it."
    )


if __name__ == "__main__":
    main()
