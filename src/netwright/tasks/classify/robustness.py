"""White-box attacks on a classifier: FGSM (arXiv 1412.6572) and BIM (arXiv 1607.02533)."""

import torch
from torch import Tensor
from torch.nn import functional

from netwright.nets.inputs import prepare
from netwright.nets.network import Network

BIM_STEPS = 20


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
