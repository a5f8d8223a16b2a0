"""`cassikit export`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import cassikit as ck
from cassikit.cli.flags import CameraFlags, MethodFlags, with_flags


@with_flags(MethodFlags, CameraFlags)
def command(
    out: Annotated[Path, Option(metavar="FILE", help="The .onnx file to write.")], **flags: Any
) -> None:
    """Write a method, for one camera, as an ONNX model, and check it in onnxruntime."""
    print(ck.export(out=out, **flags))
