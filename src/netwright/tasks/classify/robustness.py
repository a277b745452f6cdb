"""White-box attacks on a classifier: FGSM (arXiv 1412.6572) and BIM (arXiv 1607.02533)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from netwright.data.dataset import Dataset
from netwright.nets.inputs import prepare
from netwright.nets.network import Network
from netwright.runtime.model import Model

BIM_STEPS = 20
_MOST_ATTACKED, _ATTACK_BATCH = 1000, 32  # images


def attack(network: Network, images: Tensor, labels: Tensor, epsilon: int, step: int, steps: int) -> Tensor:
    """uint8 [N, H, W, 3], each value moved by at most `epsilon` levels towards a higher loss. FGSM is one step."""
    x = images.float()
    low, high = (x - epsilon).clamp(min=0), (x + epsilon).clamp(max=255)
    for _ in range(steps):
        x.requires_grad_()
        loss = functional.cross_entropy(network(prepare(x, network.architecture))[0], labels, reduction="sum")
        (gradient,) = torch.autograd.grad(loss, x)
        x = (x.detach() + step * gradient.sign()).clamp(low, high)
    return x.to(torch.uint8)


def score_robustness(model: Model, network: Network, dataset: Dataset, split: str, epsilon: int) -> dict[str, Any]:
    """Gradients come from the torch weights, and the answers from model.onnx."""
    numbers = {name: i for i, name in enumerate(model.classes)}
    samples = [sample for sample in dataset.split(split) if dataset.classes[sample.labels[0]] in numbers]
    samples = [samples[i] for i in np.random.default_rng(0).permutation(len(samples))[:_MOST_ATTACKED]]
    attacks = {"clean": (0, 0), "fgsm": (epsilon, 1), "bim": (max(1, round(epsilon / 4)), BIM_STEPS)}
    right = dict.fromkeys(attacks, 0)
    for start in range(0, len(samples), _ATTACK_BATCH):
        some = samples[start : start + _ATTACK_BATCH]
        images = torch.from_numpy(np.stack([model.card.architecture.fitted(model.read(s.source)) for s in some]))
        labels = [numbers[dataset.classes[sample.labels[0]]] for sample in some]
        for name, (step, steps) in attacks.items():
            moved = attack(network, images, torch.tensor(labels), epsilon, step, steps).numpy()
            right[name] += int(np.equal([found.scores.argmax() for found in model.stream(moved)], labels).sum())
    accuracies = {name: count / max(1, len(samples)) for name, count in right.items()}
    return {"robustness": accuracies | {"epsilon": epsilon, "images": len(samples)}}
