"""`cassikit weights`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import cassikit as ck
from cassikit.cli.flags import CameraFlags, Set, with_flags
from cassikit.errors import CassiError

command = Typer(help="Work with weights files.", no_args_is_help=True)


@command.command("import")
@with_flags(CameraFlags)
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
    options: Set = None,
    **flags: Any,
) -> None:
    """Convert another project's checkpoint. No code in it is run."""
    from cassikit.camera.options import CameraOptions

    camera = CameraOptions(**flags)
    if not camera.given and any(flag is not None for flag in flags.values()):
        raise CassiError("A checkpoint for another camera needs that camera's --mask, or --camera.")
    settings: dict[str, Any] = {"stages": stages, "trained_for": trained_for, "options": options}
    ck.import_weights(
        checkpoint, method, out, **settings, operator=camera.make().operator() if camera.given else None
    )
    print(out)
