"""A foundation model's features as a second target for a classifier's own."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from netwright.data.dataset import Sample
from netwright.data.uploading import upload
from netwright.nets.network import Network
from netwright.nets.seeding import seeded
from netwright.tasks.features import FeatureCache


class Distiller:
    """The student sees augmented images, and the teacher saw each once as it is."""

    def __init__(self, teacher: Network, features: FeatureCache) -> None:
        self.teacher, self._features = teacher, features

    def adapter(self, student: Network) -> nn.Module:
        """From the student's channels to the teacher's. It is trained with the student, and not delivered."""
        with seeded(0):
            return nn.Linear(student.backbone.channels[-1], self.teacher.backbone.channels[-1])

    def loss(self, adapter: nn.Module, maps: Sequence[Tensor], samples: Sequence[Sample]) -> Tensor:
        """The cosine distance. What the batch's images have in common is taken out, since it is most of each."""
        rows = [i for i, each in enumerate(samples) if each in self._features or not self._features.full]
        if len(rows) < 2:
            return torch.zeros((), device=maps[-1].device)
        wanted = self._features.get(self.teacher, [samples[i] for i in rows]).flatten(1)
        own = adapter(maps[-1].mean((2, 3))[upload(rows, wanted.device)]).float()
        return (1 - functional.cosine_similarity(own, wanted - wanted.mean(0))).mean()
