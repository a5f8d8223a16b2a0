"""`cassikit simulate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cassikit.cli import options


def command(
    cube: Annotated[str, Argument(help="A cube's file, or a folder of band images.")],
    out: Annotated[Path, Option(metavar="FILE", help="The frame: .npy, .mat, .h5, .tif or .hdr.")],
    mask: options.Mask = None,
    camera: options.Camera = None,
    bands: options.Bands = None,
    step: options.Step = None,
    direction: options.Direction = None,
    wavelengths: options.Wavelengths = None,
    binning: options.Bin = 1,
    noise: options.Noise = None,
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Measure a cube through a camera, and write the frame."""
    from cassikit.simulation import simulate

    simulate(
        cube,
        mask,
        camera=camera,
        bands=bands,
        step=step,
        direction=direction,
        wavelengths=wavelengths,
        binning=binning,
        noise=noise,
        seed=seed,
        out=out,
        force=force,
    )
    print(out)
