"""Puts a run together from its data, or takes it up from its store, and runs it to the end."""

from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from netwright.cluster.pool import WorkerPool
from netwright.core.architecture import Architecture
from netwright.core.errors import InputError
from netwright.core.machine import usable_cores
from netwright.core.parts import working_size
from netwright.core.recipe import Recipe
from netwright.data.augment import Flips
from netwright.data.dataset import Dataset, Note
from netwright.data.statistics import Statistics
from netwright.engine.budget import Budget
from netwright.engine.calibration import Calibration, calibrate, measure_speed, ordered_validation
from netwright.engine.checkpoint import START, Checkpoint
from netwright.engine.evaluator import Evaluator, LatencyTarget
from netwright.engine.executors.local import LocalExecutor
from netwright.engine.executors.parallel import ParallelExecutor
from netwright.engine.executors.spec import TrainingSpec
from netwright.engine.latency_limit import LatencyLimit
from netwright.engine.policy import SearchPolicy, Speed
from netwright.engine.progress import Progress, ProgressCallback
from netwright.engine.publish import publish
from netwright.engine.request import RunRequest
from netwright.engine.resume import take_up
from netwright.engine.schedulers.base import Scheduler
from netwright.engine.schedulers.differentiable import DifferentiableScheduler
from netwright.engine.schedulers.epochs import EpochScheduler
from netwright.engine.schedulers.multi_trial import MultiTrialScheduler
from netwright.engine.schedulers.weight_sharing import WeightSharingScheduler
from netwright.engine.signals import StoppedError, stoppable
from netwright.engine.state import SearchState
from netwright.engine.teacher_choice import choose_teacher
from netwright.engine.trial_log import TrialLog
from netwright.nets.families import SPARE
from netwright.nets.hub import cached_weights, fetch_weights, origin
from netwright.runs import sample_images
from netwright.runs.notes import shareable
from netwright.runs.store import Store
from netwright.runtime.card import CARD, Card
from netwright.runtime.session import timing_threads
from netwright.spaces.auto import AutoSpace
from netwright.spaces.base import PublishedSpace, Space
from netwright.training.device import describe_device, prepared
from netwright.training.packing import pack
from netwright.training.transfer import transferred

_CACHE_MARGIN = 1.25  # room for augmentation to zoom in
_ERASED = 2  # pixels
_PLAN = {"least_crop", "families", "survivors", "newcomers", "finalists", "span"}


def run_search(
    request: RunRequest,
    dataset: Dataset,
    store: Store,
    budget: Budget,
    *,
    device: torch.device,
    pool: WorkerPool | None,
    on_progress: ProgressCallback,
) -> None:
    """Whatever can be refused is checked before the store has a calibration."""
    saved = store.value("setup", Calibration)
    threads = min(request["threads"] or torch.get_num_threads(), usable_cores())
    with prepared(threads), budget.spending("setup"):
        statistics = Statistics.of(dataset.split("train"))
        speed = measure_speed(request, budget, device, pool, saved, len(dataset.split("train")))
        space = request.request.make_space(dataset, statistics, speed.search_steps, request.tiles)
        policy, recipe = settings = _policy_and_recipe(request, store, space, speed)
        trainers = f"{pool.size} workers" if pool else describe_device(device)
        on_progress(Progress(budget.now(), budget.seconds, "setup", message=f"training on {trainers}"))
        files = _backbones(space, saved, budget, on_progress) if request["pretrained"] and not request.model else {}
        teacher = (
            store.value("teacher", Architecture)
            if saved
            else choose_teacher(request, dataset, statistics, settings, speed)
        )
        try:
            files |= _pretrained(teacher.sources if teacher else [], budget, on_progress)
        except InputError as error:
            if saved or request.named_teacher:
                raise
            teacher, message = None, f"going on without a teacher: {str(error).partition('. ')[0]}"
            on_progress(Progress(budget.now(), budget.seconds, "setup", message=message))
        seen = {each: dataset.splits[each] for each in ("train", "val")}
        spec = TrainingSpec(
            dataset=replace(dataset, splits=seen, notes=[], pairs={}, unassigned=[]),
            statistics=statistics,
            recipe=recipe,
            policy=policy,
            max_side=max(round(_CACHE_MARGIN * space.max_side), *(teacher.size if teacher else (0,))),
            metric=request.metric(dataset),
            suppression="nms" if request.timed_in == "openvino" else request["suppression"],  # see `require_support`
            weights=files,
            start=_start(request.model, space, dataset, Checkpoint(store.folder), fresh=saved is None),
            seed=request["seed"],
            teacher=teacher,
        )
        # The spill file goes on the run's own disk, since the system's temporary folder may be memory.
        with closing(spec.cache(store.folder, threads)) as cache:
            weights = spec.build(cache, device, budget)
            runtime = request["runtime"] or "onnxruntime"
            target = LatencyTarget(runtime, timing_threads(request["threads"]), request.target)
            limit = LatencyLimit(request.most_ms, policy.latency_headroom)
            evaluator = Evaluator(weights, ordered_validation(dataset), target, limit)
            if pool:
                pool.steps_per_second()  # workers that are still starting would disturb the timing
            calibration = saved or calibrate(
                space, evaluator, policy, budget, speed, teacher if request.searches else None
            )
            evaluator.use_validation(*calibration.validation)
            if not saved:
                store.set_facts(device=str(device), trained_on=trainers, inherited=_inherited(request.model))
                store.set_facts(notice=space.notice if isinstance(space, PublishedSpace) else None)
                for message in _record_start(store, request, dataset, spec, calibration, evaluator, budget):
                    on_progress(Progress(budget.now(), budget.seconds, "setup", message=message))
            local = LocalExecutor(weights, evaluator.proxy_validator)
            executor = ParallelExecutor(weights, spec, evaluator.proxy, pool) if pool else local
            with stoppable() as stop, budget.spending("other"):
                log = TrialLog(store, weights, on_progress, request.trials, stop, pool.messages if pool else None)
                weights.trainer.flips = Flips(*log.state.flips or (False, False), log.state.barred)
                scheduler = _scheduler(request, space)(
                    space, request, executor=executor, evaluator=evaluator, log=log, teacher=teacher
                )
                try:
                    if saved:
                        take_up(log, evaluator, calibration.reference[0])
                    scheduler.run({seed: ms * log.state.slowdown for seed, ms in calibration.seeds})
                except StoppedError:
                    log.show("interrupted: saving, and exporting the best models so far")
                    log.save()
                    if pool:
                        pool.close()  # their jobs would disturb the timing
                publish(scheduler, {source: origin(source, file) for source, file in files.items()})
                if stop.is_set():
                    raise KeyboardInterrupt


def _scheduler(request: RunRequest, space: Space) -> type[Scheduler[Any]]:
    if request.epochs:
        return EpochScheduler
    if request.request.differentiable:
        return DifferentiableScheduler
    return MultiTrialScheduler if isinstance(space, PublishedSpace) else WeightSharingScheduler


def _policy_and_recipe(request: RunRequest, store: Store, space: Space, speed: Speed) -> tuple[SearchPolicy, Recipe]:
    """A run keeps those that it began with. Every run has the main fields in its `plan`, and some have no more."""
    if plan := store.fact("plan"):
        recipe = plan.pop("recipe") | {"least_crop": plan.pop("least_crop")}
        policy = store.value("policy", SearchPolicy) or SearchPolicy(**plan)
        return policy, store.value("recipe", Recipe) or Recipe(**recipe)
    pretrained = request["pretrained"] and bool(space.sources or request.model)
    recipe = Recipe.for_budget(
        speed.seconds, speed.steps, pretrained=pretrained, head=space.seeds()[0].head.kind, gpu_memory=speed.gpu_memory
    )
    policy = SearchPolicy.for_budget(speed.search_steps, limited=bool(request.limit_ms))
    return policy.replace(**request["policy"] or {}), recipe.replace(**request["recipe"] or {})


def _record_start(
    store: Store,
    request: RunRequest,
    dataset: Dataset,
    spec: TrainingSpec,
    calibration: Calibration,
    evaluator: Evaluator,
    budget: Budget,
) -> list[str]:
    """Returns what to tell the user."""
    slowest, shown = calibration.slowest, evaluator.validation[: sample_images.COUNT]
    if request.keeps_pictures(dataset):
        sample_images.keep(
            store, zip(evaluator.cache.get(shown), (each.size for each in shown), strict=True), slowest.tiling
        )
    erased, fields = _erased_objects(dataset, slowest), dict(spec.policy) | dict(spec.recipe)
    main = {name: fields[name] for name in ("batch_size", "learning_rate", "backbone_rate", "frozen_start")}
    store.set_facts(
        setup=calibration,
        position=SearchState(
            budget=budget.seconds,
            seconds=budget.breakdown(),
            start=budget.now(),
            flips=request.flips(dataset),
            machine=evaluator.target.machine.replace(ms=calibration.reference[1]),
            timing_seconds=max(0.3, evaluator.timing_seconds),
        ),
        data="synthetic shelves" if request.demo else ", ".join(Path(each).name for each in request.paths),
        task=dataset.task,
        metric=spec.metric,
        images={name: len(samples) for name, samples in dataset.splits.items()},
        notes=shareable(map(asdict, dataset.notes + erased), dataset.spec.open_set),
        max_latency_ms=request.limit_ms,
        policy=spec.policy,
        recipe=spec.recipe,
        plan={name: fields[name] for name in _PLAN} | {"recipe": main},
        pretrained=request["pretrained"],
        seed=spec.seed,
        teacher=spec.teacher,
    )
    store.commit()
    tiles = [f"predicting in tiles, about {evaluator.tiles(slowest)} for an image; latency is for all of them"]
    return [f"{note.file} {note.message}" for note in erased] + tiles * bool(slowest.tiling)


def _start(model: str | None, space: Space, dataset: Dataset, checkpoint: Checkpoint, *, fresh: bool) -> bytes | None:
    """The run keeps its own copy, and so outlives the model that it fine-tunes."""
    if model and fresh:
        checkpoint.save(START, transferred(Path(model), space.seeds()[0], dataset.classes))
    return pack(checkpoint.load(START)) if model else None


def _inherited(model: str | None) -> list[dict[str, Any]]:
    """The pretrained weights that a model to fine-tune began with."""
    return [dict(each) for each in Card.read(Path(model, CARD)).pretrained] if model else []


def _backbones(
    space: Space, saved: Calibration | None, budget: Budget, on_progress: ProgressCallback
) -> dict[str, Path]:
    """The space loses a spare family whose weights cannot be had, unless the run has begun with it. A run keeps the
    families that it began with, whichever the space has now."""
    begun = {source for seed, _ in (saved.seeds if saved else ()) for source in seed.sources}
    spare = [each for each in space.sources if each in SPARE and each not in begun and isinstance(space, AutoSpace)]
    needed = [each for each in dict.fromkeys([*space.sources, *sorted(begun)]) if each not in spare]
    files = _pretrained(needed, budget, on_progress)
    for source in spare:
        try:
            files |= _pretrained([source], budget, on_progress)
        except InputError as error:
            space.sources.remove(source)
            message = f"going on without {source}: {str(error).partition('. ')[0]}"
            on_progress(Progress(budget.now(), budget.seconds, "setup", message=message))
    return files


def _pretrained(families: list[str], budget: Budget, on_progress: ProgressCallback) -> dict[str, Path]:
    if missing := [family for family in families if not cached_weights(family)]:
        message = f"downloading weights for {', '.join(missing)}"
        on_progress(Progress(budget.now(), budget.seconds, "setup", message=message))
    with budget.stopped():
        return {family: fetch_weights(family) for family in families}


def _erased_objects(dataset: Dataset, architecture: Architecture) -> list[Note]:
    if dataset.spec.labels != "boxes":
        return []
    sizes = []
    for sample in dataset.split("train"):
        scale = working_size(sample.size, architecture.size, architecture.tiling)[0] / sample.size[0]
        sizes.append(scale * (sample.boxes[:, 2:] - sample.boxes[:, :2]).min(1))
    count, total = sum(int((each < _ERASED).sum()) for each in sizes), sum(map(len, sizes))
    message = f"has {count} of {total} training boxes under {_ERASED} pixels wide at the model's input size"
    return [Note("tiny", str(dataset.path), message)] if count else []
