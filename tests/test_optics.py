"""The simulator against textbook optics, and against LightPipes."""

import math

import LightPipes
import numpy as np
import pytest
import torch

from netwright import Geometry, InputError, Simulator
from netwright.optics.camera import FULL_SCALE, expose, over_pixels
from netwright.optics.propagation import angular_spectrum, critical_distance, far_intensity, fresnel, propagate
from netwright.optics.simulator import rough

LIGHT, PITCH = 632.8e-9, 8e-6
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


def radii(side, pitch=PITCH):
    line = (torch.arange(side, dtype=torch.float64) - side // 2) * pitch
    return (line[:, None] ** 2 + line**2).sqrt()


def beam(side=256, waist=20 * PITCH):
    return (-((radii(side) / waist) ** 2)).exp().to(torch.complex128)


def correlation(a, b):
    return np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]


def autocovariance(frames):
    contrast = frames / frames.mean((-2, -1), keepdim=True) - 1
    return torch.fft.ifft2(torch.fft.fft2(contrast).abs() ** 2).real.mean(0) / frames[0].numel()


def test_developed_speckle():
    frames = far_intensity(rough((8, 128, 128), generator()), 512)
    x = frames / frames.mean()
    assert [(x > 1).float().mean(), x.median(), x.std(), x.square().mean()] == pytest.approx(
        [0.3679, 0.6931, 1, 2], rel=0.01
    )
    assert x.mean(0).std() == pytest.approx(8**-0.5, rel=0.02)
    assert autocovariance(frames)[0, 1:5].tolist() == pytest.approx(np.sinc(np.arange(1, 5) / 4) ** 2, abs=0.01)


def test_energy_inverse_and_composition():
    field = beam() * rough((256, 256), generator())

    def go(x, z):
        return angular_spectrum(x, PITCH, z, LIGHT, padding=1)

    for moved in (go(field, 0.01), fresnel(field, PITCH, 0.3, LIGHT)[0], far_intensity(field, 512).sqrt()):
        assert moved.abs().square().sum().item() == pytest.approx(field.abs().square().sum().item(), rel=1e-12)
    torch.testing.assert_close(go(go(field, 0.01), -0.01), field)
    torch.testing.assert_close(go(go(field, 0.004), 0.006), go(field, 0.01))
    torch.testing.assert_close(fresnel(*fresnel(field, PITCH, 0.3, LIGHT), -0.3, LIGHT)[0], field)


@pytest.mark.parametrize("waist", [6 * PITCH, 20 * PITCH])
def test_a_gaussian_beam_at_its_rayleigh_range(waist):
    distance = math.pi * waist**2 / LIGHT
    field, pitch = propagate(beam(waist=waist), PITCH, distance, LIGHT)
    assert (pitch == PITCH) == (distance <= critical_distance(256, PITCH, LIGHT)) == (waist < 10 * PITCH)
    power = field.abs().square()
    assert (2 * (power * radii(256, pitch) ** 2).sum() / power.sum()).sqrt() == pytest.approx(2**0.5 * waist, rel=1e-4)
    assert power.max() * (PITCH / pitch) ** 2 == pytest.approx(0.5, rel=1e-4)


def test_light_does_not_wrap_round():
    assert critical_distance(512, PITCH, LIGHT) == pytest.approx(0.0518, abs=1e-4)
    tilted = beam(128, 10 * PITCH) * torch.exp(2j * math.pi * 0.25 * torch.arange(128))
    distance = 256 * PITCH**2 / (0.25 * LIGHT)  # moves it by the padded grid's whole width
    assert angular_spectrum(tilted, PITCH, distance, LIGHT).abs().max() < 1e-3


@pytest.mark.parametrize("distance", [0.01, 0.06])
def test_an_aperture_diffracts_as_in_lightpipes(distance):
    theirs = LightPipes.CircAperture(LightPipes.Begin(1024 * PITCH, LIGHT, 1024), 30.2 * PITCH)
    ours, pitch = propagate(
        torch.from_numpy(theirs.field[384:640, 384:640]).to(torch.complex64), PITCH, distance, LIGHT
    )
    expected, steps = LightPipes.Intensity(LightPipes.Forvard(theirs, distance))[512], np.arange(-60, 61)
    expected = np.interp(steps * pitch / PITCH, np.arange(-512, 512), expected)
    found = ours[128, 128 + steps].abs().square().numpy() * (PITCH / pitch) ** 2
    assert np.abs(found - expected).max() < 0.03 * expected.max()


def test_the_memory_effect():
    wall, frames = rough((64, 64), generator()), []
    for place in (32, 35):
        point = torch.zeros(64, 64, dtype=torch.complex64)
        point[32, place] = 1
        field, pitch = fresnel(point, 50e-6, 0.3, LIGHT)
        frames.append(far_intensity(field * wall, 128))
    pixels = -3 * 50e-6 * (0.4 / 0.3) / (LIGHT * 0.4 / (128 * pitch))
    assert correlation(frames[0].roll(round(pixels), 1), frames[1]) > 0.999
    assert pixels == pytest.approx(-6)


def letter(count=1):
    shape = torch.zeros(count, 16, 16)
    shape[:, 2:14, 3:6] = shape[:, 11:14, 3:13] = 1
    return shape


def geometry(setup, **changes):
    return Geometry(
        **{"setup": setup, "object_pixels": 16, "object_pitch": 1.5e-3 if setup == 3 else 4e-5, "frame": 128} | changes
    )


def test_fresh_walls_leave_the_van_cittert_zernike_autocovariance():
    simulator = Simulator(geometry(3))
    frames = simulator.intensity(letter(200))
    assert abs(correlation(frames[0], frames[1])) < 0.06
    spectrum = torch.fft.fft2(simulator.at_wall(letter()).abs().square()[0], (128, 128)).abs().square()
    torch.testing.assert_close(autocovariance(frames), spectrum / spectrum[0, 0], atol=0.02, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("setup", [1, 2, 4])
def test_a_fixed_wall_repeats_and_another_differs(setup, device):
    first, other = (Simulator(geometry(setup), seed, device).frames(letter(2)).cpu() for seed in (0, 1))
    assert correlation(first[0], first[1]) > 0.99
    assert correlation(first[0], Simulator(geometry(setup)).frames(letter())) > 0.99
    assert abs(correlation(first[0], other[0])) < 0.15
    assert setup == 1 or correlation(first[0], Simulator(geometry(1)).frames(letter())) < 0.8


def test_a_smaller_wall_gives_larger_grains():
    patch = geometry(3).widest_wall / 4
    frames = Simulator(geometry(3, wall_size=patch)).intensity(torch.ones(50, 16, 16))
    assert autocovariance(frames)[0, 4].item() == pytest.approx(np.sinc(0.5) ** 2, abs=0.03)


def test_pixels_average_over_their_area():
    wall = rough((1, 16, 16), generator())
    fine = far_intensity(wall, 32 * 15).roll((7, 7), (1, 2))
    torch.testing.assert_close(
        over_pixels(far_intensity(wall, 32)), torch.nn.functional.avg_pool2d(fine, 15) * 225, atol=0.003, rtol=0
    )


@pytest.mark.parametrize(("photons", "read_noise"), [(3, 0), (2000, 0), (2000, 60)])
def test_shot_noise_read_noise_and_exposure(photons, read_noise):
    flat = torch.ones(2, 256, 256) * torch.tensor([1e-6, 50])[:, None, None]
    electrons = expose(flat, photons, read_noise, 16, generator()) * (FULL_SCALE * photons / 65535)
    assert electrons.mean((1, 2)).tolist() == pytest.approx([photons] * 2, rel=0.01)
    assert electrons.var().item() == pytest.approx(photons + read_noise**2, rel=0.03)
    assert photons > 3 or (electrons == 0).float().mean() == pytest.approx(math.exp(-3), rel=0.05)


def test_quantisation_clipping_and_darkness():
    frames = expose(torch.stack([torch.eye(32), torch.zeros(32, 32)]), 1000, 0, 4, generator())
    assert (frames[0].unique().tolist(), frames[1].unique().tolist()) == ([0, 15], [0])


@pytest.mark.parametrize(
    ("setup", "changes", "remedy"),
    [
        (1, {"wall_size": 0.1}, "--wall-size under 25.3mm"),
        (1, {"wall_size": 1e-4}, "Raise --wall-size"),
        (3, {"object_pitch": 2e-3}, "--object-pitch under 1.58mm"),
        (1, {"object_distance": 100}, "Raise --object-pitch"),
        (1, {"camera_distance": 1e-3}, "Raise --camera-distance"),
        (2, {"laser_spot": 0.05}, "Lower --laser-spot"),
    ],
)
def test_a_geometry_that_would_alias_is_refused(setup, changes, remedy):
    with pytest.raises(InputError, match=remedy):
        geometry(setup, **changes)
