"""The peers for classification, from timm, and the score by which they are compared: accuracy."""

import math
import time

import numpy as np
import timm
import torch
from torchvision.transforms import v2

from netwright.core.images import stretched
from netwright.core.machine import usable_cores
from netwright.deploy.export import export_module
from netwright.nets.families import timm_name
from netwright.runtime.session import open_session
from netwright.training.device import has_bfloat16, prepared

NORMALISE = v2.Compose(
    [v2.ToDtype(torch.float32, scale=True), v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
)


def train(dataset, entrant, size, folder):
    """Its model is a backbone family to fine-tune, or dinov2 for a linear probe, which takes what time it needs."""
    torch.manual_seed(entrant.seed)
    probed, start = entrant.model == "dinov2", time.monotonic()
    options = {"img_size": size} if probed else {}
    network = timm.create_model(timm_name(entrant.model), True, num_classes=len(dataset.classes), **options)
    with prepared(usable_cores()):
        if probed:
            probe(network.eval(), *(load(dataset.split(name), size) for name in ("train", "val")))
        else:
            fine_tune(network.to(memory_format=torch.channels_last), *load(dataset.split("train"), size), entrant)
    seconds, example = time.monotonic() - start, torch.zeros(1, 3, *size)
    network.eval().to(memory_format=torch.contiguous_format)
    (folder / "peer.onnx").write_bytes(export_module(network, example, ["logits"]))
    return seconds


def fine_tune(network, images, labels, entrant):
    """AdamW at 1e-3 with warm-up and cosine decay, batch 32, padded crops, flips and label smoothing."""
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    augment = v2.Compose([v2.RandomCrop(entrant.side, padding=entrant.side // 8), v2.RandomHorizontalFlip()])
    half, start = has_bfloat16(images.device), time.monotonic()
    while (done := (time.monotonic() - start) / entrant.seconds) < 1:
        rate = 5e-4 * entrant.rate * (1 + math.cos(math.pi * done)) * min(1, 0.02 + done / 0.03)
        optimiser.param_groups[0]["lr"], rows = rate, torch.randint(len(images), (32,))
        x = NORMALISE(torch.stack([augment(images[row]) for row in rows]))
        with torch.autocast("cpu", enabled=half):
            logits = network(x.contiguous(memory_format=torch.channels_last)).float()
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, labels[rows], label_smoothing=0.1).backward()
        optimiser.step()


@torch.no_grad()
def probe(network, training, validation):
    """Logistic regression on the class token, with the regularisation that does best on validation data."""
    from sklearn.linear_model import LogisticRegression

    def tokens(images, labels):
        return torch.cat([network.forward_features(NORMALISE(x))[:, 0] for x in images.split(8)]), labels

    training, validation = tokens(*training), tokens(*validation)
    fits = [LogisticRegression(alpha=each, max_iter=2000).fit(*training) for each in (1000, 100, 10, 1, 0.1)]
    best = max(fits, key=lambda each: each.score(*validation))
    network.head.weight[-len(best.coef_) :], network.head.weight[: -len(best.coef_)] = torch.tensor(best.coef_), 0
    network.head.bias[-len(best.coef_) :] = torch.tensor(best.intercept_)  # two classes get one row


def load(samples, size):
    pixels = torch.from_numpy(np.stack([stretched(each.read(None), size) for each in samples]))
    return pixels.permute(0, 3, 1, 2), torch.tensor([each.labels[0] for each in samples])


def graph_input(image, size):
    return NORMALISE(torch.tensor(stretched(image, size)).permute(2, 0, 1)[None]).contiguous().numpy()


def peer_score(graph, size, samples, classes):
    session = open_session(graph, usable_cores())
    answers = (session.run(None, {"images": graph_input(each.read(None), size)})[0].argmax() for each in samples)
    return float(np.mean([answer == each.labels[0] for answer, each in zip(answers, samples, strict=True)]))


def own_score(model, samples, classes):
    found = model.stream(each.source for each in samples)
    return float(np.mean([x.label == classes[each.labels[0]] for x, each in zip(found, samples, strict=True)]))
