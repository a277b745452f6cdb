"""The calls for the machine that will run the models, which need no torch: `profile` and `bench`."""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from netwright.api.models import load
from netwright.core.files import require_new
from netwright.core.folders import STORE
from netwright.core.images import Pixels
from netwright.deploy.profile import Profile
from netwright.deploy.timing import LatencyMeter, describe_machine
from netwright.runs import sample_images
from netwright.runs.folder import FRONT, MODELS, model_folder, open_run
from netwright.runs.store import Store
from netwright.runtime.model import Model, Source
from netwright.runtime.session import timing_threads
from netwright.runtime.tiles import Layout, graph_inputs

_TURNS, _INPUTS = 30, 16


def profile(
    out: str | os.PathLike[str] = "profile.json",
    *,
    runtime: str = "onnxruntime",
    threads: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> dict[str, Any]:
    """Time the probe networks on this machine, and write a file for `search`'s `target`."""
    require_new(path := Path(out), "--out")
    path.parent.mkdir(parents=True, exist_ok=True)
    measured = Profile.measure(runtime, timing_threads(threads), progress)
    measured.write(path)
    machine = measured.machine.model_dump(include={"hardware", "runtime", "threads"})
    return {"file": str(path), **machine, "probes": measured.probes, "median_error": measured.median_error}


def bench(
    run: str | os.PathLike[str],
    *,
    images: Sequence[Source] = (),
    runtime: str | None = None,
    threads: int | None = None,
) -> dict[str, Any]:
    """Time each model of a run, or one model folder, on this machine. The folder is not changed."""
    folders = [each.path for each in open_run(run).models] if Path(run, FRONT).exists() else [model_folder(run)]
    meter, rows = LatencyMeter(), []
    for folder in folders:
        model = load(folder, threads=timing_threads(threads), runtime=runtime)
        (pictures, source), architecture = _images(model, images[:_INPUTS]), model.card.architecture
        ms = meter.measure_ms(
            [functools.partial(model.graph, each) for each in _inputs(model, pictures, _INPUTS)], _TURNS
        )
        tiles = Layout.of(pictures[0].size, architecture.size, architecture.tiling).tiles
        rows.append((model.card, folder.resolve().name, len(tiles) * ms / meter.usual_ms))
    meter.recalibrate()
    machine = describe_machine(model.runtime, model.threads)
    models = [
        {"name": name, "score": card.score, "latency_ms": ratio * meter.usual_ms}
        | {"recorded_ms": card.latency.ms, "predicted": card.latency.predicted}
        for card, name, ratio in rows
    ]
    return machine.model_dump(include={"hardware", "runtime", "threads"}) | {"inputs": source, "models": models}


def sample_inputs(model: Model, images: Sequence[Source], most: int) -> tuple[list[Pixels], str]:
    """Inputs for a model's graph, and what they are."""
    pictures, source = _images(model, images[:: max(1, len(images) // most)][:most])
    return _inputs(model, pictures, most), source


def _inputs(model: Model, pictures: Sequence[Image.Image], most: int) -> list[Pixels]:
    inputs = (each for image in pictures for each in graph_inputs(model.card.architecture, image, image.size)[1])
    return list(itertools.islice(inputs, most))


def _images(model: Model, given: Sequence[Source]) -> tuple[list[Image.Image], str]:
    home = model.path.resolve().parent
    if given:
        return list(map(model.read, given)), f"{len(given)} given image(s)"
    if home.name == MODELS and (home.parent / STORE).is_file() and (kept := sample_images.read(Store(home.parent))):
        return kept, f"{len(kept)} validation image(s) that the run keeps"
    noise = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
    return [Image.fromarray(noise).resize(model.card.input_size, Image.Resampling.BICUBIC)], "one synthetic image"
