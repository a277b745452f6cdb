"""Tensors as bytes, for checkpoints, model folders and workers. The format holds no code."""

from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor


def copied(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        name: each.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, each in tensors.items()
    }


def pack(tensors: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save(copied(tensors))


def unpack(data: bytes) -> dict[str, Tensor]:
    return safetensors.torch.load(data)
