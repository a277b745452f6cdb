"""The commands that write data sets."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import netwright
from netwright.cli.options import Data, taking
from netwright.core.options import DataOptions

Folder = Annotated[Path, Option(help="A new or empty folder for the data set.")]


def _length(help: str) -> Any:
    return Option(metavar="LENGTH", help=help)


@taking(DataOptions)
def speckle(
    data: Data,
    setup: Annotated[
        int, Option(help="1: one wall. 2: the laser lights the wall first. 3: a rotating wall. 4: two walls.")
    ],
    out: Folder,
    wavelength: Annotated[str | None, _length("By default 632.8nm.")] = None,
    object_pitch: Annotated[
        str | None, _length("Of the object's pixels. By default, one that suits the set-up.")
    ] = None,
    object_distance: Annotated[str | None, _length("From the object to the wall. By default 1m.")] = None,
    wall_gap: Annotated[str | None, _length("Between the walls of set-up 4. By default 10cm.")] = None,
    camera_distance: Annotated[str | None, _length("From the last wall. By default 1m.")] = None,
    laser_spot: Annotated[str | None, _length("Its width on the wall in set-up 2. By default 2mm.")] = None,
    wall_size: Annotated[str | None, _length("Of the patch that the camera sees. By default, the widest.")] = None,
    pixel_pitch: Annotated[str | None, _length("The camera's. By default 12.5um.")] = None,
    frame: Annotated[int | None, Option(help="Pixels across. By default 128, or 256 in set-up 3.")] = None,
    photons: Annotated[float | None, Option(help="The mean for one pixel. By default 2000.")] = None,
    read_noise: Annotated[float | None, Option(help="In electrons. By default 5.")] = None,
    bits: Annotated[int | None, Option(help="By default 8.")] = None,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    seed: Annotated[int, Option(help="Seeds the walls and the noise.")] = 0,
    **options: Any,
) -> None:
    """Simulate the laser speckle that each image of a classification set would cast, out of the camera's sight."""
    arguments = {name: value for name, value in locals().items() if name != "options"} | options
    from netwright.cli.output import printable, show_next
    from netwright.cli.progress import counting
    from netwright.core.speckle import PREVIEW

    with counting("simulating") as progress:
        netwright.speckle(**arguments, progress=progress)
    print(printable(f"Simulated speckle: {out}"), printable(f"Preview: {out / PREVIEW}"), sep="\n")
    show_next(("search", out))


def poses(
    out: Folder,
    bodies: Annotated[int, Option(help="A sixth are held out for validation, and a sixth for testing.")] = 12,
    each: Annotated[int, Option(help="Pictures of each body in each pose.")] = 40,
    seed: Annotated[int, Option(help="Seeds the bodies.")] = 0,
) -> None:
    """Draw synthetic silhouettes of ten poses, as a classification set."""
    from netwright.cli.output import printable, show_next

    netwright.poses(out=out, bodies=bodies, each=each, seed=seed)
    print(printable(f"Synthetic poses: {out}"))
    show_next(("speckle", out, "--setup", "1", "--out", Path(f"{out}-speckle")))
