"""`cassikit calibrate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import cassikit as ck
from cassikit.cli.flags import CameraFlags, Force, with_flags


@with_flags(CameraFlags)
def command(
    frames: Annotated[list[str], Argument(metavar="FRAME...", help="Captures from one camera, to pool.")],
    out: Annotated[Path, Option(metavar="FILE", help="The camera.toml to write.")],
    force: Force = False,
    **flags: Any,
) -> None:
    """Find the mask's alignment, the step and the noise from captures."""
    ck.calibrate(frames, out=out, force=force, **flags)
    print(out)
