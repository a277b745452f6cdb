"""Trains single architectures for a number of steps, so that variants compare on any machine."""

import math
import time

import torch

from netwright.data.augment import Flips
from netwright.data.cache import ImageCache
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.nets.families import fetch_weights
from netwright.nets.network import Builder
from netwright.tasks.detect.task import Detection
from netwright.training.sharing import SharedWeights
from netwright.training.trainer import Recipe, Schedule, Trainer

FLIPS = Flips(horizontal=True)


def load(data):
    dataset = read_dataset(data)
    cache = ImageCache(1024, dataset.pixel_range, folder=None, threads=2)
    return dataset, Detection(dataset, Statistics.of(dataset.split("train")), cache, 128)


def train(dataset, task, architecture, *, steps, batch, seed):
    """The network ready to predict, and the seconds that its steps took."""
    source = architecture.backbone.source
    builder = Builder(len(dataset.classes), {source: fetch_weights(source)} if source else {}, seed)
    recipe = Recipe(batch, 4e-3, 0.4 if source else 1.0, frozen_start=bool(source))
    trainer = Trainer(task, dataset.split("train"), recipe, torch.device("cpu"), seed)
    learner, start = trainer.enrol(builder.build(architecture), SharedWeights()), time.monotonic()
    trainer.train({learner: 1}, Schedule(start, math.inf, steps), math.inf, FLIPS, lambda: None)
    seconds = time.monotonic() - start
    return trainer.settle(learner, 96 // batch, FLIPS), seconds
