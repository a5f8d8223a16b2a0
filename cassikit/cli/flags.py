"""Flags that several commands share. Each has the name of the Python API's keyword."""

import inspect
import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cassikit.errors import CassiError

Stages = Annotated[int | None, Option(help="Stage count. Default: that of the best shipped weights.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a field of the spec.")]
Mask = Annotated[str | None, Option(metavar="FILE", help="The coded aperture. FILE:NAME picks a variable.")]
Camera = Annotated[Path | None, Option(metavar="FILE", help="A camera.toml: mask, geometry and noise.")]
Wavelengths = Annotated[
    str | None, Option(metavar="FIRST:LAST|FILE", help="In nm. Default: the field's 28, or 450:650.")
]
WhiteReflectance = Annotated[
    str | None, Option(metavar="R|FILE", help="The white target's: a number, or nm and values. Default: 1.")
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
Figures = Annotated[str, Option(metavar="png|pdf", help="The format of the figures in --out.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seed of everything random.")]
Force = Annotated[
    bool,
    Option("--force", help="Replace files that are in the way, and accept frames that would be refused."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


@dataclass
class MethodFlags:
    method: Annotated[str | None, Option(metavar="NAME|FILE", help="A registered method, or a spec.")] = None
    framework: Annotated[str | None, Option(metavar="NAME", help="Compose from this framework...")] = None
    denoiser: Annotated[str | None, Option(metavar="NAME", help="...and this denoiser.")] = None
    stages: Stages = None
    options: Set = None
    weights: Annotated[str | None, Option(metavar="NAME|FILE", help="Weights, with their own spec.")] = None


@dataclass
class MaskFlags:
    mask: Mask = None
    camera: Camera = None


@dataclass
class GeometryFlags:
    bands: Annotated[int | None, Option(help="Number of bands. Default: 28.")] = None
    step: Annotated[float | None, Option(help="Pixels between bands, whole or not. Default: 2.")] = None
    direction: Annotated[
        str | None,
        Option(metavar="right|left|down|up", help="Where longer wavelengths move. Default: right."),
    ] = None
    wavelengths: Wavelengths = None


@dataclass
class CameraFlags(GeometryFlags, MaskFlags):
    pass


@dataclass
class RuntimeFlags:
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto"
    precision: Annotated[str, Option(metavar="auto|fp32|bf16", help="auto takes bf16 if faster.")] = "auto"
    compile: Annotated[str, Option(metavar="auto|on|off", help="Whether to use torch.compile.")] = "auto"


def with_flags(*groups: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these groups of flags, which it receives as keywords. `--set` arrives as a mapping."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def run(**flags: Any) -> None:
            if "options" in flags:
                flags["options"] = parse_overrides(flags["options"] or [])
            command(**flags)

        parameters = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for source in (command, *groups)
            for parameter in inspect.signature(source).parameters.values()
            if parameter.kind is not parameter.VAR_KEYWORD
        ]
        vars(run)["__signature__"], run.__doc__ = inspect.Signature(parameters), command.__doc__
        return run

    return decorate


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `key=value` pairs. A value is TOML, or else plain text."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise CassiError(f"--set {assignment!r} has no '='. Write it as key=value, such as stages=5.")
        try:
            overrides[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            overrides[key.strip()] = text.strip()
    return overrides
