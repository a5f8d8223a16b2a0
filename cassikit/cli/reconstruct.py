"""`cassikit reconstruct`."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from typer import Argument, Option

import cassikit as ck
from cassikit.cli.flags import (
    Force,
    GeometryFlags,
    MethodFlags,
    RuntimeFlags,
    Seed,
    WhiteReflectance,
    with_flags,
)

OUT = "The cube: .npy, .mat, .h5, .tif or .hdr. For several frames, a folder, or a name to add theirs to."


@dataclass
class Flags:
    frame: Annotated[
        list[str], Argument(metavar="FRAME...", help="Frames, or stacks. FILE:NAME picks a variable.")
    ]
    out: Annotated[Path, Option(metavar="FILE", help=OUT)]
    mask: Annotated[
        list[str] | None, Option(metavar="FILE", help="The coded aperture. For shots, once for each frame.")
    ] = None
    camera: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A camera.toml. For shots, once for each frame.")
    ] = None
    white: Annotated[
        list[str] | None, Option(metavar="FRAME", help="A white target's frame, once for each camera.")
    ] = None
    white_reflectance: WhiteReflectance = None
    side: Annotated[str | None, Option(metavar="IMAGE", help="A grey or RGB image of the same scene.")] = None
    side_response: Annotated[
        str | None, Option(metavar="FILE", help="Its curves: nm, then each channel. Default: estimated.")
    ] = None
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


@with_flags(Flags, GeometryFlags, MethodFlags, RuntimeFlags)
def command(**flags: Any) -> None:
    """Turn frames into cubes, each with an sRGB preview beside it."""
    scores = []
    for result in ck.reconstruct(**flags, stream=True):
        scores += [] if result.score is None else [result.score]
        if result.path:
            print(f"{result.path}\theld-out score {fmean(scores):.2f} dB" if scores else result.path)
            scores.clear()
        del result  # Or two cubes would be in memory at once.
