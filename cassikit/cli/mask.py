"""`cassikit mask`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cassikit.cli import options


def command(
    laser: Annotated[str, Argument(help="The whole sensor's image of the mask, lit by one wavelength.")],
    laser_wavelength: Annotated[float, Option(metavar="NM", help="That wavelength.")],
    out: Annotated[Path, Option(metavar="FILE", help="The camera.toml to write.")],
    dark: Annotated[str | None, Option(metavar="FILE", help="A frame taken with no light.")] = None,
    flat: Annotated[str | None, Option(metavar="FILE", help="A frame of even light, with no mask.")] = None,
    bands: options.Bands = None,
    step: options.Step = None,
    direction: options.Direction = None,
    wavelengths: options.Wavelengths = None,
    force: options.Force = False,
) -> None:
    """Build a camera from raw laser, dark and flat images."""
    from cassikit.camera.laser import camera_from_laser

    camera_from_laser(
        laser,
        laser_wavelength,
        dark=dark,
        flat=flat,
        bands=bands,
        step=step,
        direction=direction,
        wavelengths=wavelengths,
        out=out,
        force=force,
    )
    print(out)
