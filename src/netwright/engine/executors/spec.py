"""All that training needs, as plain values that can travel to a worker."""

from dataclasses import dataclass
from pathlib import Path

import torch

from netwright.core.architecture import Architecture
from netwright.core.machine import usable_memory
from netwright.core.recipe import Recipe
from netwright.data.cache import ImageCache
from netwright.data.dataset import Dataset
from netwright.data.statistics import Statistics
from netwright.engine.budget import Budget
from netwright.engine.policy import SearchPolicy
from netwright.engine.weight_store import WeightStore
from netwright.nets.network import Builder
from netwright.training.distillation import Distiller
from netwright.training.packing import unpack
from netwright.training.trainer import Trainer

_CACHE_BYTES = 1 << 28


@dataclass(frozen=True)
class TrainingSpec:
    dataset: Dataset  # without its test split
    statistics: Statistics
    recipe: Recipe
    policy: SearchPolicy
    max_side: int  # of cached images
    metric: str
    suppression: str
    weights: dict[str, Path]  # pretrained, by family
    start: bytes | None  # of a model to fine-tune
    seed: int
    teacher: Architecture | None = None

    def cache(self, folder: Path | None, threads: int) -> ImageCache:
        memory = int(min(_CACHE_BYTES, usable_memory() / 16))
        return ImageCache(self.max_side, self.dataset.pixel_range, folder=folder, threads=threads, memory=memory)

    def build(self, cache: ImageCache, device: torch.device, budget: Budget) -> WeightStore:
        kind = self.dataset.spec.load("training")
        task = kind(self.dataset, self.statistics, cache, self.recipe, metric=self.metric, suppression=self.suppression)
        start, trainer = unpack(self.start) if self.start else None, Trainer(task, device, self.seed, budget.now)
        builder = Builder(task.num_classes, self.weights, self.seed, start, self.teacher)
        if self.teacher and self.teacher.image_level and self.recipe.distillation:
            trainer.distiller = Distiller(builder.build(self.teacher).to(device), task.features)
        return WeightStore(trainer, builder, budget, self.policy)
