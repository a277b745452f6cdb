"""Training for a number of steps rather than a time, for comparisons that speed should not decide."""

import time

import torch

from netwright.data.augment import Flips
from netwright.data.cache import ImageCache
from netwright.data.reading import read_dataset
from netwright.nets.network import Builder
from netwright.training import machine
from netwright.training.sharing import SharedWeights
from netwright.training.trainer import LRSchedule, Recipe, Trainer

NO_FLIPS, FROM_SCRATCH = Flips(), Recipe(batch_size=32, learning_rate=4e-3, backbone_rate=1, frozen_start=False)


def prepare(data):
    dataset = read_dataset(data)
    return dataset, ImageCache(1024, dataset.pixel_range, folder=None, threads=2)


def trained(task, dataset, architecture, classes, steps, seed, *, flips=NO_FLIPS, recipe=FROM_SCRATCH, weights=None):
    with machine.prepared(torch.get_num_threads()):
        trainer = Trainer(task, dataset.split("train"), recipe, torch.device("cpu"), seed)
        learner = trainer.register(Builder(classes, weights, seed).build(architecture), SharedWeights())
        schedule = LRSchedule(time.monotonic(), time.monotonic() + 1e7, steps)
        trainer.train({learner: 1}, schedule, schedule.end, flips, lambda: None)
        if learner.failure:
            print(learner.failure)
        return trainer.recalibrate_batch_norm(learner, max(12, 96 // recipe.batch_size), flips)
