"""The commands that take a finished run further."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import netwright
from netwright.cli.options import (
    Images,
    Json,
    ModelPath,
    RunPath,
    Runtime,
    Tiles,
)

_Threads = Annotated[int | None, Option(help="The number that you will deploy with. By default, up to 4.")]
_FORMATS = (
    "onnx, onnx-fp16, onnx-int8, onnx-raw and onnx-raw-int8 (which suit TensorRT), ncnn, litert, litert-int8, "
    "openvino or torch."
)


def report(
    run: RunPath,
    pictures: Annotated[bool | None, Option(help="Show the thumbnails that the run keeps, or none.")] = None,
) -> None:
    """Write a run's report.html again, also while it is going."""
    from netwright.cli.output import printable

    print(printable(str(netwright.write_report(run, pictures=pictures))))


def export(
    model: ModelPath,
    format: Annotated[str, Option(help=_FORMATS)],
    out: Annotated[Path | None, Option(help="A new folder. By default, one named after the model.")] = None,
    images: Images = None,
    as_json: Json = False,
) -> None:
    """Write a model for another runtime or precision, and check it against the original."""
    from netwright.cli.inputs import expand
    from netwright.cli.output import show, show_fields

    show(netwright.export(model, format, out=out, images=expand(images or ())), as_json, show_fields)


def serve(
    model: ModelPath,
    port: Annotated[int, Option(help="0 takes any that is free.")] = 8000,
    host: Annotated[str, Option(help="0.0.0.0 lets other machines in, and asks them for no password.")] = "127.0.0.1",
    max_megabytes: Annotated[float, Option(help="The limit for one request.")] = 32,
    threads: Annotated[
        int | None, Option(help="Images that are worked on at once. By default, one for each core.")
    ] = None,
    tiles: Tiles = "auto",
    runtime: Runtime = None,
) -> None:
    """Answer POST /predict over HTTP, as predict --json does."""
    from netwright.core.machine import usable_cores

    def ready(address: str) -> None:
        print(f"Serving on {address}. Ctrl-C ends it.", file=sys.stderr, flush=True)

    loaded = netwright.load(model, threads=usable_cores() if threads is None else threads, tiles=tiles, runtime=runtime)
    netwright.serve(loaded, host=host, port=port, max_megabytes=max_megabytes, ready=ready)


def profile(
    out: Annotated[Path, Option(help="A new file.")] = Path("profile.json"),
    runtime: Annotated[str, Option(help="onnxruntime, openvino, cuda, ncnn or litert.")] = "onnxruntime",
    threads: _Threads = None,
    as_json: Json = False,
) -> None:
    """Time probe networks on this machine, and write a file for search --target."""
    from netwright.cli.output import show, show_fields
    from netwright.cli.progress import counting

    with counting("timing probes") as progress:
        found = netwright.profile(out, runtime=runtime, threads=threads, progress=progress)
    show(found, as_json, show_fields)


def bench(
    run: Annotated[Path, Argument(metavar="RUN", help="A run, or one model folder.")],
    images: Images = None,
    runtime: Runtime = None,
    threads: _Threads = None,
    as_json: Json = False,
) -> None:
    """Time delivered models on this machine."""
    from netwright.cli.inputs import expand
    from netwright.cli.output import show, show_bench

    show(netwright.bench(run, images=expand(images or ()), runtime=runtime, threads=threads), as_json, show_bench)
