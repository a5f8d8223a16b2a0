"""`reconstruct`: frames in, cubes out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from cassikit.assembly import Factory
from cassikit.camera.capture import as_list, is_several
from cassikit.camera.flags import Wavelengths, camera_for
from cassikit.camera.model import Camera
from cassikit.errors import CassiError
from cassikit.files.sources import PathLike, Source
from cassikit.method import Method
from cassikit.pipeline import Pipeline
from cassikit.selection import Name, Selection
from cassikit.spec import Spec


def reconstruct(
    frame: Source | Sequence[Source],
    mask: Source | None = None,
    *,
    camera: PathLike | Camera | None = None,
    bands: int | None = None,
    step: float | None = None,
    direction: str | None = None,
    wavelengths: Wavelengths | None = None,
    method: Name | Spec | Method | None = None,
    framework: str | Factory | None = None,
    denoiser: str | Factory | None = None,
    stages: int | None = None,
    options: Mapping[str, Any] | None = None,
    weights: Name | None = None,
    calibrate: bool | None = None,
    black_level: float | None = None,
    keep_hot_pixels: bool = False,
    device: str = "auto",
    precision: str = "auto",
    compile: str = "auto",
    tile: int | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    force: bool = False,
) -> Any:
    """The `(H, W, B)` float32 cube of a frame, in the frame's own units. A list of frames gives a list.

    Frames and masks are arrays or files. With no method named, the best that fits the camera is used. A
    camera that the frame clearly contradicts is corrected; `calibrate=True` refines it in any case, and
    `False` never does. `Pipeline` yields cubes one at a time, with their cameras and held-out scores.
    """
    frames = as_list(frame)
    selection = Selection(None, framework, denoiser, stages, options or {}, weights)
    if isinstance(method, Method) and selection != Selection():
        raise CassiError("`method` is loaded already, so it takes no framework, stages, options or weights.")
    pipeline = Pipeline(
        camera_for(frames, mask, camera, bands, step, direction, wavelengths).with_sensor(
            black_level, keep_hot_pixels
        ),
        method if isinstance(method, Method) else replace(selection, method=method),
        calibrate,
        force=force,
        device=device,
        precision=precision,
        compile=compile,
        tile=tile,
        seed=seed,
    )
    cubes = [result.cube for result in pipeline.run(frames, out)]
    return cubes if is_several(frame) or not cubes else cubes[0]
