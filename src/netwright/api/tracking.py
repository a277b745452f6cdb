"""Sends a run's training curves to TensorBoard or MLflow as it goes."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from netwright.core.errors import InputError, optional
from netwright.engine.progress import Progress, ProgressCallback
from netwright.runs.store import Store

_EVERY = 15  # seconds of the run
type _Scalar = tuple[str, float, int]  # a name, a value and a step
type _Sink = Callable[[Sequence[_Scalar]], None]


@contextmanager
def tracked(
    run: Path, on_progress: ProgressCallback, tensorboard: str | os.PathLike[str] | None, mlflow: str | None
) -> Iterator[ProgressCallback]:
    """One that cannot be opened is refused. One that fails later is dropped, with a message, and the run goes on."""
    with ExitStack() as stack:
        sinks = [stack.enter_context(_tensorboard(Path(tensorboard, run.resolve().name)))] if tensorboard else []
        sinks += [stack.enter_context(_mlflow(mlflow, run.resolve().name))] if mlflow else []
        sent, latest = set(_scalars(run) if sinks else ()), Progress(0, 0, "setup")

        def send() -> None:
            new = [each for each in _scalars(run) if each not in sent] if sinks else []
            sent.update(new)
            for sink in list(sinks):
                try:
                    sink(new)
                except Exception as error:  # each client has errors of its own
                    sinks.remove(sink)
                    on_progress(replace(latest, message=f"no longer logging to a tracker: {error}"))

        def report(progress: Progress) -> None:
            nonlocal latest
            due, latest = progress.elapsed // _EVERY != latest.elapsed // _EVERY, progress
            on_progress(progress)
            if due:
                send()

        stack.callback(send)
        yield report


def _scalars(run: Path) -> Iterator[_Scalar]:
    for trial in Store(run).trials():
        for point in trial.curve:
            values = {f"{name}_loss": loss for name, loss in point.losses.items()}
            values |= {"learning_rate": point.learning_rate} | ({} if point.score is None else {"score": point.score})
            yield from ((f"{name}/trial_{trial.id}", value, point.steps) for name, value in values.items())
        if (score := trial.latest("final_score")) is not None:
            yield f"final_score/trial_{trial.id}", score, trial.events[-1].steps


@contextmanager
def _tensorboard(folder: Path) -> Iterator[_Sink]:
    with closing(optional("tensorboardX", "tensorboard").SummaryWriter(str(folder), flush_secs=_EVERY)) as writer:

        def send(scalars: Sequence[_Scalar]) -> None:
            for scalar in scalars:
                writer.add_scalar(*scalar)

        yield send


@contextmanager
def _mlflow(address: str, name: str) -> Iterator[_Sink]:
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # its own defaults wait for minutes
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "5")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    mlflow: Any = optional("mlflow", "mlflow")
    try:
        client = mlflow.MlflowClient(address)
        found = client.get_experiment_by_name("netwright")
        experiment = found.experiment_id if found else client.create_experiment("netwright")
        run = client.create_run(experiment, run_name=name).info.run_id
    except Exception as error:
        raise InputError(f"--mlflow cannot start a run there: {str(error)[:300]}") from None

    def send(scalars: Sequence[_Scalar]) -> None:
        now = int(1000 * time.time())
        client.log_batch(run, [mlflow.entities.Metric(key, value, now, step) for key, value, step in scalars])

    status = "KILLED"
    try:
        yield send
        status = "FINISHED"
    finally:
        with suppress(Exception):
            client.set_terminated(run, status)
