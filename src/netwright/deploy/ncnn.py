"""A raw graph for NCNN, through its converter pnnx."""

import importlib.util
import re
import subprocess
import tempfile
from pathlib import Path

from netwright.core.errors import UnconvertibleError, optional


def to_ncnn(graph: bytes) -> list[bytes]:
    """The layers and the weights. pnnx's program is called directly, since its Python module would import torch."""
    home = (importlib.util.find_spec("pnnx") or optional("pnnx", "ncnn")).origin
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "raw.onnx").write_bytes(graph)
        command = [str(Path(str(home)).with_name("pnnx")), "raw.onnx", "fp16=0"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise UnconvertibleError(f"NCNN's converter failed on this model: {done.stderr.strip().splitlines()[-1:]}")
        layers, weights = (Path(folder, f"raw.ncnn.{suffix}").read_bytes() for suffix in ("param", "bin"))
    if left := re.search(rb"^(\w+[.:]\S*|[a-z]\S*) ", layers, re.MULTILINE):  # it keeps what it cannot translate
        raise UnconvertibleError(
            f"NCNN has no layer for this model's {left[1].decode()}. Choose another model or format."
        )
    return [layers, weights]
