"""`cassikit spectrum`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cassikit.cli import flags


def command(
    cube: Annotated[str, Argument(metavar="CUBE", help="A cube or a time series.")],
    region: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]ROWS,COLUMNS", help="Such as 10:20,30:40, from 0, ends left out. Repeatable."),
    ] = None,
    labels: Annotated[
        str | None, Option(metavar="FILE", help="An image in which each number but 0 marks a region.")
    ] = None,
    wavelengths: flags.Wavelengths = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The CSV file. Default: print the table.")
    ] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Also plot them, as PNG, PDF or SVG.")] = None,
) -> None:
    """Give the mean spectrum and the spread of regions of a cube, as CSV."""
    from cassikit.pictures.tables import print_csv
    from cassikit.tasks.spectrum import records, spectrum

    spectra = spectrum(cube, region, labels=labels, wavelengths=wavelengths, out=out, plot=plot)
    if out is None:
        print_csv(records(spectra), sys.stdout, newline="\n")
    else:
        print(out)
