"""From a delivered ONNX graph to the files of any runtime."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from netwright.runtime.card import Export
from netwright.runtime.session import DECODER, EDGE_RUNTIMES, FILES, Files, Infer, open_files, open_graph

if TYPE_CHECKING:
    from netwright.deploy.raw import RawGraph


def raw_files(graph: bytes | RawGraph, runtime: Any) -> tuple[Files, Export]:
    """A float32 graph's raw graph, or one that is cut already, for ONNX Runtime, NCNN or LiteRT, and its decoder."""
    from netwright.deploy.litert import to_litert
    from netwright.deploy.ncnn import to_ncnn
    from netwright.deploy.raw import cut

    converters: dict[str, Callable[[bytes], list[bytes]]] = {"ncnn": to_ncnn, "litert": to_litert}
    raw, convert = cut(graph) if isinstance(graph, bytes) else graph, converters.get(runtime, lambda graph: [graph])
    files = dict(zip(FILES[runtime], convert(raw.graph), strict=True))
    export = Export(format=runtime, runtime=runtime, raw_outputs=raw.outputs)
    return files | ({DECODER: raw.decoder} if raw.decoder else {}), export


def open_in(graph: bytes, threads: int, runtime: str) -> Infer:
    """As `open_graph`, also for the runtimes that it must be converted for."""
    if runtime in EDGE_RUNTIMES:
        return open_files(*raw_files(graph, runtime), threads)
    return open_graph(graph, threads, runtime)
