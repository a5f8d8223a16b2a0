"""`cassikit train`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import cassikit as ck
from cassikit.cli import flags as shared


@dataclass
class Flags:
    out: Annotated[Path, Option(metavar="RUN", help="The run's folder. The same command again resumes it.")]
    data: shared.Data = None
    val: Annotated[
        Path | None, Option(metavar="DIR", help="Scenes to choose weights on. Default: a tenth of --data.")
    ] = None
    photos: Annotated[Path | None, Option(metavar="DIR", help="Photographs to turn into scenes.")] = None
    binning: shared.Bin = 1
    scale: shared.Scale = None
    noise: shared.Noise = None
    any_camera: Annotated[bool, Option("--any-camera", help="Vary the camera, lamp and noise too.")] = False
    recipe: Annotated[str, Option(metavar="fast|gpu|paper|FILE", help="A built-in one or your own.")] = "fast"
    loss: Annotated[
        str | None, Option(help="A name, or a sum as in 'l1 + 0.1 * sam'. Default: the recipe's.")
    ] = None
    minutes: Annotated[float | None, Option(help="The budget in minutes. Default: 5.")] = None
    steps: Annotated[int | None, Option(help="The budget in steps, which makes a run repeatable.")] = None
    hold: Annotated[bool, Option("--hold", help="Keep the rate level, for a later run to go on from.")] = (
        False
    )
    rate: Annotated[float | None, Option(help="Peak learning rate. Default: the recipe's.")] = None
    batch: Annotated[int | None, Option(help="Patches per step and process. Default: the recipe's.")] = None
    patch: Annotated[int | None, Option(help="The side of a patch. Default: the recipe's.")] = None
    recompute: Annotated[bool, Option("--recompute", help="Run each stage twice, to save memory.")] = False
    checkpoint_every: Annotated[int | None, Option(metavar="STEPS", help="Default: every 30 s.")] = None
    log: Annotated[str | None, Option(metavar="tensorboard|wandb", help="Also log the run there.")] = None
    seed: shared.Seed = 0
    force: shared.Force = False


@shared.with_flags(Flags, shared.MethodFlags, shared.CameraFlags, shared.RuntimeFlags)
def command(**flags: Any) -> None:
    """Train a method within a budget: from scratch, or from --weights."""
    from cassikit.runtime.distributed import rank

    trained = ck.train(**flags)
    if rank() == 0:
        print(f"{trained.weights}: {trained.method.card['validation_psnr']:.2f} dB on the validation scenes")
