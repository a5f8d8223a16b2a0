"""`cassikit calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cassikit.cli import options


def command(
    frames: Annotated[list[str], Argument(metavar="FRAME...", help="Captures from one camera, to pool.")],
    out: Annotated[Path, Option(metavar="FILE", help="The camera.toml to write.")],
    mask: options.Mask = None,
    camera: options.Camera = None,
    bands: options.Bands = None,
    step: options.Step = None,
    direction: options.Direction = None,
    wavelengths: options.Wavelengths = None,
    force: options.Force = False,
) -> None:
    """Find the mask's alignment, the step and the noise from captures."""
    from cassikit.calibration.refine import calibrate

    calibrate(
        frames,
        mask,
        camera=camera,
        bands=bands,
        step=step,
        direction=direction,
        wavelengths=wavelengths,
        out=out,
        force=force,
    )
    print(out)
