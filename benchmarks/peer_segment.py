"""The peers for segmentation, from segmentation_models.pytorch, and the score by which they are compared: mIoU."""

import math
import time

import numpy as np
import torch
from harness import peer_input
from PIL import Image

from netwright.core.images import VOID, read_image
from netwright.core.machine import usable_cores
from netwright.deploy.export import export_module
from netwright.nets.families import FAMILIES
from netwright.runtime.session import open_session
from netwright.training.device import has_bfloat16, prepared


def train(dataset, entrant, size, folder):
    """Its model is a decoder and a backbone family, such as unet_resnet18. AdamW at 2e-3 with cosine decay, batch 8,
    flips, and cross-entropy plus Dice."""
    import segmentation_models_pytorch as smp

    model, seconds, seed = entrant.model, entrant.seconds, entrant.seed
    samples, rng = dataset.split("train"), np.random.default_rng(seed)
    images = torch.from_numpy(np.concatenate([graph_input(read_image(sample.path), size) for sample in samples]))
    masks = [Image.fromarray(sample.mask.read()).resize(size, Image.Resampling.NEAREST) for sample in samples]
    masks = torch.from_numpy(np.stack(masks)).long()
    torch.manual_seed(seed)
    decoder, family = model.split("_")
    network = smp.create_model(decoder, f"tu-{FAMILIES[family].timm_name}", True, classes=len(dataset.classes))
    network.to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    dice = smp.losses.DiceLoss("multiclass", ignore_index=VOID)
    half, start = has_bfloat16(images.device), time.monotonic()
    with prepared(usable_cores()):
        while (done := (time.monotonic() - start) / seconds) < 1:
            optimiser.param_groups[0]["lr"] = 1e-3 * (1 + math.cos(math.pi * done))
            rows = rng.choice(len(samples), 8, replace=False)
            x, y = (torch.cat([each[rows[:4]], each[rows[4:]].flip(-1)]) for each in (images, masks))
            with torch.autocast("cpu", enabled=half):
                logits = network(x.contiguous(memory_format=torch.channels_last)).float().contiguous()
            optimiser.zero_grad()
            (torch.nn.functional.cross_entropy(logits, y, ignore_index=VOID) + dice(logits, y)).backward()
            optimiser.step()
    network.eval().to(memory_format=torch.contiguous_format)
    (folder / "peer.onnx").write_bytes(export_module(network, images[:1], ["logits"]))
    return seconds


def graph_input(image, size):
    return (peer_input(np.asarray(image.resize(size, Image.Resampling.BILINEAR))) - 0.45) / 0.225


def peer_score(graph, size, samples, classes):
    session, masks = open_session(graph, usable_cores()), []
    for sample in samples:
        logits = torch.from_numpy(session.run(None, {"images": graph_input(read_image(sample.path), size)})[0])
        masks.append(torch.nn.functional.interpolate(logits, sample.size[::-1], mode="bilinear")[0].argmax(0).numpy())
    return miou(samples, masks)


def own_score(model, samples, classes):
    return miou(samples, (found.mask for found in model.stream(sample.path for sample in samples)))


def miou(samples, masks):
    truth, found = np.concatenate([s.mask.read().ravel() for s in samples]), np.concatenate([m.ravel() for m in masks])
    truth, found = truth[truth != VOID], found[truth != VOID]
    return float(
        np.mean([((truth == c) & (found == c)).sum() / ((truth == c) | (found == c)).sum() for c in np.unique(truth)])
    )
