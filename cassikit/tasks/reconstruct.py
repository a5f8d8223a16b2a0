"""`reconstruct`: frames in, cubes out."""

from collections.abc import Mapping, Sequence
from typing import Any

from cassikit.camera.capture import as_list, is_several
from cassikit.camera.geometry import Wavelengths
from cassikit.camera.model import Camera
from cassikit.camera.options import CameraOptions
from cassikit.files.sources import PathLike, Source
from cassikit.methods.method import Method
from cassikit.methods.selection import Name, Selection
from cassikit.methods.spec import Spec
from cassikit.plugin.constructors import Factory
from cassikit.runtime.runner import Runtime
from cassikit.tasks.pipeline import Pipeline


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
    score: bool = False,
    stream: bool = False,
) -> Any:
    """The `(H, W, B)` float32 cube of a frame, in the frame's own units. A list of frames gives a list.

    Frames and masks are arrays or files. With no method named, the best that fits the camera is used. A
    camera that the frame clearly contradicts is corrected; `calibrate=True` refines it in any case, and
    `False` never does. `Pipeline` yields cubes one at a time, with their cameras and held-out scores.
    """
    frames = as_list(frame)
    made = CameraOptions(mask, camera, bands, step, direction, wavelengths).make(frame=frames[0])
    selection = Selection(method, framework, denoiser, stages, options or {}, weights)
    runtime = Runtime(device, precision, compile, tile)
    sensing = made.with_sensor(black_level, keep_hot_pixels)
    results = Pipeline(sensing, selection, calibrate, score, force, runtime, seed).run(frames, out)
    if stream:
        return results
    cubes = [result.cube for result in results]
    return cubes if is_several(frame) or not cubes else cubes[0]
