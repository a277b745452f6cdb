"""The commands that take a finished run further."""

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
)

_Threads = Annotated[int | None, Option(help="The number that you will deploy with. By default, up to 4.")]


def report(
    run: RunPath,
    pictures: Annotated[bool | None, Option(help="Show the thumbnails that the run keeps, or none.")] = None,
) -> None:
    """Write a run's report.html again, also while it is going."""
    from netwright.cli.output import printable

    print(printable(str(netwright.write_report(run, pictures=pictures))))


def export(
    model: ModelPath,
    format: Annotated[str, Option(help="onnx, onnx-fp16, onnx-int8, openvino or torch.")],
    out: Annotated[Path | None, Option(help="A new file, or a folder for it. By default, here.")] = None,
    images: Images = None,
    as_json: Json = False,
) -> None:
    """Write a model for another runtime or precision, and check it against the original."""
    from netwright.cli.inputs import expand
    from netwright.cli.output import show, show_fields

    show(netwright.export(model, format, out=out, images=expand(images or ())), as_json, show_fields)


def profile(
    out: Annotated[Path, Option(help="A new file.")] = Path("profile.json"),
    runtime: Runtime = "onnxruntime",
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
    runtime: Runtime = "onnxruntime",
    threads: _Threads = None,
    as_json: Json = False,
) -> None:
    """Time delivered models on this machine."""
    from netwright.cli.inputs import expand
    from netwright.cli.output import show, show_bench

    show(netwright.bench(run, images=expand(images or ()), runtime=runtime, threads=threads), as_json, show_bench)
