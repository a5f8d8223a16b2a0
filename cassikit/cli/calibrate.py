"""`cassikit calibrate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import cassikit as ck
from cassikit.cli.flags import CameraFlags, Force, WhiteReflectance, with_flags


@with_flags(CameraFlags)
def command(
    out: Annotated[Path, Option(metavar="FILE", help="The camera.toml to write.")],
    frames: Annotated[
        list[str] | None, Argument(metavar="FRAME...", help="Captures from one camera, to pool.")
    ] = None,
    white: Annotated[
        str | None, Option(metavar="FRAME", help="A white target's frame, for reflectance.")
    ] = None,
    white_reflectance: WhiteReflectance = None,
    force: Force = False,
    **flags: Any,
) -> None:
    """Find the mask's alignment, the step and the noise from captures, and the lamp from a white."""
    ck.calibrate(
        frames or None, white=white, white_reflectance=white_reflectance, out=out, force=force, **flags
    )
    print(out)
