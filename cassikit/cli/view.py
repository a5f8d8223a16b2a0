"""`cassikit view`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cassikit.cli import flags


def command(
    cubes: Annotated[list[str], Argument(metavar="CUBE...", help="Cube files, or folders of bands.")],
    out: Annotated[Path, Option(metavar="FILE", help="The page to write.")] = Path("cube.html"),
    wavelengths: flags.Wavelengths = None,
) -> None:
    """Show cubes side by side in one HTML page, with a band slider and spectra."""
    from cassikit.pictures.viewer import view

    print(view(cubes, out, wavelengths))
