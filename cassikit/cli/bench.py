"""`cassikit bench`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cassikit.cli import options

Metric = Annotated[
    str, Option(metavar="float|mst-matlab|mst-python|tsa", help="The definition of PSNR and SSIM.")
]
Figures = Annotated[str, Option(metavar="png|pdf", help="The format of the figures in --out.")]
Names = list[str] | None


def command(
    method: Annotated[Names, Option(metavar="NAME|FILE", help="A method or a spec file. Repeatable.")] = None,
    framework: Annotated[Names, Option(metavar="NAME", help="Pair each of these frameworks...")] = None,
    denoiser: Annotated[Names, Option(metavar="NAME", help="...with each of these denoisers.")] = None,
    stages: options.Stages = None,
    overrides: options.Set = None,
    weights: Annotated[
        Names,
        Option(metavar="NAME|FILE", help="Weights for a named method, or a row of their own. Repeatable."),
    ] = None,
    cubes: Annotated[
        Names, Option(metavar="DIR", help="Score cubes made elsewhere, named as the scenes are. Repeatable.")
    ] = None,
    untrained: Annotated[
        bool, Option("--untrained", help="Use random weights, and report cost alone.")
    ] = False,
    data: options.Data = None,
    scenes: Annotated[int | None, Option(min=1, max=100_000, metavar="N", help="Use only N scenes.")] = None,
    binning: Annotated[
        int | None, Option("--bin", min=1, metavar="N", help="Average the scenes N×N.")
    ] = None,
    scale: options.Scale = None,
    crop: Annotated[
        bool, Option("--crop", help="Cut the scenes and the mask to their common middle.")
    ] = False,
    mask: options.Mask = None,
    camera: options.Camera = None,
    bands: options.Bands = None,
    step: options.Step = None,
    direction: options.Direction = None,
    wavelengths: options.Wavelengths = None,
    noise: options.Noise = None,
    metric: Metric = "float",
    published: Annotated[
        bool | None, Option(help="Show published KAIST rows. Default: whenever the test is the same.")
    ] = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    compile: options.Compile = "auto",
    seed: options.Seed = 0,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write a report, JSON, CSV and LaTeX here.")
    ] = None,
    save_cubes: Annotated[bool, Option("--save-cubes", help="Also write the cubes, in --out.")] = False,
    figures: Figures = "png",
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Score methods on scenes: quality, time, memory and size."""
    arguments = {name: value for name, value in locals().items() if name not in ("overrides", "as_json")}

    from cassikit.benchmark.outputs import conclude, tables
    from cassikit.benchmark.run import bench
    from cassikit.spec import parse_overrides

    results = bench(**arguments, options=parse_overrides(overrides or []))
    conclude(results, None if as_json else tables(results))
