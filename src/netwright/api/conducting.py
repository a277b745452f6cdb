"""Carries out an order: reads and checks its data, hires its workers, and starts the engine."""

import math
import os
import shlex
import shutil
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import cast

import numpy as np

from netwright.api.inspection import read_data
from netwright.api.orders import FLIPS, MachineOptions, Order, RunOptions
from netwright.api.scoring import provenance_of
from netwright.cluster.crew import Crew
from netwright.core.errors import InputError, NetwrightError, choose, is_out_of_memory
from netwright.core.whole import WHOLE_TASKS
from netwright.data.dataset import Dataset
from netwright.data.fingerprint import Fingerprint
from netwright.data.identities import identities
from netwright.data.known import Known
from netwright.data.provenance import Provenance
from netwright.data.synthetic import write_shelves
from netwright.engine.clock import Clock
from netwright.engine.progress import Progress, Watcher
from netwright.runs.folder import CHECKPOINT, Interrupted
from netwright.runs.store import Store
from netwright.runtime.model import TILES
from netwright.runtime.session import describe_runtime, timing_threads, usable_cores
from netwright.tasks.classify import metrics as classify
from netwright.tasks.detect import metrics as detect
from netwright.tasks.embed import metrics as embed
from netwright.tasks.segment import metrics as segment

METRICS = {"detect": detect.METRICS, "segment": segment.METRICS, "classify": classify.METRICS, "embed": embed.METRICS}
_FEW_IDENTITIES = 50  # among fewer, recall@1 is soon perfect and ranks nothing
WORKER = "netwright.engine.worker:Worker"


def conduct(order: Order, data: Path, store: Store, clock: Clock, given: MachineOptions) -> None:
    """`data` is the order's, as the user spelt it."""
    watcher = given.get("progress") or (lambda _: None)
    again = f"netwright resume {shlex.quote(str(store.folder))}" + " --ray ADDRESS" * bool(given.get("ray"))
    try:
        _conduct(order, data, store, clock, given.get("ray"), watcher)
    except KeyboardInterrupt:
        watcher(Progress(clock.elapsed, clock.budget, "stopped", message=f"to go on: {again}"))
        raise Interrupted(store.folder) from None
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error) and "new thread" not in str(error):
            raise
        raise NetwrightError(f"Out of memory. What was saved is safe. To go on: {again}") from error
    except OSError as error:
        place = error.filename or store.folder
        raise NetwrightError(f"{place}: {error.strerror}. What was saved is safe. To go on: {again}") from error


def _conduct(order: Order, data: Path, store: Store, clock: Clock, ray: str | None, watcher: Watcher) -> None:
    options, request = cast(RunOptions, order.options), order.request
    with clock.spending("reading"):
        if order.demo and not data.exists():
            _write_demo(data, store.folder / CHECKPOINT / "shelves")
        before, task = store.value("fingerprint", Fingerprint), options.get("task") or request.task
        dataset = read_data(data, options | {"task": task}, Known(before.classes if before else ()))
        dataset = before.restored(dataset) if before else dataset
        _require_trainable(dataset)
    request.require(dataset)
    flips, tiles = FLIPS[options.get("flips", "auto")], TILES[options.get("tiles", "auto")]
    if request.is_speckle(dataset):
        if flips and any(flips):
            raise InputError(
                "Speckle cannot be flipped, since that changes what it says of the object. Leave out --flips."
            )
        flips = FLIPS["none"]
    few = dataset.task == "embed" and len(identities(dataset.split("val"))) < _FEW_IDENTITIES
    metric = choose("--metric", options.get("metric") or METRICS[dataset.task][few], METRICS[dataset.task])
    if tiles and dataset.task in WHOLE_TASKS:
        raise InputError(f"--tiles is for detection and segmentation, but the data's task is {dataset.task}.")
    if (suppression := options.get("suppression", "auto")) != "auto" and dataset.task != "detect":
        raise InputError(f"--suppression is for detection, but the data's task is {dataset.task}.")
    for line in _account(dataset):
        watcher(Progress(clock.elapsed, clock.budget, "setup", message=line))
    store.set_facts(request=order.saved())
    with ExitStack() as stack:
        with clock.spending("setup"):  # torch takes seconds to import, so faults in the input are reported before it
            crew = _ray_crew(ray, options, stack) if ray else None
            import torch

            from netwright.engine import assembly
            from netwright.engine.lab import Target
            from netwright.engine.limit import Limit
            from netwright.training.machine import pick_device

            name, threads = options.get("device") or "auto", options.get("threads")
            device = pick_device("auto" if ray and name != "cpu" else name)
            crew = crew or _process_crew(str(device), options, stack)
        runtime = options.get("runtime") or "onnxruntime"
        timed_in = order.target.machine.runtime if order.target else describe_runtime(runtime)
        settings = assembly.Settings(
            name="synthetic shelves" if order.demo else data.resolve().name,
            make_space=lambda statistics, capacity: request.make(dataset, statistics, capacity, tiles),
            make_strategy=request.make_strategy,
            limit=Limit(order.limit_ms or math.inf),
            target=Target(runtime, timing_threads(threads), order.target),
            separate=request.space != "auto" and not request.differentiable,
            differentiable=request.differentiable,
            metric=metric,
            suppression="nms" if "OpenVINO" in timed_in else suppression,  # see `require_support`
            trials=order.trials,
            flips=flips,
            device=device,
            threads=min(threads or torch.get_num_threads(), usable_cores()),
            crew=crew,
            pretrained=options.get("pretrained", True),
            model=Path(order.model) if order.model else None,
            int8=order.int8 and not order.target and runtime != "cuda",
            seed=options.get("seed", 0),
            pictures=dataset.task != "embed" if options.get("pictures") is None else bool(options["pictures"]),
            provenance=store.value("provenance", Provenance)
            or Provenance.of(
                options, Fingerprint.of(dataset), provenance_of(Path(order.model)) if order.model else None
            ),
        )
        assembly.run(dataset, settings, store, clock, watcher)


def _ray_crew(address: str, options: MachineOptions, stack: ExitStack) -> Crew:
    from netwright.cluster.ray_crew import ray_crew

    device = choose("With --ray, --device", options.get("device") or "auto", ("auto", "cpu", "cuda"))
    return stack.enter_context(ray_crew(WORKER, address, device, options.get("workers"), options.get("threads")))


def _process_crew(device: str, options: MachineOptions, stack: ExitStack) -> Crew | None:
    """By default, a worker for each GPU, if there are several and the user has not picked one."""
    import torch

    from netwright.cluster.processes import process_crew

    devices = [f"cuda:{i}" for i in range(torch.cuda.device_count())] if device == "cuda" else [device]
    count = options.get("workers") or (min(len(devices), usable_cores()) if os.name == "posix" else 1)
    if count == 1:
        return None
    if count > usable_cores() or os.name != "posix":
        raise InputError(f"--workers {count} needs Linux or macOS, and a core for each. This has {usable_cores()}.")
    threads = min(options.get("threads") or usable_cores(), usable_cores() // count)
    return stack.enter_context(process_crew(WORKER, [devices[i % len(devices)] for i in range(count)], threads))


def _write_demo(data: Path, scratch: Path) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    write_shelves(scratch, {"train": 200, "val": 40, "test": 40})
    scratch.rename(data)


def _require_trainable(dataset: Dataset) -> None:
    for split, use in (("train", "train on"), ("val", "validate on")):
        if not any(sample.objects for sample in dataset.splits.get(split, ())):
            found = ", ".join(f"{len(samples)} in {name}" for name, samples in dataset.splits.items())
            raise InputError(f"{dataset.path} has no labelled image to {use}. Its distinct images are: {found}.")
    if dataset.task in WHOLE_TASKS and len(identities(dataset.split("train"))) < 2:
        raise InputError(f"{dataset.path} has training images of one class only, and at least two are needed.")
    if dataset.task == "embed" and not embed.can_be_scored(np.array([s.labels[0] for s in dataset.split("val")])):
        raise InputError(f"{dataset.path} needs two validation identities, and two images of one of them.")


def _account(dataset: Dataset) -> list[str]:
    """What was read, and the first note of each kind."""
    splits = ", ".join(f"{len(samples)} {name}" for name, samples in dataset.splits.items())
    counts, firsts = Counter(note.kind for note in dataset.notes), {note.kind: note for note in reversed(dataset.notes)}
    return [f"read {dataset.format} data: {splits} images; {len(dataset.classes)} class(es)"] + [
        f"{firsts[kind].file}: {firsts[kind].message}"
        + (f" (and {count - 1} more like it; see netwright inspect)" if count > 1 else "")
        for kind, count in counts.items()
    ]
