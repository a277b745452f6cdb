"""Puts a run together from its data, or takes it up from its store, and runs it to the end."""

import math
import random
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from netwright.cluster.crew import Crew
from netwright.core.architecture import Architecture
from netwright.core.errors import InputError
from netwright.core.files import Value
from netwright.core.parts import working_size
from netwright.data.dataset import Dataset, Note, Sample
from netwright.data.fingerprint import Fingerprint
from netwright.data.provenance import Provenance
from netwright.data.statistics import Statistics
from netwright.deploy.timing import describe_machine
from netwright.engine import resuming
from netwright.engine.advisor import Advisor
from netwright.engine.checkpoint import START, Checkpoint
from netwright.engine.clock import Clock
from netwright.engine.descent import Descent
from netwright.engine.foreman import Foreman
from netwright.engine.kit import Kit
from netwright.engine.lab import Lab, Target
from netwright.engine.ledger import Ledger
from netwright.engine.limit import Limit
from netwright.engine.plan import Plan
from netwright.engine.position import Position
from netwright.engine.procedure import Means, Procedure
from netwright.engine.progress import Progress, Watcher
from netwright.engine.publishing import Publisher
from netwright.engine.rounds import SharedRounds
from netwright.engine.stopping import StoppedError, stoppable
from netwright.engine.trials import SeparateTrials
from netwright.engine.workshop import Workshop
from netwright.nets.families import cached_weights, fetch_weights
from netwright.runs import specimens
from netwright.runs.notes import shareable
from netwright.runs.store import Store
from netwright.runtime.card import Latency
from netwright.spaces.auto_deeplab import AutoDeepLabSpace
from netwright.spaces.base import PublishedSpace, Space
from netwright.strategies.base import Strategy
from netwright.training import machine
from netwright.training.packing import pack
from netwright.training.transfer import transferred

_LEAST_SECONDS, _LEAST_PASSES = 6.0, 200  # a few steps, one score and one export: fixed, and in calls of the model
_WHOLE_PASSES = 10  # over all tiles of an image
_CACHE_MARGIN = 1.25  # room for augmentation to zoom in
_OF_ONE_IDENTITY = 10  # validation images, before each other identity has had its turn
_ERASED = 2  # pixels


@dataclass(frozen=True)
class Settings:
    name: str  # of the data
    make_space: Callable[[Statistics, float], Space]  # from the data's statistics and the budget's capacity
    make_strategy: Callable[[Space, float, int], Strategy[Architecture]]  # from the space, the trials and the seed
    limit: Limit
    target: Target
    separate: bool  # whether candidates train separately, so that workers multiply the trials
    differentiable: bool
    metric: str
    suppression: str
    trials: int | None
    flips: tuple[bool, bool] | None  # None: measure which are safe
    device: torch.device
    threads: int
    crew: Crew | None
    pretrained: bool
    model: Path | None  # to fine-tune
    int8: bool
    seed: int
    pictures: bool
    provenance: Provenance


class Setup(Value):
    """What was measured when the run began. A resumed run keeps it, so that its space and its scores stay the same."""

    worker_seconds: float
    capacity: float
    seeds: tuple[tuple[Architecture, float], ...]
    validation: tuple[int, int]  # images for final scores, and for proxy scores


def run(dataset: Dataset, settings: Settings, store: Store, clock: Clock, watcher: Watcher) -> None:
    """Whatever can be refused is checked before the store has a setup."""
    setup, crew = store.value("setup", Setup), settings.crew
    dataset = replace(dataset, pairs={}, unassigned=[])
    with machine.prepared(settings.threads), clock.spending("setup"):
        statistics = Statistics.of(dataset.split("train"))
        seconds, capacity = (setup.worker_seconds, setup.capacity) if setup else _capacity(settings, clock)
        space = settings.make_space(statistics, capacity)
        pretrained = settings.pretrained and bool(space.sources or settings.model)
        kit = Kit(
            dataset=replace(dataset, splits={name: dataset.splits[name] for name in ("train", "val")}, notes=[]),
            statistics=statistics,
            plan=Plan.of(seconds, capacity, pretrained=pretrained, head=space.seeds()[0].head.kind),
            max_side=round(_CACHE_MARGIN * space.max_side),
            metric=settings.metric,
            suppression=settings.suppression,
            weights=_weights(space, clock, watcher) if settings.pretrained and not settings.model else {},
            start=_start(settings.model, space, dataset, Checkpoint(store.folder), fresh=setup is None),
            seed=settings.seed,
        )
        # The spill file goes on the run's own disk, since the system's temporary folder may be memory.
        with closing(kit.cache(store.folder, settings.threads)) as cache:
            tools = kit.equip(cache, settings.device)
            workshop = Foreman(*tools, clock, crew) if crew else Workshop(*tools, clock)
            validation = (_by_identity if dataset.task == "embed" else _shuffled)(dataset.split("val"))
            lab = Lab(workshop, cache, validation, settings.target, clock)
            if crew:
                crew.pace()  # workers that are still starting would disturb the timing
            resumed = setup is not None
            setup = setup or _set_up(space, lab, settings, clock, seconds, capacity)
            lab.use_validation(*setup.validation)
            if not resumed:
                _open_store(store, setup, dataset, kit, space, lab, settings, clock, watcher)
            if isinstance(workshop, Foreman):
                workshop.brief(kit, lab.proxy)
            position = store.value("position", Position)
            assert position
            with stoppable() as stop, clock.spending("other"):
                ledger = Ledger(store, position, workshop, clock, _with_news(watcher, crew), settings.trials, stop)
                advisor = Advisor(lambda trials: settings.make_strategy(space, trials, settings.seed), space, ledger)
                means = Means(advisor, workshop, lab, ledger, kit.plan, clock, settings.limit, settings.int8)
                search = _procedure(space, means, settings)
                try:
                    if resumed:
                        resuming.take_up(means, _machine(settings.target), setup.seeds)
                    search.run({seed: ms * position.slowdown for seed, ms in setup.seeds})
                except StoppedError:
                    ledger.show("interrupted: saving, and exporting the best models so far")
                    ledger.save()
                    if crew:
                        crew.close()  # their jobs would disturb the timing
                Publisher(kit, space, means, settings.provenance, settings.pictures).deliver(search.finishing_seconds)
                if stop.is_set():
                    raise KeyboardInterrupt


def _capacity(settings: Settings, clock: Clock) -> tuple[float, float]:
    """Seconds of one worker's time that the budget is worth, and the small training steps that fit in those.
    Workers that train the same weights add larger batches rather than more steps, which is worth less."""
    crew = settings.crew
    seconds = clock.budget * (crew.size if crew else 1) ** (1 if settings.separate else 0.5)
    return seconds, seconds * (crew.pace() if crew else machine.steps_per_second(settings.device))


def _set_up(space: Space, lab: Lab, settings: Settings, clock: Clock, seconds: float, capacity: float) -> Setup:
    seeds = settings.limit.fit_seeds(space, lab.time)
    slowest = max(seeds, key=seeds.__getitem__)
    latency, tiles = lab.time(slowest, here=True) if settings.target.profile else seeds[slowest], lab.tiles(slowest)
    work = _LEAST_SECONDS + (_LEAST_PASSES / tiles + _WHOLE_PASSES * (tiles > 1)) * latency / 1000
    if clock.remaining < work:
        raise InputError(
            f"--budget {clock.budget:g}s is too short: setting up took {clock.elapsed:.0f} s on this machine. "
            f"The least that can deliver a model is about {math.ceil(1.3 * (clock.elapsed + work))}s."
        )
    validation = lab.affordable_validation(slowest, latency)
    return Setup(worker_seconds=seconds, capacity=capacity, seeds=tuple(seeds.items()), validation=validation)


def _open_store(
    store: Store,
    setup: Setup,
    dataset: Dataset,
    kit: Kit,
    space: Space,
    lab: Lab,
    settings: Settings,
    clock: Clock,
    watcher: Watcher,
) -> None:
    slowest, shown = max(setup.seeds, key=lambda seed: seed[1])[0], lab.validation[: specimens.COUNT]
    erased = _erased_objects(dataset, slowest)
    if settings.pictures:
        specimens.keep(store, zip(lab.cache.get(shown), (each.size for each in shown), strict=True), slowest.tiling)
    store.set_facts(
        setup=setup,
        fingerprint=Fingerprint.of(dataset),
        position=Position(
            budget=clock.budget,
            seconds=clock.breakdown(),
            start=clock.elapsed,
            flips=settings.flips,
            machine=_machine(settings.target).replace(ms=resuming.yardstick(setup.seeds)[1]),
        ),
        data=settings.name,
        task=dataset.task,
        metric=settings.metric,
        images={name: len(samples) for name, samples in dataset.splits.items()},
        notes=shareable([asdict(note) for note in dataset.notes + erased], dataset.task),
        pictures=settings.pictures,
        provenance=settings.provenance,
        max_latency_ms=settings.limit.ms if math.isfinite(settings.limit.ms) else None,
        plan=asdict(kit.plan),
        device=str(settings.device),
        pretrained=settings.pretrained,
        seed=settings.seed,
        notice=space.notice if isinstance(space, PublishedSpace) else None,
    )
    store.commit()
    tiles = [f"predicting in tiles, about {lab.tiles(slowest)} for an image; latency is for all of them"]
    for message in [f"{note.file} {note.message}" for note in erased] + tiles * bool(slowest.tiling):
        watcher(Progress(clock.elapsed, clock.budget, "setup", message=message))


def _machine(target: Target) -> Latency:
    return target.profile.machine if target.profile else describe_machine(target.runtime, target.threads)


def _with_news(watcher: Watcher, crew: Crew | None) -> Watcher:
    def watch(progress: Progress) -> None:
        while crew and not crew.news.empty():
            watcher(replace(progress, message=crew.news.get()))
        watcher(progress)

    return watch


def _procedure(space: Space, means: Means, settings: Settings) -> Procedure[Any]:
    if settings.differentiable and isinstance(space, AutoDeepLabSpace):
        return Descent(space, means)
    return SeparateTrials(space, means) if isinstance(space, PublishedSpace) else SharedRounds(space, means)


def _start(model: Path | None, space: Space, dataset: Dataset, checkpoint: Checkpoint, *, fresh: bool) -> bytes | None:
    """The run keeps its own copy, and so outlives the model that it fine-tunes."""
    if model and fresh:
        checkpoint.save(START, transferred(model, space.seeds()[0], dataset.classes))
    return pack(checkpoint.load(START)) if model else None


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
