"""A run's `checkpoint` folder: one file of tensors for each set of weights in training."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from safetensors import SafetensorError
from torch import Tensor

from netwright.core.errors import InputError
from netwright.core.files import write_bytes
from netwright.runs.folder import CHECKPOINT
from netwright.training.packing import pack, unpack

START = "start"  # the key of the weights that a fine-tuning run begins with


class Checkpoint:
    def __init__(self, run: Path) -> None:
        self._folder = run / CHECKPOINT

    def save(self, key: str, tensors: Mapping[str, Tensor]) -> None:
        self._folder.mkdir(exist_ok=True)
        write_bytes(self._path(key), pack(tensors))

    def load(self, key: str) -> dict[str, Tensor]:
        try:
            return unpack(self._path(key).read_bytes())
        except FileNotFoundError, SafetensorError:
            raise InputError(
                f"{self._path(key)} is missing, damaged or not a safetensors file. Copy the whole run again."
            ) from None

    def keep_only(self, keys: Collection[str]) -> None:
        for path in self._folder.glob("*.safetensors*"):
            if path.stem not in (START, *keys):
                path.unlink()

    def _path(self, key: str) -> Path:
        if not re.fullmatch("[a-z0-9-]+", key):
            raise InputError(f"The run names the checkpoint {key!r}, which is not a file within {self._folder}.")
        return self._folder / f"{key}.safetensors"
