"""`cassikit train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cassikit.cli import options as o


def command(
    out: Annotated[Path, Option(metavar="RUN", help="The run's folder. The same command again resumes it.")],
    method: o.Method = None,
    framework: o.Framework = None,
    denoiser: o.Denoiser = None,
    stages: o.Stages = None,
    overrides: o.Set = None,
    weights: Annotated[str | None, Option(metavar="NAME|FILE", help="Fine-tune these weights.")] = None,
    data: o.Data = None,
    val: Annotated[
        Path | None, Option(metavar="DIR", help="Scenes to choose weights on. Default: a tenth of --data.")
    ] = None,
    binning: o.Bin = 1,
    scale: o.Scale = None,
    mask: o.Mask = None,
    camera: o.Camera = None,
    bands: o.Bands = None,
    step: o.Step = None,
    direction: o.Direction = None,
    wavelengths: o.Wavelengths = None,
    noise: o.Noise = None,
    any_camera: Annotated[
        bool, Option("--any-camera", help="Vary the bands, step, wavelengths and noise too.")
    ] = False,
    recipe: Annotated[str, Option(metavar="fast|paper", help="Our recipe, or the paper's.")] = "fast",
    minutes: Annotated[float | None, Option(help="The budget in minutes. Default: 5.")] = None,
    steps: Annotated[int | None, Option(help="The budget in steps, which makes a run repeatable.")] = None,
    hold: Annotated[
        bool, Option("--hold", help="Keep the rate level, so that a later run can go on from these weights.")
    ] = False,
    rate: Annotated[float | None, Option(help="Peak learning rate. Default: the recipe's.")] = None,
    batch: Annotated[int | None, Option(help="Patches per step and process. Default: the recipe's.")] = None,
    patch: Annotated[int | None, Option(help="The side of a patch. Default: the recipe's.")] = None,
    recompute: Annotated[
        bool, Option("--recompute", help="Save memory by running each stage again in the backward pass.")
    ] = False,
    checkpoint_every: Annotated[int | None, Option(metavar="STEPS", help="Default: every 30 s.")] = None,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
    compile: o.Compile = "auto",
    seed: o.Seed = 0,
    force: o.Force = False,
) -> None:
    """Train a method, from scratch or from weights, within a budget."""
    flags = dict(locals())
    del flags["overrides"]

    from cassikit.runtime.distributed import rank
    from cassikit.spec import parse_overrides
    from cassikit.training.run import train

    trained = train(**flags, options=parse_overrides(overrides or []))
    if rank() == 0:
        print(f"{trained.weights}: {trained.method.card['validation_psnr']:.2f} dB on the validation scenes")
