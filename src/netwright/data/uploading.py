"""Sends values to the device that trains, without waiting for it."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


def upload(values: Tensor | ArrayLike, device: torch.device) -> Tensor:
    """A plain copy would first wait for all the work that the device has queued."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.asarray(values))
    if device.type == "cuda" and tensor.is_cpu:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type != "mps")  # which may read the values after they are freed
