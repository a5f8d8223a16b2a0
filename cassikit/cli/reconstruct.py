"""`cassikit reconstruct`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cassikit.cli import options


def command(
    frames: Annotated[list[str], Argument(metavar="FRAME...", help="FILE:NAME picks a variable.")],
    out: Annotated[
        Path,
        Option(
            metavar="FILE",
            help="The cube: .npy, .mat, .h5, .tif or .hdr. For several frames, a folder, or a name to which "
            "each frame's own is added.",
        ),
    ],
    mask: options.Mask = None,
    camera: options.Camera = None,
    bands: options.Bands = None,
    step: options.Step = None,
    direction: options.Direction = None,
    wavelengths: options.Wavelengths = None,
    calibrate: Annotated[
        bool | None,
        Option(help="Refine the camera from the frames first, or never. Default: only if it is clearly off."),
    ] = None,
    black_level: Annotated[
        float | None, Option(help="The value of an unlit pixel. Default: found in each frame.")
    ] = None,
    keep_hot_pixels: Annotated[
        bool, Option("--keep-hot-pixels", help="Take lone bright pixels for light.")
    ] = False,
    score: Annotated[bool, Option("--score", help="Print a score by which to compare cameras.")] = False,
    method: options.Method = None,
    framework: options.Framework = None,
    denoiser: options.Denoiser = None,
    stages: options.Stages = None,
    overrides: options.Set = None,
    weights: options.Weights = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    compile: options.Compile = "auto",
    tile: Annotated[
        int | None, Option(min=1, metavar="ROWS", help="Work in strips. Default: as memory needs.")
    ] = None,
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Turn frames into cubes, each with an sRGB preview beside it."""
    from cassikit.camera.flags import camera_for
    from cassikit.pipeline import Pipeline
    from cassikit.selection import Selection
    from cassikit.spec import parse_overrides

    pipeline = Pipeline(
        camera_for(frames, mask, camera, bands, step, direction, wavelengths).with_sensor(
            black_level, keep_hot_pixels
        ),
        Selection(method, framework, denoiser, stages, parse_overrides(overrides or []), weights),
        calibrate,
        score,
        force,
        device,
        precision,
        compile,
        tile,
        seed,
    )
    for result in pipeline.run(frames, out):
        print(result.path if result.score is None else f"{result.path}\theld-out score {result.score:.2f} dB")
        del result  # Or two cubes would be in memory at once.
