"""`export`: a delivered model for other runtimes and precisions, checked against the original."""

import functools
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from netwright.api.measuring import sample_inputs
from netwright.api.scoring import provenance_of
from netwright.core.errors import InputError, NetwrightError, choose
from netwright.core.files import read_bytes, require_new, write_bytes
from netwright.core.folders import whole_or_nothing
from netwright.core.images import Pixels
from netwright.data.provenance import PROVENANCE
from netwright.deploy.exporters import EXPORTERS, Converted, Exporter, Original
from netwright.deploy.timing import LatencyMeter, describe_machine
from netwright.runs.folder import model_folder
from netwright.runtime.card import CARD, GRAPH, Card, Export
from netwright.runtime.familiarity import FAMILIARITY
from netwright.runtime.model import Model, Source
from netwright.runtime.session import DECODER, Infer, open_graph, require_support, timing_threads

_INPUTS, _FEWEST_TO_HOLD_OUT, _TURNS = 64, 16, 3


def export(
    model: str | os.PathLike[str],
    format: str,
    *,
    out: str | os.PathLike[str] | None = None,
    images: Sequence[Source] = (),
) -> dict[str, Any]:
    """Writes a model folder, or the bare graph if `out` ends as that file does. `images` serve for the check, and for
    calibrating int8. By default they are a few that the run has kept."""
    folder, exporter = model_folder(model), EXPORTERS[choose("--format", format, EXPORTERS)]
    if (card := Card.read(folder / CARD)).export:
        raise InputError(f"{folder} is an export itself. Export the model that it was made from.")
    require_support(format, card.suppression)
    path = Path(out or f"{folder.resolve().name}-{format}")
    bare = _bare_files(path, exporter)
    if path.is_dir() and any(path.iterdir()) and not (path / CARD).exists():
        path /= f"{folder.resolve().name}-{format}"
    for each in bare or [path] * (not path.is_dir() or any(path.iterdir())):
        require_new(each, "--out")
    if exporter.calibrates and not images:
        raise InputError(f"--format {format} needs --images: some fifty like those that the model will see.")
    loaded, graph, least = Model(folder), read_bytes(folder / GRAPH), exporter.least_agreement
    if card.latency.precision == "int8" and exporter.least_from_int8:
        least = exporter.least_from_int8
    elif card.latency.precision == "int8":
        graph, card = float_graph(folder, card), card.replace(latency=card.latency.replace(precision="float32"))
    inputs, source = sample_inputs(loaded, images, _INPUTS)
    apart = exporter.calibrates and len(inputs) >= _FEWEST_TO_HOLD_OUT
    shown, checked = (inputs[::2], inputs[1::2]) if apart else (inputs, inputs)
    wanted = list(map(open_graph(graph, timing_threads()), checked))

    def agreement(infer: Infer) -> float:
        found = loaded.spec.load("agreement")(card, list(zip(wanted, map(infer, checked), strict=True)))
        if found is None:
            raise InputError(f"The model finds nothing in {source}, so the export cannot be checked. Give --images.")
        return found

    converted = Converted(*exporter.convert(Original(graph, lambda: _module(folder, card), shown, agreement)))
    found, measure = agreement(converted.infer), loaded.spec.agreement_measure
    if not found >= least:
        raise NetwrightError(
            f"Nothing was written: on {source}, the {measure} is {found:.3f}, and {format} needs {least}."
        )
    files = dict(zip(bare or (path / f"model{each}" for each in exporter.suffixes), converted.contents, strict=False))
    if bare:
        path.parent.mkdir(parents=True, exist_ok=True)
        for file, data in files.items():
            write_bytes(file, data)
    else:
        _write_folder(path, files, _described(card, format, converted, checked), folder)
    return {
        "path": str(path),
        "files": list(map(str, files)),
        "format": format,
        "card": str((folder if bare else path) / CARD),
        "precision": converted.precision or card.latency.precision,
        "agreement": found,
        "measure": measure,
        "checked_on": source,
    } | ({"note": converted.note} if converted.note else {})


def _bare_files(path: Path, exporter: Exporter) -> list[Path]:
    """None where `path` is a folder."""
    suffix, *others = exporter.suffixes
    if path.is_dir() or not any(path.name.endswith(each.suffixes[0]) for each in EXPORTERS.values()):
        return []
    if DECODER.removeprefix("model") in others or not path.name.endswith(suffix):
        raise InputError(f"For this --format, --out should be a folder, and {path.name} looks like a file.")
    return [path, *map(path.with_suffix, others)]


def _described(card: Card, format: str, converted: Converted, inputs: list[Pixels]) -> Card:
    """With the time that it takes here."""
    if converted.export is None:
        return card.replace(export=Export(format=format, runtime=None))
    ms = LatencyMeter().measure_ms([functools.partial(converted.infer, each) for each in inputs], _TURNS)
    latency = describe_machine(str(converted.export.runtime), timing_threads()).replace(
        ms=ms, precision=converted.precision or card.latency.precision
    )
    if card.architecture.tiling:
        latency = latency.replace(covers="one tile, from uint8 pixels to final outputs")
    return card.replace(latency=latency, export=converted.export.replace(format=format))


def _write_folder(path: Path, files: dict[Path, bytes], card: Card, original: Path) -> None:
    with whole_or_nothing(path) as scratch:
        for file, data in files.items():
            write_bytes(scratch / file.name, data)
        card.write(scratch / CARD)
        if (original / FAMILIARITY).exists():
            shutil.copyfile(original / FAMILIARITY, scratch / FAMILIARITY)
        if provenance := provenance_of(original):
            provenance.write(scratch / PROVENANCE)


def _module(folder: Path, card: Card) -> Any:
    from netwright.deploy.export import portable
    from netwright.training.transfer import delivered_network

    task = card.architecture.spec.load("training")
    return task.build_graph(portable(delivered_network(folder)), len(card.classes), card.thresholds)


def float_graph(folder: Path, card: Card) -> bytes:
    """An int8 model's folder has the float weights that it was made from."""
    from netwright.deploy.export import export_onnx

    return export_onnx(_module(folder, card), card.input_size, card.architecture.spec.outputs)
