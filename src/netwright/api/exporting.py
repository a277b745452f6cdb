"""`export`: a delivered model for other runtimes and precisions, checked against the original."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from netwright.api.measuring import sample_inputs
from netwright.core.errors import InputError, NetwrightError, choose
from netwright.core.files import read_bytes, require_new, write_bytes
from netwright.deploy.exporters import EXPORTERS, Original
from netwright.runs.folder import model_folder
from netwright.runtime.card import CARD, GRAPH, Card
from netwright.runtime.model import Model, Source
from netwright.runtime.session import open_graph, require_support, timing_threads

_INPUTS = 24


def export(
    model: str | os.PathLike[str],
    format: str,
    *,
    out: str | os.PathLike[str] | None = None,
    images: Sequence[Source] = (),
) -> dict[str, Any]:
    """`images` serve for the check, and for calibrating int8. By default they are a few that the run has kept."""
    folder, exporter = model_folder(model), EXPORTERS[choose("--format", format, EXPORTERS)]
    suffix, *others = exporter.suffixes
    loaded, path = Model(folder), Path(out or f"{folder.resolve().name}{suffix}")
    card, graph = loaded.card, read_bytes(folder / GRAPH)
    require_support(format, card.suppression)
    if path.is_dir() or not path.suffix:
        path /= f"{folder.resolve().name}{suffix}"
    if path.suffix != Path(f"x{suffix}").suffix:
        raise InputError(f"For --format {format}, --out should be a folder or end in {Path(f'x{suffix}').suffix}.")
    paths = [path, *map(path.with_suffix, others)]
    for each in paths:
        require_new(each, "--out")
    if exporter.calibrates and not images:
        raise InputError(f"--format {format} needs --images: some twenty like those that the model will see.")
    (inputs, source), least = sample_inputs(loaded, images, _INPUTS), exporter.least_agreement
    if card.latency.precision == "int8":
        graph, least = (
            (graph, exporter.least_from_int8) if exporter.least_from_int8 else (_float_graph(folder, card), least)
        )
    files, converted = exporter.convert(Original(graph, lambda: _module(folder, card), inputs))
    original, measure = open_graph(graph, timing_threads()), loaded.spec.agreement_measure
    found = loaded.spec.load("agreement")(card, [(original(each), converted(each)) for each in inputs])
    if found is None:
        raise InputError(f"The model finds nothing in {source}, so the export cannot be checked. Give --images.")
    if not found >= least:
        raise NetwrightError(
            f"Nothing was written: on {source}, the {measure} is {found:.3f}, and {format} needs {least}."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    for each, data in zip(paths, files, strict=True):
        write_bytes(each, data)
    return {
        "files": list(map(str, paths)),
        "format": format,
        "card": str(folder / CARD),
        "agreement": found,
        "measure": measure,
        "checked_on": source,
    }


def _module(folder: Path, card: Card) -> Any:
    from netwright.deploy.export import portable
    from netwright.training.transfer import delivered_network

    task = card.architecture.spec.load("training")
    return task.build_graph(portable(delivered_network(folder)), len(card.classes), card.thresholds)


def _float_graph(folder: Path, card: Card) -> bytes:
    """An int8 model's folder has the float weights that it was made from."""
    from netwright.deploy.export import export_onnx

    return export_onnx(_module(folder, card), card.input_size, card.architecture.spec.outputs)
