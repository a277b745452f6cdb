"""The calls that write data sets: `speckle` and `poses`."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from pydantic import ValidationError

from netwright.api.inspection import read_data
from netwright.core.errors import InputError, first_problem, require_keywords, require_seed
from netwright.core.folders import whole_or_nothing
from netwright.core.machine import usable_cores
from netwright.core.options import Data, DataOptions, PathLike
from netwright.core.speckle import PREVIEW, RECORD, Geometry, Simulation
from netwright.core.units import parse_length
from netwright.data.dataset import Dataset, Sample
from netwright.data.poses import takes
from netwright.runs.locking import require_unused

if TYPE_CHECKING:
    from netwright.optics.simulator import Simulator

Length = str | float | None  # text with a unit, or metres
_MOST_OBJECT_PIXELS = 64  # larger images are shrunk to this
_SMALL_OBJECT = 0.5e-3  # metres: so that a fixed wall lies in its far field
_BATCH_PIXELS = 1 << 19  # on a CPU, so that a batch stays in its cache
_PREVIEWED, _PREVIEW_SIDE = 10, 128
_UNSAFE = re.compile(r'[<>:"/\\|?*%\x00-\x1f]|^\.|[. ]$')  # in a folder's name, on some system


class SpeckleOptions(DataOptions, total=False):
    wavelength: Length
    object_pitch: Length
    object_distance: Length
    wall_gap: Length
    camera_distance: Length
    laser_spot: Length
    wall_size: Length
    pixel_pitch: Length
    frame: int | None
    photons: float | None
    read_noise: float | None
    bits: int | None


def speckle(
    data: Data,
    *,
    setup: int,
    out: PathLike,
    seed: int = 0,
    device: str = "auto",
    progress: Callable[[int, int], None] | None = None,
    **options: Unpack[SpeckleOptions],
) -> Simulation:
    """Simulate one frame for each image of a classification set. `progress` gets the frames done and their total."""
    require_keywords(options, SpeckleOptions)
    _check(Path(out), seed)
    dataset = read_data(data, options)
    if dataset.spec.labels != "image" or dataset.geometry:
        raise InputError(
            f"{dataset.path} should hold ordinary images with one label each, to serve as the hidden objects."
        )
    pixels = min(_MOST_OBJECT_PIXELS, max(2, *(max(sample.size) for sample in dataset.split("all"))))
    record = Simulation(geometry=_geometry(setup, pixels, dict(options)), seed=seed, source=dataset.path.resolve().name)

    from netwright.optics.simulator import Simulator
    from netwright.training.device import pick_device, prepared

    simulator = Simulator(record.geometry, seed, pick_device(device))
    with whole_or_nothing(Path(out)) as folder, prepared(usable_cores()):
        _write_frames(dataset, simulator, folder, progress or (lambda *_: None))
        record.write(folder / RECORD)
    return record


def poses(*, out: PathLike, bodies: int = 12, each: int = 40, seed: int = 0) -> Path:
    """Write `each` synthetic silhouettes of every body in ten poses. Val and test each get a sixth of them."""
    _check(Path(out), seed)
    if bodies < 3 or each < 1:
        raise InputError("--bodies should be at least 3, one for each split, and --each at least 1.")
    with whole_or_nothing(Path(out)) as folder:
        for split, pose, name, picture in takes(bodies, each, seed):
            (folder / split / pose).mkdir(parents=True, exist_ok=True)
            picture.save(folder / split / pose / f"{name}.png")
        (folder / "README.txt").write_text("Synthetic silhouettes, drawn by netwright poses.\n")
    return Path(out)


def _check(out: Path, seed: int) -> None:
    require_unused(out)
    require_seed(seed)


def _geometry(setup: int, pixels: int, options: dict[str, Any]) -> Geometry:
    """A changing wall leaves only the shape of the light on it. So there, the object is as large as the lit patch,
    and casts its outline on it, and the frame is larger, since more grains show that shape better."""
    given = {name: value for name, value in options.items() if name in Geometry.model_fields and value is not None}
    for name in given.keys() - {"frame", "photons", "read_noise", "bits"}:
        given[name] = parse_length(given[name], f"--{name.replace('_', '-')}")
    for name, own in (("wall_gap", 4), ("laser_spot", 2)):
        if name in given and setup != own:
            raise InputError(f"--{name.replace('_', '-')} belongs to --setup {own}.")
    fields: dict[str, Any] = {"setup": setup, "object_pixels": pixels, "frame": 256 if setup == 3 else 128} | given
    draft = Geometry.model_construct(**fields)
    width = draft.wall_size or draft.wavelength * draft.camera_distance / (2 * draft.pixel_pitch)
    try:
        return Geometry.model_validate({"object_pitch": (width if setup == 3 else _SMALL_OBJECT) / pixels} | fields)
    except ValidationError as error:
        raise InputError(f"--{first_problem(error).replace('_', '-')}.") from None


def _write_frames(dataset: Dataset, simulator: Simulator, folder: Path, progress: Callable[[int, int], None]) -> None:
    import torch

    geometry = simulator.geometry
    names = [_UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", name) for name in dataset.classes]
    jobs = [(split, sample) for split, samples in dataset.splits.items() for sample in samples]
    paths = [folder / split / names[sample.labels[0]] / f"{i:07}.png" for i, (split, sample) in enumerate(jobs)]
    for parent in {path.parent for path in paths}:
        parent.mkdir(parents=True, exist_ok=True)

    def load(sample: Sample) -> NDArray[np.uint8]:
        grey = sample.read(dataset.pixel_range).convert("L")
        return np.asarray(ImageOps.pad(grey, (geometry.object_pixels,) * 2, Image.Resampling.BILINEAR))

    def save(frame: NDArray[Any], path: Path) -> None:
        Image.fromarray(frame).save(path, compress_level=0)  # speckle hardly compresses

    batch = max(1, _BATCH_PIXELS * (64 if simulator.device.type == "cuda" else 1) // geometry.frame**2)
    examples: dict[int, tuple[NDArray[Any], NDArray[Any]]] = {}
    with ThreadPoolExecutor(min(usable_cores(), 8)) as pool:
        for start in range(0, len(jobs), batch):
            samples = [sample for _, sample in jobs[start : start + batch]]
            objects = np.stack(list(pool.map(load, samples)))
            frames = simulator.frames(torch.from_numpy(objects) / 255).cpu().numpy()
            stored = frames.astype(np.uint8 if geometry.bits <= 8 else np.uint16)
            list(pool.map(save, stored, paths[start : start + batch]))
            for sample, image, frame in zip(samples, objects, frames, strict=True):
                if len(examples) < _PREVIEWED:
                    examples.setdefault(int(sample.labels[0]), (image, frame))
            progress(start + len(samples), len(jobs))
    _preview([examples[label] for label in sorted(examples)]).save(folder / PREVIEW)


def _preview(examples: list[tuple[NDArray[Any], NDArray[Any]]]) -> Image.Image:
    """Objects above a corner of their frames, brightened."""
    side, gap = _PREVIEW_SIDE, 4
    sheet = Image.new("L", (len(examples) * (side + gap) - gap, 2 * side + gap), 255)
    for i, (image, frame) in enumerate(examples):
        shown = (255 * np.sqrt(frame[:side, :side] / max(5 * frame.mean(), 1e-9)).clip(0, 1)).astype(np.uint8)
        for row, pixels in enumerate((image, shown)):
            sheet.paste(
                Image.fromarray(pixels).resize((side, side), Image.Resampling.NEAREST),
                (i * (side + gap), row * (side + gap)),
            )
    return sheet
