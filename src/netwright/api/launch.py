"""Carries out a request: reads and checks its data, starts its workers, and hands over to the engine."""

import os
import shlex
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from netwright.api.inspection import read_data
from netwright.api.scoring import provenance_of
from netwright.api.tracking import tracked
from netwright.cluster.pool import WorkerPool
from netwright.core.errors import InputError, NetwrightError, choose, is_out_of_memory
from netwright.core.garbage import uncollected
from netwright.core.machine import usable_cores, usable_memory
from netwright.core.options import MachineOptions
from netwright.data.dataset import Dataset
from netwright.data.fingerprint import Fingerprint
from netwright.data.known import Known
from netwright.data.plausibility import require_trainable
from netwright.data.provenance import Provenance
from netwright.data.synthetic import write_shelves
from netwright.data.unlabelled import with_unlabelled
from netwright.engine.budget import Budget
from netwright.engine.progress import Progress, ProgressCallback
from netwright.engine.request import RunRequest
from netwright.runs.folder import CHECKPOINT, Interrupted
from netwright.runs.store import Store

WORKER = "netwright.engine.executors.worker:Worker"
_WORKER_CORES, _WORKER_BYTES, _MOST_WORKERS = 8, 3e9, 8
_LEAST_BUDGET = 180  # seconds, from which workers repay their start


def launch(request: RunRequest, data: list[Path], store: Store, budget: Budget, given: MachineOptions) -> None:
    """`data` is the request's, as the user spelt it."""
    on_progress, ray = given.get("progress") or (lambda _: None), given.get("ray")
    with _saying_how_to_go_on(store.folder, bool(ray), budget, on_progress), ExitStack() as stack:
        with budget.spending("reading"):
            on_progress = stack.enter_context(
                tracked(store.folder, on_progress, given.get("tensorboard"), given.get("mlflow"))
            )
            dataset = _read(request, data, store)
        for line in _account(dataset):
            on_progress(Progress(budget.now(), budget.seconds, "setup", message=line))
        with budget.spending("setup"), uncollected():  # torch takes seconds to import, so the input is checked first
            pool = _ray_pool(ray, request, stack) if ray else None
            from netwright.engine.run import run_search
            from netwright.training.device import pick_device

            name = request["device"] or "auto"
            device = pick_device("auto" if ray and name != "cpu" else name)
            pool = pool or _process_pool(str(device), request, stack)
        run_search(request, dataset, store, budget, device=device, pool=pool, on_progress=on_progress)


@contextmanager
def _saying_how_to_go_on(run: Path, ray: bool, budget: Budget, on_progress: ProgressCallback) -> Iterator[None]:
    again = f"netwright resume {shlex.quote(str(run))}" + " --ray ADDRESS" * ray
    try:
        yield
    except KeyboardInterrupt:
        on_progress(Progress(budget.now(), budget.seconds, "stopped", message=f"to go on: {again}"))
        raise Interrupted(run) from None
    except (MemoryError, RuntimeError, ImportError) as error:
        if not is_out_of_memory(error) and "new thread" not in str(error):
            raise
        raise NetwrightError(f"Out of memory. What was saved is safe. To go on: {again}") from error
    except OSError as error:
        cause = f"{error.filename or run}: {error.strerror or error}"
        raise NetwrightError(f"{cause}. What was saved is safe. To go on: {again}") from error


def _read(request: RunRequest, data: list[Path], store: Store) -> Dataset:
    if request.demo and not data[0].exists():
        _write_demo(data[0], store.folder / CHECKPOINT / "shelves")
    before = store.value("fingerprint", Fingerprint)
    options: Any = request.options | {"task": request["task"] or request.request.task or store.fact("task")}
    dataset = read_data(data, options, Known(before.classes if before else ()))
    dataset = before.restored(dataset) if before else dataset
    require_trainable(dataset, fresh=before is None)
    request.require(dataset)
    if folder := request["unlabelled"]:
        dataset = with_unlabelled(dataset, Path(folder), required=before is None)
    store.set_facts(request=request.saved())
    if store.fact("provenance") is None:
        fingerprint = before or Fingerprint.of(dataset)
        tuned = provenance_of(Path(request.model)) if request.model else None
        store.set_facts(
            fingerprint=fingerprint,
            provenance=Provenance.of(options, fingerprint, tuned),
            pictures=request.keeps_pictures(dataset),
        )
    return dataset


def _ray_pool(address: str, request: RunRequest, stack: ExitStack) -> WorkerPool:
    from netwright.cluster.ray_pool import ray_pool

    device = choose("With --ray, --device", request["device"] or "auto", ("auto", "cpu", "cuda"))
    return stack.enter_context(ray_pool(WORKER, address, device, request["workers"], request["threads"]))


def _process_pool(device: str, request: RunRequest, stack: ExitStack) -> WorkerPool | None:
    """By default, a worker for each GPU, if there are several and the user has not picked one. A search on many
    cores gets several too, since one small network cannot keep them busy."""
    import torch

    from netwright.cluster.process_pool import process_pool

    devices = [f"cuda:{i}" for i in range(torch.cuda.device_count())] if device == "cuda" else [device]
    usual = min(len(devices), usable_cores())
    if device == "cpu" and request.searches and request.budget >= _LEAST_BUDGET and not request["threads"]:
        usual = max(1, int(min(usable_cores() / _WORKER_CORES, usable_memory() / _WORKER_BYTES - 1, _MOST_WORKERS)))
    count = request["workers"] or (usual if os.name == "posix" else 1)
    if count == 1:
        return None
    if count > usable_cores() or os.name != "posix":
        raise InputError(f"--workers {count} needs Linux or macOS, and a core for each. This has {usable_cores()}.")
    threads = min(request["threads"] or usable_cores(), usable_cores() // count)
    return stack.enter_context(process_pool(WORKER, [devices[i % len(devices)] for i in range(count)], threads))


def _write_demo(data: Path, scratch: Path) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    write_shelves(scratch, {"train": 200, "val": 40, "test": 40})
    scratch.rename(data)


def _account(dataset: Dataset) -> list[str]:
    """What was read, and the first note of each kind."""
    splits = ", ".join(f"{len(samples)} {name}" for name, samples in dataset.splits.items())
    splits += f", {len(dataset.unlabelled)} unlabelled" * bool(dataset.unlabelled)
    counts, firsts = Counter(note.kind for note in dataset.notes), {note.kind: note for note in reversed(dataset.notes)}
    return [f"read {dataset.format} data: {splits} images; {len(dataset.classes)} class(es)"] + [
        f"{firsts[kind].file}: {firsts[kind].message}"
        + (f" (and {count - 1} more like it; see netwright inspect)" if count > 1 else "")
        for kind, count in counts.items()
    ]
