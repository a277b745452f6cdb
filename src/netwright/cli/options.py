"""Arguments that several commands share, and the options that `core.options` declares."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from typer import Argument, Option

from netwright.core.options import DATA, MACHINE, MAIN, SEARCH, TRAINING, declared

ARCH_HELP = "A preset, an architecture JSON file, a model folder or a run."
RunPath = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]
Data = Annotated[
    list[Path],
    Argument(metavar="DATA...", help="A data set's folder, archive or annotation file. Several are merged."),
]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model folder, or a run for its recommended model.")]
Inputs = Annotated[
    list[str], Argument(metavar="INPUT...", help="Images, videos, folders, a stream's URL or a camera's number.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Size = Annotated[str | None, Option(metavar="WxH", help="The input size, if not the architecture's own.")]
Runtime = Annotated[
    str | None, Option(help="onnxruntime, openvino, cuda, ncnn or litert. By default, the model's own.")
]
Images = Annotated[list[str] | None, Option(help="An image or a folder to use, in place of those that the run keeps.")]
Tiles = Annotated[str, Option(help="on, off, or auto to cut images up if resizing would erase objects.")]
Threshold = Annotated[float | None, Option(help="The least cosine, in place of the one that is worked out.")]
_PANELS, _FIRST = (MAIN, DATA, TRAINING, SEARCH, MACHINE), ("budget", "max_latency", "out", "task")


def taking[F: Callable[..., None]](group: Any, **defaults: object) -> Callable[[F], F]:
    """Gives a command that ends in `**options` every option of a group, in panels, with the main ones first."""

    def extend(command: F) -> F:
        *parameters, _ = inspect.signature(command).parameters.values()
        options = declared(group)
        for name in sorted(
            options, key=lambda each: (_PANELS.index(options[each][1].panel), (*_FIRST, each).index(each))
        ):
            hint, (panel, text, default) = options[name]
            kinds = {get_origin(each) or each for each in get_args(hint) or (hint,)}
            kind = Path if os.PathLike in kinds else next(each for each in (str, bool, int, float) if each in kinds)
            annotation = Annotated[kind | None, Option(help=text, rich_help_panel=panel)]  # type: ignore[valid-type]
            default = defaults.get(name, default)
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
            )
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return extend
