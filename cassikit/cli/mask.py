"""`cassikit mask`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import cassikit as ck
from cassikit.cli.flags import Force, GeometryFlags, with_flags


@with_flags(GeometryFlags)
def command(
    laser: Annotated[str, Argument(help="The whole sensor's image of the mask, lit by one wavelength.")],
    laser_wavelength: Annotated[float, Option(metavar="NM", help="That wavelength.")],
    out: Annotated[Path, Option(metavar="FILE", help="The camera.toml to write.")],
    dark: Annotated[str | None, Option(metavar="FILE", help="A frame taken with no light.")] = None,
    flat: Annotated[str | None, Option(metavar="FILE", help="A frame of even light, with no mask.")] = None,
    force: Force = False,
    **flags: Any,
) -> None:
    """Build a camera from raw laser, dark and flat images."""
    ck.camera_from_laser(laser, laser_wavelength, dark=dark, flat=flat, out=out, force=force, **flags)
    print(out)
