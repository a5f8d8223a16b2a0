"""`cassikit export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cassikit.cli import options


def command(
    out: Annotated[Path, Option(metavar="FILE", help="The .onnx file to write.")],
    method: options.Method = None,
    framework: options.Framework = None,
    denoiser: options.Denoiser = None,
    stages: options.Stages = None,
    overrides: options.Set = None,
    weights: options.Weights = None,
    mask: options.Mask = None,
    camera: options.Camera = None,
    bands: options.Bands = None,
    step: options.Step = None,
    direction: options.Direction = None,
    wavelengths: options.Wavelengths = None,
) -> None:
    """Write a method, for one camera, as an ONNX model, and check it in onnxruntime."""
    arguments = {name: value for name, value in locals().items() if name != "overrides"}

    from cassikit.exporting import export
    from cassikit.spec import parse_overrides

    print(export(**arguments, options=parse_overrides(overrides or [])))
