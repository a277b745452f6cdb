"""All that training needs, as plain values that can travel to a worker."""

from dataclasses import dataclass
from pathlib import Path

import torch

from netwright.data.cache import ImageCache
from netwright.data.dataset import Dataset
from netwright.data.statistics import Statistics
from netwright.engine.plan import Plan
from netwright.nets.network import Builder
from netwright.tasks.base import Task
from netwright.tasks.classify.task import Classifying
from netwright.tasks.detect.task import Detection
from netwright.tasks.embed.task import Embedding
from netwright.tasks.segment.task import Segmenting
from netwright.training.packing import unpack
from netwright.training.trainer import Trainer


@dataclass(frozen=True)
class Kit:
    dataset: Dataset  # without its test split
    statistics: Statistics
    plan: Plan
    max_side: int  # of cached images
    metric: str
    suppression: str
    weights: dict[str, Path]  # pretrained, by family
    start: bytes | None  # of a model to fine-tune
    seed: int

    def cache(self, folder: Path | None, threads: int) -> ImageCache:
        return ImageCache(self.max_side, self.dataset.pixel_range, folder=folder, threads=threads)

    def equip(self, cache: ImageCache, device: torch.device) -> tuple[Task, Builder, Trainer]:
        task = self._task(cache)
        classes = len(task.identities if isinstance(task, Embedding) else self.dataset.classes)
        builder = Builder(classes, self.weights, self.seed, unpack(self.start) if self.start else None)
        return task, builder, Trainer(task, self.dataset.split("train"), self.plan.recipe, device, self.seed)

    def _task(self, cache: ImageCache) -> Task:
        dataset, statistics, crop = self.dataset, self.statistics, self.plan.least_crop
        if dataset.task == "classify":
            return Classifying(dataset.classes, cache)
        if dataset.task == "embed":
            return Embedding(dataset.split("train"), dataset.classes, cache, self.metric)
        if dataset.task == "segment":
            return Segmenting(dataset, statistics, cache, crop)
        return Detection(dataset, statistics, cache, crop, metric=self.metric, suppression=self.suppression)
