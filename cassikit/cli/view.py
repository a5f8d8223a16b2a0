"""`cassikit view`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cassikit.cli import flags


def command(
    cubes: Annotated[list[str], Argument(metavar="CUBE...", help="Cubes, time series or band folders.")],
    out: Annotated[Path, Option(metavar="FILE", help="The page to write.")] = Path("cube.html"),
    wavelengths: flags.Wavelengths = None,
    frames: Annotated[
        str, Option(metavar="START:STOP[:STEP]", show_default="all", help="The frames of a series to show.")
    ] = ":",
) -> None:
    """Show cubes side by side in one HTML page, with their bands and the spectra of regions."""
    from cassikit.pictures.viewer import view

    print(view(cubes, out, wavelengths, frames=frames))
