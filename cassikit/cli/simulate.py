"""`cassikit simulate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import cassikit as ck
from cassikit.cli.flags import Bin, CameraFlags, Force, Noise, Seed, with_flags


@with_flags(CameraFlags)
def command(
    cube: Annotated[str, Argument(help="A cube's file, or a folder of band images.")],
    out: Annotated[Path, Option(metavar="FILE", help="The frame: .npy, .mat, .h5, .tif or .hdr.")],
    binning: Bin = 1,
    noise: Noise = None,
    seed: Seed = 0,
    force: Force = False,
    **flags: Any,
) -> None:
    """Measure a cube through a camera, and write the frame."""
    ck.simulate(cube, out=out, binning=binning, noise=noise, seed=seed, force=force, **flags)
    print(out)
