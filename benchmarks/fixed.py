"""Trains single detectors for a number of steps, so that variants compare on any machine."""

import time

from steps import prepare, trained

from netwright.core.recipe import Recipe
from netwright.data.augment import Flips
from netwright.data.statistics import Statistics
from netwright.nets.families import fetch_weights
from netwright.tasks.detect.task import DetectionTask
from netwright.training.trainer import Recipe

FLIPS = Flips(horizontal=True)


def load(data):
    dataset, cache = prepare(data)
    return dataset, DetectionTask(dataset, Statistics.of(dataset.split("train")), cache, Recipe(least_crop=128))


def train(dataset, task, architecture, *, steps, batch, seed):
    """The network ready to predict, and the seconds that its steps took."""
    source = architecture.backbone.source
    weights = {source: fetch_weights(source)} if source else {}
    recipe = Recipe(batch, 4e-3, 0.4 if source else 1.0, frozen_start=bool(source))
    start = time.monotonic()
    network = trained(
        task, dataset, architecture, len(dataset.classes), steps, seed, flips=FLIPS, recipe=recipe, weights=weights
    )
    return network, time.monotonic() - start
