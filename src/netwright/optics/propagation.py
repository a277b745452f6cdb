"""Free-space propagation of complex fields, [..., N, N], whose axis passes through sample N // 2.

The constant phase kz is left out. Phases are built in float64 and then cast.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor


def critical_distance(samples: int, pitch: float, wavelength: float) -> float:
    return samples * pitch**2 / wavelength


def propagate(field: Tensor, pitch: float, distance: float, wavelength: float) -> tuple[Tensor, float]:
    """The field and its pitch, by whichever method is properly sampled at this distance."""
    if abs(distance) <= critical_distance(field.shape[-1], pitch, wavelength) * (1 + 1e-9):
        return angular_spectrum(field, pitch, distance, wavelength), pitch
    return fresnel(field, pitch, distance, wavelength)


def angular_spectrum(field: Tensor, pitch: float, distance: float, wavelength: float, *, padding: int = 2) -> Tensor:
    """It keeps the pitch. The grid is padded to `padding` times its width, and light that leaves it is lost."""
    side = field.shape[-1]
    transfer = _transfer(padding * side, pitch, distance, wavelength, padding > 1, field.dtype, field.device)
    return torch.fft.ifft2(torch.fft.fft2(field, transfer.shape).mul_(transfer))[..., :side, :side]


def fresnel(field: Tensor, pitch: float, distance: float, wavelength: float) -> tuple[Tensor, float]:
    """By one transform, which changes the pitch. The squared magnitude is power per sample."""
    side = field.shape[-1]
    new_pitch = wavelength * abs(distance) / (side * pitch)
    before, after = (
        _chirp(side, each, wavelength * distance, field.dtype, field.device) for each in (pitch, new_pitch)
    )
    transform = torch.fft.fft2 if distance > 0 else torch.fft.ifft2
    return torch.fft.fftshift(
        transform(torch.fft.ifftshift(field * before, (-2, -1)), norm="ortho"), (-2, -1)
    ) * after, new_pitch


def far_intensity(field: Tensor, side: int) -> Tensor:
    """[..., side, side] after a rough wall. Chirps beside a uniformly random screen only make it another such screen,
    and a final one changes no intensity, so this is one padded transform."""
    far = torch.view_as_real(torch.fft.fft2(field, (side, side)))
    return torch.addcmul(far[..., 0].square(), far[..., 1], far[..., 1]).div_(side**2)


@lru_cache(8)
def _transfer(
    side: int, pitch: float, distance: float, wavelength: float, limited: bool, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Beyond the band limit (Matsushima and Shimobaba, 2009), light would wrap round the padded grid."""
    frequencies = torch.fft.fftfreq(side, pitch, dtype=torch.float64)
    squares = frequencies[:, None] ** 2 + frequencies**2
    cosines = 1 - wavelength**2 * squares
    phase = -2 * math.pi * distance * wavelength * squares / (1 + cosines.clamp(min=0).sqrt())
    limit = 1 / (wavelength * math.hypot(1, 2 * distance / (side * pitch))) if limited else math.inf
    within = frequencies.abs() <= limit
    return torch.polar(((cosines >= 0) & within & within[:, None]).double(), phase).to(device, dtype)


@lru_cache(8)
def _chirp(side: int, pitch: float, reach: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    line = torch.exp(1j * math.pi / reach * (pitch * (torch.arange(side, dtype=torch.float64) - side // 2)) ** 2)
    return torch.outer(line, line).to(device, dtype)
