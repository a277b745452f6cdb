"""`export`: a delivered model for other runtimes and precisions, checked against the original."""

import io
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from netwright.api.measuring import sample_inputs
from netwright.core.errors import InputError, NetwrightError, choose, optional
from netwright.core.files import read_bytes, require_new, write_bytes
from netwright.core.images import Pixels
from netwright.core.quiet import quietly
from netwright.deploy.agreement import MEANINGS, agreement
from netwright.runs.folder import model_folder
from netwright.runtime.card import CARD, GRAPH, Card
from netwright.runtime.model import Model, Source
from netwright.runtime.session import Infer, open_graph, require_support, timing_threads

FORMATS = {  # the end of the file's name, and the least agreement with the original
    "onnx": (".onnx", 0.999),
    "onnx-fp16": (".fp16.onnx", 0.95),
    "onnx-int8": (".int8.onnx", 0.7),
    "openvino": (".xml", 0.95),
    "torch": (".pt2", 0.98),
}
_INPUTS = 24


def export(
    model: str | os.PathLike[str],
    format: str,
    *,
    out: str | os.PathLike[str] | None = None,
    images: Sequence[Source] = (),
) -> dict[str, Any]:
    """`images` serve for the check, and for calibrating int8. By default they are a few that the run has kept."""
    folder, (suffix, least) = model_folder(model), FORMATS[choose("--format", format, FORMATS)]
    loaded, path = Model(folder), Path(out or f"{folder.resolve().name}{suffix}")
    card, graph = loaded.card, read_bytes(folder / GRAPH)
    require_support(format, card.suppression)
    if path.is_dir() or not path.suffix:
        path /= f"{folder.resolve().name}{suffix}"
    if path.suffix != Path(f"x{suffix}").suffix:
        raise InputError(f"For --format {format}, --out should be a folder or end in {Path(f'x{suffix}').suffix}.")
    paths = [path, path.with_suffix(".bin")] if format == "openvino" else [path]
    for each in paths:
        require_new(each, "--out")
    if format == "onnx-int8" and not images:
        raise InputError("--format onnx-int8 needs --images: some twenty like those that the model will see.")
    inputs, source = sample_inputs(loaded, images, _INPUTS)
    if card.latency.precision == "int8" and format not in ("onnx", "openvino"):
        graph = _float_graph(folder, card)
    if card.latency.precision == "int8" and format == "openvino":  # runtimes round differently
        least = FORMATS["onnx-int8"][1]
    files, infer = _convert(format, graph, folder, card, inputs)
    found = agreement(card, open_graph(graph, timing_threads()), infer, inputs)
    if found is None:
        raise InputError(f"The model finds nothing in {source}, so the export cannot be checked. Give --images.")
    if not found >= least:
        raise NetwrightError(
            f"Nothing was written: on {source}, the {MEANINGS[card.task]} is {found:.3f}, and {format} needs {least}."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    for each, data in zip(paths, files, strict=True):
        write_bytes(each, data)
    return {
        "files": list(map(str, paths)),
        "format": format,
        "card": str(folder / CARD),
        "agreement": found,
        "measure": MEANINGS[card.task],
        "checked_on": source,
    }


def _convert(format: str, graph: bytes, folder: Path, card: Card, inputs: list[Pixels]) -> tuple[list[bytes], Infer]:
    """The files, and what they compute."""
    if format == "torch":
        return _as_program(folder, card, inputs[0])
    if format == "openvino":
        openvino = optional("openvino", "openvino")
        converted = openvino.Core().read_model(graph)
        converted.set_rt_info("f32", ["netwright", "INFERENCE_PRECISION_HINT"])
        with tempfile.TemporaryDirectory() as scratch:
            openvino.save_model(converted, path := Path(scratch, "model.xml"), compress_to_fp16=False)
            files = [path.read_bytes(), path.with_suffix(".bin").read_bytes()]
            return files, open_graph(path, timing_threads(), "openvino")
    if format != "onnx":
        from netwright.deploy.precision import to_float16, to_int8

        graph = to_float16(graph) if format == "onnx-fp16" else to_int8(graph, inputs)
    return [graph], open_graph(graph, timing_threads())


def _module(folder: Path, card: Card) -> tuple[Any, tuple[str, ...]]:
    from netwright.deploy.export import portable
    from netwright.tasks.graphs import deployed
    from netwright.training.transfer import delivered_network

    return deployed(portable(delivered_network(folder)), len(card.classes), card.thresholds)


def _float_graph(folder: Path, card: Card) -> bytes:
    """An int8 model's folder has the float weights that it was made from."""
    from netwright.deploy.export import export_onnx

    module, names = _module(folder, card)
    return export_onnx(module, card.input_size, names)


def _as_program(folder: Path, card: Card, example: Pixels) -> tuple[list[bytes], Infer]:
    import torch

    module, pixels = _module(folder, card)[0], torch.tensor(example)
    module(pixels)  # fills caches of constants, which an export would fill with fakes
    with quietly():
        program, stream = torch.export.export(module, (pixels,)), io.BytesIO()
    program.example_inputs = None  # or the file would hold the user's image
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # and this machine's paths
    torch.export.save(program, stream)
    module = program.module()
    return [stream.getvalue()], lambda images: [each.detach().numpy() for each in module(torch.tensor(images))]
