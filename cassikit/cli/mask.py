"""`cassikit mask`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import cassikit as ck
from cassikit.cli.flags import Force, GeometryFlags, with_flags


@with_flags(GeometryFlags)
def command(
    lasers: Annotated[
        list[str],
        Argument(
            metavar="LASER...", help="The whole sensor's images of the mask, each lit by one wavelength."
        ),
    ],
    laser_wavelength: Annotated[list[float], Option(metavar="NM", help="That wavelength, once for each.")],
    out: Annotated[Path, Option(metavar="FILE", help="The camera.toml to write.")],
    dark: Annotated[str | None, Option(metavar="FILE", help="A frame taken with no light.")] = None,
    flat: Annotated[str | None, Option(metavar="FILE", help="A frame of even light, with no mask.")] = None,
    roi: Annotated[
        str | None,
        Option(metavar="TOP:BOTTOM,LEFT:RIGHT", help="The scene's place in the first band. Default: found."),
    ] = None,
    pattern: Annotated[str | None, Option(metavar="FILE", help="The design that the DMD showed.")] = None,
    force: Force = False,
    **flags: Any,
) -> None:
    """Build a camera from raw laser, dark and flat images. Three lasers measure the dispersion."""
    ck.camera_from_laser(
        lasers,
        laser_wavelength,
        dark=dark,
        flat=flat,
        roi=roi,
        pattern=pattern,
        out=out,
        force=force,
        **flags,
    )
    print(out)
