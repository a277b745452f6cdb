"""Synthetic silhouettes of ten poses, on bodies of varied build. No body is in two splits."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

# Degrees from straight down, outwards: upper arm, forearm, thigh and shin of one side, and then of the other.
POSES = {
    "standing": ((10, 10, 4, 2),) * 2,
    "arms out": ((90, 90, 4, 2),) * 2,
    "arms up": ((160, 170, 4, 2),) * 2,
    "one arm up": ((165, 175, 4, 2), (10, 10, 4, 2)),
    "one arm out": ((90, 90, 4, 2), (10, 10, 4, 2)),
    "hands on hips": ((45, -45, 10, 8),) * 2,
    "hands raised": ((90, 175, 4, 2),) * 2,
    "star": ((130, 130, 28, 28),) * 2,
    "squat": ((55, 55, 70, -15),) * 2,
    "kick": ((30, 30, 70, 70), (60, 60, 2, 0)),
}
SIDE, _OVERSAMPLING = 48, 4
_WOBBLE = 8  # degrees, by which a joint differs between two takes


class Body(NamedTuple):
    """In heights of the picture, except `habits`: what it adds to each joint's angle."""

    height: float
    girth: float
    shoulders: float
    arm: float
    leg: float
    habits: tuple[float, ...]


def takes(bodies: int, each: int, seed: int) -> Iterator[tuple[str, str, str, Image.Image]]:
    """The split, pose, name and picture of `each` takes of every body in every pose."""
    rng, held = np.random.default_rng(seed), max(1, round(bodies / 6))
    for number in range(bodies):
        height = rng.uniform(0.6, 0.76)
        build = rng.uniform((0.05, 0.085, 0.17, 0.23), (0.09, 0.125, 0.2, 0.26)) * height
        body = Body(height, build[0], build[1], build[2], build[3], tuple(rng.normal(0, 4, 8)))
        split = "test" if number < held else "val" if number < 2 * held else "train"
        for pose, angles in POSES.items():
            for take in range(each):
                yield split, pose, f"body{number:03}_{take:03}", _draw(body, np.ravel(angles).tolist(), rng)


def _draw(body: Body, angles: list[float], rng: np.random.Generator) -> Image.Image:
    scale = SIDE * _OVERSAMPLING
    picture = Image.new("L", (scale, scale))
    pen, joints = ImageDraw.Draw(picture), np.radians(np.add(angles, body.habits) + rng.normal(0, _WOBBLE / 2, 8))

    def limb(start: complex, end: complex, width: float) -> complex:
        pen.line([(each.real * scale, each.imag * scale) for each in (start, end)], 255, round(width * scale))
        for each in (start, end):
            pen.circle((each.real * scale, each.imag * scale), width * scale / 2, 255)
        return end

    hip = complex(0.5 + rng.normal(0, 0.015), 0.94 - 2 * body.leg + rng.normal(0, 0.01))
    neck = limb(hip, hip + complex(rng.normal(0, 0.01), -0.3 * body.height), 2.2 * body.girth)
    limb(neck - 0.13j * body.height, neck - 0.15j * body.height, 0.12 * body.height)
    for side, (upper, fore, thigh, shin) in zip((-1, 1), joints.reshape(2, 4), strict=True):
        for place, length, width, bends in (
            (neck + side * body.shoulders, body.arm, 0.8 * body.girth, (upper, fore)),
            (hip + side * 0.6 * body.girth, body.leg, 1.1 * body.girth, (thigh, shin)),
        ):
            for angle in bends:
                place = limb(place, place + length * complex(side * math.sin(angle), math.cos(angle)), width)
    return picture.reduce(_OVERSAMPLING)
