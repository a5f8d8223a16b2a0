"""`cassikit reconstruct`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import cassikit as ck
from cassikit.cli.flags import CameraFlags, Force, MethodFlags, RuntimeFlags, Seed, with_flags

OUT = "The cube: .npy, .mat, .h5, .tif or .hdr. For several frames, a folder, or a name to add theirs to."


@dataclass
class Flags:
    frame: Annotated[list[str], Argument(metavar="FRAME...", help="FILE:NAME picks a variable.")]
    out: Annotated[Path, Option(metavar="FILE", help=OUT)]
    calibrate: Annotated[
        bool | None,
        Option(help="Refine the camera from the frames, or never. Default: if it is clearly off."),
    ] = None
    black_level: Annotated[float | None, Option(help="An unlit pixel's value. Default: each frame's.")] = None
    keep_hot_pixels: Annotated[bool, Option("--keep-hot-pixels", help="Take lone pixels for light.")] = False
    effort: Annotated[str, Option(metavar="fast|normal|best", help="Time against quality.")] = "normal"
    uncertainty: Annotated[bool, Option("--uncertainty", help="Also write σ, as NAME.sigma.EXT.")] = False
    score: Annotated[bool, Option("--score", help="Print a score by which to compare cameras.")] = False
    tile: Annotated[int | None, Option(min=1, metavar="ROWS", help="Work in strips, to save memory.")] = None
    seed: Seed = 0
    force: Force = False


@with_flags(Flags, CameraFlags, MethodFlags, RuntimeFlags)
def command(**flags: Any) -> None:
    """Turn frames into cubes, each with an sRGB preview beside it."""
    for result in ck.reconstruct(**flags, stream=True):
        print(result.path if result.score is None else f"{result.path}\theld-out score {result.score:.2f} dB")
        del result  # Or two cubes would be in memory at once.
