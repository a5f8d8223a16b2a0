"""`cassikit mask design`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import cassikit as ck
from cassikit.cli import flags as shared


@dataclass
class Flags:
    out: Annotated[Path, Option(metavar="FILE", help="The mask, as a .png or .bmp of one bit a pixel.")]
    size: Annotated[tuple[int, int], Option(metavar="ROWS COLUMNS", help="In sensor pixels.")] = (256, 256)
    element: Annotated[int, Option(help="The side of one element, in sensor pixels.")] = 1
    open_share: Annotated[float, Option(help="The share of the elements that pass light.")] = 0.5
    data: shared.Data = None
    val: Annotated[Path | None, Option(metavar="DIR", help="Scenes to choose the mask on.")] = None
    binning: shared.Bin = 1
    scale: shared.Scale = None
    noise: shared.Noise = None
    minutes: Annotated[float | None, Option(help="The budget in minutes. Default: 5.")] = None
    steps: Annotated[int | None, Option(help="The budget in steps, which makes it repeatable.")] = None
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto"
    seed: shared.Seed = 0
    force: shared.Force = False


@shared.with_flags(Flags, shared.MethodFlags, shared.GeometryFlags)
def command(**flags: Any) -> None:
    """Design a binary mask for a method and a data set."""
    designed = ck.design_mask(**flags)
    print(f"{flags['out']}: {designed.psnr:.2f} dB in validation, and {designed.random_psnr:.2f} at random")
