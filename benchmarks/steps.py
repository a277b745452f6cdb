"""Training for a number of steps rather than a time, for comparisons that speed should not decide."""

import math
import time

import torch

from netwright.core.recipe import Recipe
from netwright.data.augment import NO_FLIPS, Flips
from netwright.data.cache import ImageCache
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.nets.hub import fetch_weights
from netwright.nets.network import Builder
from netwright.training.device import prepared
from netwright.training.schedule import LRSchedule
from netwright.training.sharing import SharedWeights
from netwright.training.trainer import Trainer

FROM_SCRATCH, PRETRAINED = Recipe(batch_size=32), Recipe(backbone_rate=0.4, frozen_start=True)
MIRRORED = Flips(horizontal=True)


def load_task(data, recipe, **options):
    dataset = read_dataset(data)
    cache = ImageCache(1024, dataset.pixel_range, folder=None, threads=2)
    return dataset.spec.load("training")(dataset, Statistics.of(dataset.split("train")), cache, recipe, **options)


def start(task, architecture, seed, flips):
    """A trainer and its one learner."""
    weights = {source: fetch_weights(source)} if (source := architecture.backbone.source) else {}
    trainer = Trainer(task, torch.device("cpu"), seed, time.monotonic)
    trainer.flips = flips
    return trainer, trainer.register(Builder(task.num_classes, weights, seed).build(architecture), SharedWeights())


def take_steps(trainer, learner, steps):
    trainer.train({learner: 1}, LRSchedule(time.monotonic(), time.monotonic() + 1e7, steps), math.inf, lambda: None)
    assert not learner.failure, learner.failure


def trained(task, architecture, steps, seed, flips=NO_FLIPS):
    """The network, ready to predict."""
    with prepared(torch.get_num_threads()):
        trainer, learner = start(task, architecture, seed, flips)
        take_steps(trainer, learner, steps)
        return trainer.recalibrate_batch_norm(learner, max(12, 96 // task.recipe.batch_size))
