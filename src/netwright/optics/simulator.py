"""The four set-ups of Lei et al. (arXiv 1903.07705), with parameters of our own."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from netwright.core.speckle import Geometry
from netwright.optics.camera import expose, over_pixels
from netwright.optics.propagation import angular_spectrum, far_intensity, propagate

_SPOT_SAMPLES = 32


class Simulator:
    """`seed` draws the walls. Fixed ones are the same on every device."""

    def __init__(self, geometry: Geometry, seed: int = 0, device: torch.device | str = "cpu") -> None:
        self.geometry, self.device = geometry, torch.device(device)
        walls, side = torch.Generator().manual_seed(seed), geometry.samples
        self._first, self._last = rough((2, side, side), walls).to(self.device)
        self._light = self._illumination(walls).to(self.device) if geometry.setup == 2 else None
        lit = (torch.arange(side) - (side - 1) / 2).abs() * geometry.wall_pitch < (geometry.wall_size or math.inf) / 2
        self._patch = torch.outer(lit, lit).to(self.device) if geometry.wall_size else None
        self._generator = torch.Generator(self.device).manual_seed(int(torch.randint(2**62, (), generator=walls)))

    def frames(self, objects: Tensor) -> Tensor:
        """From [N, pixels, pixels] of brightness to the camera's [N, frame, frame]."""
        g = self.geometry
        return expose(over_pixels(self.intensity(objects)), g.photons, g.read_noise, g.bits, self._generator)

    def intensity(self, objects: Tensor) -> Tensor:
        """At the centres of the camera's pixels."""
        field = self.at_wall(objects)
        wall = rough(field.shape, self._generator) if self.geometry.setup == 3 else self._last
        return far_intensity(field * wall, self.geometry.frame)

    def at_wall(self, objects: Tensor) -> Tensor:
        """The field that reaches the wall which the camera sees."""
        g = self.geometry
        side = min(g.samples, round(g.object_size / g.source_pitch))
        amplitude = functional.interpolate(
            objects.to(self.device)[:, None].sqrt(), side, mode="bilinear", antialias=True
        )
        margin = g.samples - side
        field = functional.pad(amplitude[:, 0], (margin // 2, margin - margin // 2) * 2).to(torch.complex64)
        field = field if self._light is None else field * self._light
        if g.source_pitch == g.wall_pitch:
            field = angular_spectrum(field, g.wall_pitch, g.object_distance, g.wavelength)
        else:
            field, _ = propagate(field, g.source_pitch, g.object_distance, g.wavelength)
        if g.setup == 4:
            field = angular_spectrum(field * self._first, g.wall_pitch, g.wall_gap, g.wavelength)
        return field if self._patch is None else field * self._patch

    def _illumination(self, generator: torch.Generator) -> Tensor:
        """The far field of the laser's spot on the wall, on the object's grid, without its mean curvature."""
        g = self.geometry
        spot = (torch.arange(_SPOT_SAMPLES, dtype=torch.float64) / _SPOT_SAMPLES - 0.5) * g.laser_spot
        places = torch.arange(g.samples, dtype=torch.float64) * g.source_pitch
        waves = torch.exp(-2j * math.pi / (g.wavelength * g.object_distance) * torch.outer(places, spot)).to(
            torch.complex64
        )
        return waves @ rough((_SPOT_SAMPLES, _SPOT_SAMPLES), generator) @ waves.T / _SPOT_SAMPLES


def rough(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    """A wall: an independent, uniform phase for each sample."""
    phase = torch.rand(shape, generator=generator, device=generator.device).mul_(2 * math.pi)
    return torch.complex(phase.cos(), phase.sin())
