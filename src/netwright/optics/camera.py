"""From intensity at the sensor to the numbers in a frame."""

import torch
from torch import Tensor

FULL_SCALE = 8  # in means; one pixel in 3,000 of a developed speckle is brighter
_MANY_PHOTONS = 30  # from which shot noise is drawn as a Gaussian


def over_pixels(intensity: Tensor) -> Tensor:
    """Each sample becomes the mean over its pixel's area. With two samples to a grain, intensity is band-limited, so
    this is exact."""
    rows, columns = torch.fft.fftfreq(intensity.shape[-2]), torch.fft.rfftfreq(intensity.shape[-1])
    response = torch.outer(rows.sinc(), columns.sinc()).to(intensity)
    return torch.fft.irfft2(torch.fft.rfft2(intensity).mul_(response), intensity.shape[-2:]).clamp_(min=0)


def expose(intensity: Tensor, photons: float, read_noise: float, bits: int, generator: torch.Generator) -> Tensor:
    """Whole numbers, as floats. Each frame is exposed to the same mean, so brightness says nothing of the object."""
    means = intensity.mean((-2, -1), keepdim=True).clamp(min=torch.finfo(intensity.dtype).tiny ** 0.5)
    electrons = intensity * (photons / means)
    few = (electrons < _MANY_PHOTONS).nonzero(as_tuple=True)
    variance = electrons + read_noise**2
    variance[few], electrons[few] = read_noise**2, torch.poisson(electrons[few], generator)
    noise = torch.randn(electrons.shape, generator=generator, device=electrons.device, dtype=electrons.dtype)
    top = 2**bits - 1
    return electrons.addcmul_(noise, variance.sqrt_()).mul_(top / (FULL_SCALE * photons)).round_().clamp_(0, top)
