"""`cassikit bench`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import cassikit as ck
from cassikit.cli import flags as shared

Names = list[str] | None


@dataclass
class Flags:
    method: Annotated[Names, Option(metavar="NAME|FILE", help="A method or a spec file. Repeatable.")] = None
    framework: Annotated[Names, Option(metavar="NAME", help="Pair each of these frameworks...")] = None
    denoiser: Annotated[Names, Option(metavar="NAME", help="...with each of these denoisers.")] = None
    stages: shared.Stages = None
    options: shared.Set = None
    weights: Annotated[Names, Option(metavar="NAME|FILE", help="For a method, or alone. Repeatable.")] = None
    cubes: Annotated[Names, Option(metavar="DIR", help="Score cubes made elsewhere. Repeatable.")] = None
    untrained: Annotated[bool, Option("--untrained", help="Report the cost of random weights.")] = False
    data: shared.Data = None
    scenes: Annotated[int | None, Option(min=1, max=100_000, metavar="N", help="Use only N scenes.")] = None
    binning: Annotated[int | None, Option("--bin", min=1, metavar="N", help="Average the scenes N×N.")] = None
    scale: shared.Scale = None
    crop: Annotated[bool, Option("--crop", help="Cut the scenes and the mask to a common middle.")] = False
    noise: shared.Noise = None
    metric: Annotated[
        str, Option(metavar="float|mst-matlab|mst-python|tsa", help="The definition of PSNR and SSIM.")
    ] = "float"
    published: Annotated[bool | None, Option(help="Show published rows. Default: if they compare.")] = None
    effort: Annotated[str, Option(metavar="fast|normal|best", help="Time against quality.")] = "normal"
    seed: shared.Seed = 0
    out: Annotated[Path | None, Option(metavar="DIR", help="Write a report, JSON, CSV and LaTeX.")] = None
    save_cubes: Annotated[bool, Option("--save-cubes", help="Also write the cubes, in --out.")] = False
    figures: shared.Figures = "png"
    force: shared.Force = False


@shared.with_flags(Flags, shared.CameraFlags, shared.RuntimeFlags)
def command(as_json: shared.Json = False, **flags: Any) -> None:
    """Score methods on scenes: quality, time, memory and size."""
    from cassikit.benchmark.outputs import conclude, tables
    from cassikit.benchmark.suggestions import suggest

    results = ck.bench(**flags)
    conclude(results, None if as_json else tables(results))
    if not (as_json or flags["data"] or flags["out"] or flags["untrained"]) and len(results.results) == 1:
        suggest(results.results[0], flags)
