"""`weights`: the pretrained weights that a search may need, for a machine that will have no network."""

from collections.abc import Sequence
from typing import Any

from netwright.core.errors import InputError
from netwright.core.foundation import DINOV2
from netwright.nets.families import FAMILIES, SPARE
from netwright.nets.hub import cached_weights, fetch_weights, origin

_USUAL = "mobilenetv4", "mobilenetv3", "mobilenetv3-large", "mobilenetv2", "resnet18", DINOV2, *SPARE


def weights(names: Sequence[str] = (), *, download: bool = True) -> list[dict[str, Any]]:
    """A row for each backbone family or teacher in `names`; by default, for all that the space `auto` may use.
    Its `file` is None if that is not on this machine."""
    for name in set(names) - {*FAMILIES, DINOV2}:
        from netwright.nets.foundation import outline

        try:
            outline(name)
        except InputError:
            raise InputError(
                f"{name} is none of {', '.join(FAMILIES)} and {DINOV2}, nor a transformer of timm's."
            ) from None
    rows = []
    for source in names or _USUAL:
        try:
            file, note = (fetch_weights if download else cached_weights)(source), ""
        except InputError as error:
            if names or source not in SPARE:
                raise
            file, note = None, f"{error} Searches go on without them."
        rows.append({"source": source, **dict(origin(source, file)), "file": file and str(file), "note": note})
    return rows
