"""Puts a run together, from a data set to a finished folder."""

import math
import random
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from netwright.core.architecture import Architecture
from netwright.core.errors import InputError
from netwright.core.parts import working_size
from netwright.data.augment import Flips
from netwright.data.cache import ImageCache
from netwright.data.dataset import Dataset, Note, Sample
from netwright.data.statistics import Statistics
from netwright.engine.clock import Clock
from netwright.engine.delivery import finish_all, write_front
from netwright.engine.descent import Descent
from netwright.engine.lab import Lab
from netwright.engine.ledger import Ledger
from netwright.engine.limit import Limit
from netwright.engine.plan import Plan
from netwright.engine.procedure import Means, Procedure
from netwright.engine.progress import Progress, Watcher
from netwright.engine.rounds import SharedRounds
from netwright.engine.trials import SeparateTrials
from netwright.nets.families import cached_weights, fetch_weights
from netwright.nets.network import Builder
from netwright.report.page import write_report
from netwright.runs.folder import claim
from netwright.spaces.auto_deeplab import AutoDeepLabSpace
from netwright.spaces.base import PublishedSpace, Space
from netwright.strategies.base import Strategy
from netwright.tasks.base import Task
from netwright.tasks.classify.task import Classifying
from netwright.tasks.detect.task import Detection
from netwright.tasks.embed.task import Embedding
from netwright.tasks.segment.task import Segmenting
from netwright.training import machine
from netwright.training.trainer import Trainer

_LEAST_SECONDS, _LEAST_PASSES = 6.0, 200  # a few steps, one score and one export: fixed, and in calls of the model
_WHOLE_PASSES = 10  # over all tiles of an image
_CACHE_MARGIN = 1.25  # room for augmentation to zoom in
_OF_ONE_IDENTITY = 10  # validation images, before each other identity has had its turn
_ERASED = 2  # pixels


@dataclass(frozen=True)
class Settings:
    out: Path
    make_space: Callable[[Statistics, float], Space]  # from the data's statistics and the budget's capacity
    make_strategy: Callable[[Space, float, int], Strategy[Architecture]]  # from the space, the trials and the seed
    limit: Limit
    differentiable: bool
    metric: str
    suppression: str
    trials: int | None
    flips: Flips | None  # None: measure which are safe
    device: torch.device
    threads: int
    timing_threads: int
    pretrained: bool
    seed: int


def run(dataset: Dataset, settings: Settings, clock: Clock, watcher: Watcher) -> None:
    """Everything that can be refused is checked before the folder is made."""
    with machine.prepared(settings.threads):
        with clock.spending("setup"):
            statistics = Statistics.of(dataset.split("train"))
            capacity = clock.budget * machine.steps_per_second(settings.device)
            space = settings.make_space(statistics, capacity)
            head = space.seeds()[0].head.kind
            plan = Plan.of(clock.budget, capacity, pretrained=settings.pretrained and bool(space.sources), head=head)
        weights = _weights(space, clock, watcher) if settings.pretrained else {}
        # The spill file goes on the run's own disk, since the system's temporary folder may be memory.
        disk = next(folder for folder in (settings.out, *settings.out.resolve().parents) if folder.is_dir())
        cache = ImageCache(
            round(_CACHE_MARGIN * space.max_side), dataset.pixel_range, folder=disk, threads=settings.threads
        )
        with closing(cache):
            with clock.spending("setup"):
                task = _task(dataset, statistics, cache, plan, settings)
                lab = Lab(
                    task=task,
                    builder=Builder(
                        len(task.identities if isinstance(task, Embedding) else dataset.classes), weights, settings.seed
                    ),
                    trainer=Trainer(task, dataset.split("train"), plan.recipe, settings.device, settings.seed),
                    cache=cache,
                    validation=(_by_identity if dataset.task == "embed" else _shuffled)(dataset.split("val")),
                    timing_threads=settings.timing_threads,
                    clock=clock,
                )
            seeds = settings.limit.fit_seeds(space, lab.time)
            slowest = max(seeds, key=seeds.__getitem__)
            _require_time(clock, seeds[slowest], lab.tiles(slowest))
            lab.choose_validation(slowest, seeds[slowest])
            store = claim(settings.out)
            notes = dataset.notes + _erased_objects(dataset, slowest)
            store.set_facts(
                data=dataset.path.resolve().name,
                images={name: len(samples) for name, samples in dataset.splits.items()},
                notes=[asdict(note) for note in notes],
                max_latency_ms=settings.limit.ms if math.isfinite(settings.limit.ms) else None,
                plan=asdict(plan),
                device=str(settings.device),
                pretrained=settings.pretrained,
                seed=settings.seed,
                notice=space.notice if isinstance(space, PublishedSpace) else None,
            )
            ledger = Ledger(store, lab, clock, watcher, settings.trials)
            for note in notes[len(dataset.notes) :]:
                ledger.say(f"{note.file} {note.message}")
            if slowest.tiling:
                ledger.say(f"predicting in tiles, about {lab.tiles(slowest)} for an image; latency is for all of them")
            means = Means(
                make_strategy=lambda trials: settings.make_strategy(space, trials, settings.seed),
                lab=lab,
                ledger=ledger,
                plan=plan,
                clock=clock,
                limit=settings.limit,
                flips=settings.flips,
                seed=settings.seed,
            )
            search = _procedure(space, means, settings)
            search.run(seeds)
            front = finish_all(lab, ledger, space, settings.limit, clock, search.finishing_seconds)
            store.set_facts(flips=lab.flips._asdict(), order=search.order.model_dump())
            write_front(settings.out, front, dataset, statistics, task.metric, lab, ledger, clock)
    write_report(settings.out)


def _task(dataset: Dataset, statistics: Statistics, cache: ImageCache, plan: Plan, settings: Settings) -> Task:
    if dataset.task == "classify":
        return Classifying(cache)
    if dataset.task == "embed":
        return Embedding(dataset.split("train"), cache, settings.metric)
    if dataset.task == "segment":
        return Segmenting(dataset, statistics, cache, plan.least_crop)
    return Detection(
        dataset, statistics, cache, plan.least_crop, metric=settings.metric, suppression=settings.suppression
    )


def _procedure(space: Space, means: Means, settings: Settings) -> Procedure[Any]:
    if settings.differentiable and isinstance(space, AutoDeepLabSpace):
        return Descent(space, means)
    return SeparateTrials(space, means) if isinstance(space, PublishedSpace) else SharedRounds(space, means)


def _require_time(clock: Clock, latency_ms: float, tiles: int) -> None:
    work = _LEAST_SECONDS + (_LEAST_PASSES / tiles + _WHOLE_PASSES * (tiles > 1)) * latency_ms / 1000
    if clock.remaining < work:
        raise InputError(
            f"--budget {clock.budget:g}s is too short: setting up took {clock.elapsed:.0f} s on this machine. "
            f"The least that can deliver a model is about {math.ceil(1.3 * (clock.elapsed + work))}s."
        )


def _shuffled(samples: list[Sample]) -> list[Sample]:
    """Any first part of the result is a fair subset, and has some objects."""
    shuffled = random.Random(0).sample(samples, len(samples))
    shuffled.insert(0, shuffled.pop(next(i for i, sample in enumerate(shuffled) if sample.objects)))
    return shuffled


def _by_identity(samples: list[Sample]) -> list[Sample]:
    """Any first part of the result has several images of each of several identities, where there are any."""
    groups = defaultdict(list)
    for sample in _shuffled(samples):
        groups[int(sample.labels[0])].append(sample)
    order = sorted(groups.values(), key=lambda group: len(group) == 1)
    turns = range(0, max(map(len, order)), _OF_ONE_IDENTITY)
    return [sample for start in turns for group in order for sample in group[start : start + _OF_ONE_IDENTITY]]


def _weights(space: Space, clock: Clock, watcher: Watcher) -> dict[str, Path]:
    families = space.sources
    if missing := [family for family in families if not cached_weights(family)]:
        watcher(Progress(clock.elapsed, clock.budget, "setup", message=f"downloading weights for {', '.join(missing)}"))
    with clock.stopped():
        return {family: fetch_weights(family) for family in families}


def _erased_objects(dataset: Dataset, architecture: Architecture) -> list[Note]:
    if dataset.task != "detect":
        return []
    sizes = [
        (s.boxes[:, 2:] - s.boxes[:, :2]).min(1)
        * working_size(s.size, architecture.size, architecture.tiling)[0]
        / s.size[0]
        for s in dataset.split("train")
    ]
    count, total = sum(int((each < _ERASED).sum()) for each in sizes), sum(map(len, sizes))
    message = f"has {count} of {total} training boxes under {_ERASED} pixels wide at the first guess's scale"
    return [Note("tiny", str(dataset.path), message)] if count else []
