"""The losses that train an embedding by classifying identities."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from netwright.core.image_level import LOSSES, Loss
from netwright.nets.exclusive import exclusive_regularization

_MARGINS = {"sphereface": 4.0, "cosface": 0.35, "arcface": 0.5}
_CENTER_WEIGHT, _CENTER_RATE = 0.003, 0.5
_SPHEREFACE_STEPS = 28_000  # of the run for which its annealing was published
_MOST_EXACT = 2048  # classes, beyond which the regulariser covers only those in the batch


class IdentityLoss(nn.Module):
    """Holds a vector for each class, so give its parameters to the optimiser.

    `scale` is the embeddings' norm. By default, CosFace and ArcFace take one that suits the number of classes, and
    the others keep the embeddings' own. `exclusive` is the weight of RegularFace's regulariser. With it, the class
    vectors are put back on the unit sphere before each training step; `exact` makes it cover every class each time.
    """

    centers: Tensor | None

    def __init__(
        self,
        dimension: int,
        classes: int,
        loss: Loss = "cosface",
        *,
        margin: float | None = None,
        scale: float | None = None,
        exclusive: float = 0.0,
        exact: bool | None = None,
    ) -> None:
        super().__init__()
        if loss not in LOSSES:
            raise ValueError(f"loss cannot be {loss!r}. Choose from: {', '.join(LOSSES)}.")
        self.loss, self.exclusive, self.exact = loss, exclusive, classes <= _MOST_EXACT if exact is None else exact
        self.margin = _MARGINS.get(loss, 0.0) if margin is None else margin
        self.scale = scale or (min(64, max(12, 3 * math.log(classes))) if loss in ("cosface", "arcface") else None)
        self.weight = nn.Parameter(torch.randn(classes, dimension).div_(math.sqrt(dimension)))
        self.bias = nn.Parameter(torch.zeros(classes)) if loss in ("softmax", "center") else None
        self.register_buffer("centers", torch.zeros(classes, dimension) if loss == "center" else None)
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, embeddings: Tensor, labels: Tensor, progress: float | None = None) -> Tensor:
        """SphereFace anneals by its steps. `progress`, from 0 to 1, slows that for runs longer than the paper's."""
        learning, steps = self.training and torch.is_grad_enabled(), self.get_buffer("steps")
        if learning and self.exclusive:
            self.weight.data.div_(self.weight.data.norm(dim=1, keepdim=True))
        with torch.autocast(embeddings.device.type, enabled=False):
            x = embeddings.to(self.weight.dtype)
            step = steps if progress is None else steps.clamp(max=progress * _SPHEREFACE_STEPS)
            total = functional.cross_entropy(self.logits(x, labels, annealing(step)), labels)
            if self.centers is not None:
                offsets = x - self.centers[labels]
                total = total + _CENTER_WEIGHT / 2 * offsets.square().sum(1).mean()
                if learning:
                    counts = (labels[:, None] == labels).sum(1, keepdim=True)
                    self.centers.index_add_(0, labels, _CENTER_RATE * offsets.detach() / (1 + counts))
            if self.exclusive:
                total = total + self.exclusive * exclusive_regularization(
                    self.weight, None if self.exact else labels.unique()
                )
        steps += learning
        return total

    def logits(self, x: Tensor, labels: Tensor | None = None, blend: Tensor | float = 0.0) -> Tensor:
        """Without `labels`, there is no margin. `blend` is SphereFace's weight on the plain cosine."""
        if self.bias is not None:
            return functional.linear(self.scale * functional.normalize(x) if self.scale else x, self.weight, self.bias)
        cosines = functional.normalize(x) @ self.weight.T / self.weight.norm(dim=1).clamp(min=1e-12)
        if labels is not None and self.loss != "angular":
            cosines = cosines.scatter(1, labels[:, None], self._harder(cosines.gather(1, labels[:, None]), blend))
        return cosines * (self.scale or x.norm(dim=1, keepdim=True))

    def _harder(self, cosines: Tensor, blend: Tensor | float) -> Tensor:
        m = self.margin
        if self.loss == "cosface":
            return cosines - m
        angles = cosines.clamp(-1 + 1e-6, 1 - 1e-6).acos()
        if self.loss == "arcface":
            return torch.where(angles + m < math.pi, (angles + m).cos(), cosines - m * math.sin(m))
        turns = (m * angles.detach() / math.pi).floor()
        return (blend * cosines + (1 - 2 * (turns % 2)) * (m * angles).cos() - 2 * turns) / (1 + blend)


def annealing(step: Tensor) -> Tensor:
    """SphereFace's lambda."""
    return (1000 / (1 + 0.12 * step)).clamp(min=5)
