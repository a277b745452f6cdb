"""A speckle set-up's geometry, the grids that follow from it, and what a model does with a raw frame."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from netwright.core.errors import InputError
from netwright.core.files import Value
from netwright.core.units import format_length

RECORD, PREVIEW = "speckle.json", "preview.png"  # in a simulated data set
TransformKind = Literal["mean", "autocovariance", "spectrum"]
TRANSFORMS: tuple[TransformKind, ...] = get_args(TransformKind)
_Metres = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_WIDEST_ANGLE = 0.5  # the camera's width over its distance, up to which light is nearly paraxial


class Transform(Value):
    """Each kind first divides a frame by its mean. `mean` then gives the frame itself, in bins of `step` pixels.
    The others give `window` x `window` lags or frequencies, with lags `step` pixels apart."""

    kind: TransformKind = "mean"
    step: int = Field(default=1, ge=1, le=64)
    window: int = Field(default=32, ge=8, le=256)

    def output_size(self, size: tuple[int, int]) -> tuple[int, int]:
        return (size[0] // self.step, size[1] // self.step) if self.kind == "mean" else (self.window, self.window)

    @property
    def summary(self) -> str:
        return self.kind + f" {self.window}" * (self.kind != "mean") + f" step {self.step}" * (self.step > 1)


class Geometry(Value):
    """Lengths are in metres. The camera has no lens, and sees the last wall's far field.

    That wall is sampled at `wall_pitch` on a grid half as wide as the frame, which gives a grain two pixels at least.
    """

    setup: Literal[1, 2, 3, 4]
    wavelength: _Metres = 632.8e-9
    object_pixels: int = Field(ge=2, le=1024)  # along each side
    object_pitch: _Metres
    object_distance: _Metres = 1.0  # to the first wall; in set-up 2, also from the laser's spot
    wall_gap: _Metres = 0.1  # in set-up 4
    camera_distance: _Metres = 1.0
    laser_spot: _Metres = 2e-3  # in set-up 2: its width on the wall
    wall_size: _Metres | None = None  # of the patch that light can leave from; none: as wide as the pixels resolve
    pixel_pitch: _Metres = 12.5e-6
    frame: int = Field(ge=32, le=2048, multiple_of=4)
    photons: float = Field(default=2000, gt=0, le=1e9)  # the mean for one pixel
    read_noise: float = Field(default=5, ge=0, le=1e6)  # electrons
    bits: int = Field(default=8, ge=1, le=16)

    @property
    def samples(self) -> int:
        return self.frame // 2

    @property
    def wall_pitch(self) -> float:
        return self.wavelength * self.camera_distance / (self.frame * self.pixel_pitch)

    @property
    def widest_wall(self) -> float:
        return self.samples * self.wall_pitch

    @property
    def source_pitch(self) -> float:
        """Of the object's grid: the finer one that Fresnel propagation turns into the wall's, if the object fits on it,
        or else the wall's own."""
        fine = self.wavelength * self.object_distance / self.widest_wall
        return fine if self.object_size <= self.samples * fine and fine < self.wall_pitch else self.wall_pitch

    @property
    def object_size(self) -> float:
        return self.object_pixels * self.object_pitch

    @model_validator(mode="after")
    def _does_not_alias(self) -> Self:
        grid, say = self.samples * self.source_pitch, format_length
        if self.frame * self.pixel_pitch > _WIDEST_ANGLE * self.camera_distance:
            least = self.frame * self.pixel_pitch / _WIDEST_ANGLE
            fault = f"the camera is too wide for its distance. Raise --camera-distance above {say(least)}"
        elif (self.wall_size or 0) > self.widest_wall * (1 + 1e-9):
            fault = (
                f"a grain would span under two pixels. Lower --wall-size under {say(self.widest_wall)}, "
                "lower --pixel-pitch, or raise --camera-distance"
            )
        elif self.wall_size and self.wall_size < 4 * self.wall_pitch:
            fault = f"a grain would be over a quarter of the frame. Raise --wall-size above {say(4 * self.wall_pitch)}"
        elif self.object_size > grid * (1 + 1e-9):
            fault = (
                f"the object is {say(self.object_size)} wide, and its grid {say(grid)}. "
                f"Lower --object-pitch under {say(grid / self.object_pixels)}, or raise --camera-distance"
            )
        elif self.object_size < 4 * self.source_pitch:
            least = 4 * self.source_pitch / self.object_pixels
            fault = f"the object would span under four samples. Raise --object-pitch above {say(least)}, or --frame"
        elif self.setup == 2 and self.laser_spot > (most := self.wavelength * self.object_distance / self.source_pitch):
            fault = f"the grains that light the object are finer than its grid. Lower --laser-spot under {say(most)}"
        else:
            return self
        raise InputError(f"This geometry would alias: {fault}.")


class Simulation(Value):
    """speckle.json."""

    format: Literal[1] = 1
    simulated: Literal[True] = True
    geometry: Geometry
    seed: int
    source: str  # the name of the data set that gave the objects
