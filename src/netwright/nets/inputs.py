"""From uint8 images to what a network reads: normalised pixels, or a transform of a speckle frame.

Fourier transforms are spelt as matrix products, which every ONNX runtime has, and only for the outputs that are kept.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from netwright.core.architecture import Architecture
from netwright.core.speckle import Transform
from netwright.nets.network import normalise

_NOISE = 0.02  # an autocovariance is compressed beyond about this much, or its peak would drown its lobes


def prepare(images: Tensor, architecture: Architecture) -> Tensor:
    """[N, H, W, 3] to [N, 3, h, w]."""
    if architecture.transform is None:
        return normalise(images)
    red, green, blue = images.float().unbind(3)
    return as_channels(transformed(red + green + blue, architecture.transform))


def as_channels(maps: Tensor) -> Tensor:
    """[N, h, w] as three equal channels, in channels-last memory."""
    return torch.stack([maps] * 3, 3).permute(0, 3, 1, 2)


def transformed(frames: Tensor, transform: Transform) -> Tensor:
    """[N, H, W] of any brightness to [N, h, w] with values of about unit size."""
    x = frames / frames.mean((1, 2), keepdim=True).clamp(min=1e-3)
    if transform.kind == "mean":
        x = functional.avg_pool2d(x[:, None], transform.step)[:, 0] if transform.step > 1 else x
        return 2 * (x + 1e-4).sqrt() - 1.77  # the amplitude, which is less skewed than the intensity
    power, sides = _power(x - 1), (int(x.shape[1]), int(x.shape[2]))
    down, across = (_readers(side, transform, x.device) for side in sides)
    half = sides[1] // 2 + 1
    if transform.kind == "spectrum":
        own = down[0] @ power @ (across[0] * across[2])[:, :half].T
        mirrored = down[1] @ power @ (across[1] * across[2])[:, :half].T
        bins = own + mirrored
        return (bins / bins.mean((1, 2), keepdim=True).clamp(min=1e-12) + 0.01).log() / 2
    cosines, sines = (each[:, :half] * across[2][:half] * 2 for each in across[:2])
    lags = down[0] @ power @ cosines.T - down[1] @ power @ sines.T
    lags = lags / (power * across[2][:half] * 2).sum((1, 2), keepdim=True).clamp(min=1e-12)
    return lags.sign() * (1 + lags.abs() / _NOISE).log()


def _power(x: Tensor) -> Tensor:
    """Of the first half of the horizontal frequencies. The rest mirror them."""
    if not torch.onnx.is_in_onnx_export():
        parts = torch.view_as_real(torch.fft.rfft2(x))
        return parts[..., 0].square() + parts[..., 1].square()
    rows, columns = int(x.shape[1]), int(x.shape[2])
    down, across = (np.fft.fft(np.eye(side)) for side in (rows, columns))
    a, b = (x @ torch.tensor(each[:, : columns // 2 + 1], dtype=x.dtype) for each in (across.real, across.imag))
    c, s = (torch.tensor(each, dtype=x.dtype) for each in (down.real, down.imag))
    return (c @ a - s @ b).square() + (c @ b + s @ a).square()


@lru_cache(16)
def _readers(side: int, transform: Transform, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Along one axis: two [window, side] matrices, and a weight that halves the frequencies that are their own mirror.

    For lags, the matrices are cosines and sines. For a spectrum, they gather each frequency and its mirror in bins.
    """
    frequencies, places = np.fft.fftfreq(side), np.arange(transform.window) - transform.window // 2
    if transform.kind == "spectrum":
        offsets = (sign * frequencies * transform.step * transform.window - places[:, None] for sign in (1, -1))
        first, second = (np.maximum(1 - np.abs(each), 0) for each in offsets)
    else:
        angles = 2 * np.pi * np.outer(places * transform.step, frequencies)
        first, second = np.cos(angles), np.sin(angles)
    weights = np.where(2 * np.arange(side) % side, 1, 0.5)
    return tuple(torch.tensor(each, dtype=torch.float32, device=device) for each in (first, second, weights))  # type: ignore[return-value]
