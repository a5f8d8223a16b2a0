"""`cassikit weights`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from cassikit.cli import options

command = Typer(help="Work with weights files.", no_args_is_help=True)


@command.command("import")
def import_(
    checkpoint: Annotated[Path, Argument(help="The authors' .pth or .safetensors file.")],
    method: Annotated[str, Option(metavar="NAME|FILE", help="The method that it was trained as.")],
    out: Annotated[Path, Option(metavar="FILE", help="The weights file to write.")],
    stages: Annotated[
        int | None, Option(help="Stage count. Needed if the checkpoint does not show it.")
    ] = None,
    trained_for: Annotated[
        str | None,
        Option(
            metavar="simulation|real",
            help="Which of the authors' code made it. Needed if both save the same tensors.",
        ),
    ] = None,
    overrides: options.Set = None,
    mask: Annotated[
        str | None, Option(metavar="FILE", help="The mask that it was trained for. Default: the field's.")
    ] = None,
    camera: options.Camera = None,
    bands: options.Bands = None,
    step: options.Step = None,
    direction: options.Direction = None,
    wavelengths: options.Wavelengths = None,
) -> None:
    """Convert another project's checkpoint. No code in it is run."""
    from cassikit.camera.flags import make_camera
    from cassikit.errors import CassiError
    from cassikit.importing import import_weights
    from cassikit.spec import parse_overrides

    operator = None
    if mask or camera:
        operator = make_camera(mask, camera, bands, step, direction, wavelengths).operator()
    elif any(flag is not None for flag in (bands, step, direction, wavelengths)):
        raise CassiError("A checkpoint for another camera needs that camera's --mask, or --camera.")
    import_weights(
        checkpoint,
        method,
        out,
        stages=stages,
        trained_for=trained_for,
        options=parse_overrides(overrides or []),
        operator=operator,
    )
    print(out)
