"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Method = Annotated[str | None, Option(metavar="NAME|FILE", help="A registered method, or a spec file.")]
Framework = Annotated[str | None, Option(metavar="NAME", help="Compose a method from this framework...")]
Denoiser = Annotated[str | None, Option(metavar="NAME", help="...and this denoiser.")]
Stages = Annotated[int | None, Option(help="Stage count. Default: that of the best shipped weights.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a field of the spec.")]
Weights = Annotated[str | None, Option(metavar="NAME|FILE", help="Weights, which carry their own spec.")]

Mask = Annotated[str | None, Option(metavar="FILE", help="The coded aperture. FILE:NAME picks a variable.")]
Camera = Annotated[Path | None, Option(metavar="FILE", help="A camera.toml: mask, geometry and noise.")]
Bands = Annotated[int | None, Option(help="Number of bands. Default: 28.")]
Step = Annotated[float | None, Option(help="Shift between bands in pixels, whole or not. Default: 2.")]
Direction = Annotated[
    str | None, Option(metavar="right|left|down|up", help="Where longer wavelengths move. Default: right.")
]
Wavelengths = Annotated[
    str | None, Option(metavar="FIRST:LAST|FILE", help="In nm. Default: the field's 28, or 450:650.")
]
Noise = Annotated[str | None, Option(metavar="gaussian:SIGMA|shot:BITS", help="Sensor noise to simulate.")]

Data = Annotated[
    Path | None,
    Option(metavar="DIR|NAME", help="A folder of scenes, or a data set. Default: generated ones."),
]
Bin = Annotated[int, Option("--bin", min=1, metavar="N", help="Average the scenes N×N.")]
Scale = Annotated[
    float | None,
    Option(help="The stored value that stands for 1 in the scenes. Default: found for them all."),
]

Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[str, Option(metavar="auto|fp32|bf16", help="auto takes bf16 where it is faster.")]
Compile = Annotated[str, Option("--compile", metavar="auto|on|off", help="Whether to use torch.compile.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seed of everything random.")]
Force = Annotated[
    bool,
    Option("--force", help="Replace files that are in the way, and accept frames that would be refused."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
