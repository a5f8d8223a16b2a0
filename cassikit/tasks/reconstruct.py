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
    effort: str = "normal",
    uncertainty: bool = False,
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
    """Turn frames into cubes.

    Each frame is checked against its camera, and freed of its black level and hot pixels. Whatever is changed
    is logged as a warning.

    Args:
        frame: a file or an array, or a list of one camera's frames.
        mask: a file or array: `(H, W)`, `(H, W, B)` if it differs per band, or the field's shifted cube.
        camera: a `camera.toml` or a `Camera`, in place of the mask and the four arguments below.
        bands: the band count. By default that of the mask or the wavelengths, or else 28.
        step: the shift from one band to the next, in pixels. By default 2.
        direction: the way that longer wavelengths move: `right` (the default), `left`, `down` or `up`.
        wavelengths: a list in nm, a file that holds one, or `"FIRST:LAST"`.
        method: a registered name, a spec, or what `load` returned. By default, the best that fits the camera.
        framework: a registered framework or a class, in place of `method`.
        denoiser: a registered denoiser or a class, to go in that framework.
        stages: the stage count. By default that of the shipped weights, or the framework's own.
        options: spec fields to override, as `--set` does.
        weights: registered weights, a weights file or a run's folder. They carry their own spec.
        calibrate: `True` refines the camera from the frames, and `False` trusts it. By default it is
            corrected only if they clearly contradict it.
        black_level: the value of an unlit pixel. By default it is found in each frame.
        keep_hot_pixels: take lone bright pixels for light.
        effort: `fast`, `normal` or `best`: time against quality.
        uncertainty: also give each value's standard deviation, σ, which is written as `NAME.sigma.EXT`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        precision: `auto`, `fp32` or `bf16`.
        compile: whether to use `torch.compile`: `auto`, `on` or `off`.
        tile: the rows to reconstruct at a time. By default, as many as fit in memory.
        seed: the seed of everything random.
        out: the cube's file. For several frames, a folder, or a name to which each frame's own is added.
        force: replace files that are in the way, and go on with frames that would be refused.
        score: also find each frame's held-out score, for a stream.
        stream: give an iterator of results, so that one cube is in memory at a time. Each has the `cube`, the
            `camera` as it was used, the `score`, the `path`, the `black_level` and the `sigma`.

    Returns:
        The `(H, W, B)` float32 cube, in the frame's own units. With `uncertainty`, the pair of the cube and
        its σ. A list of frames gives a list.

    Raises:
        CassiError: if a file cannot be read or is in the way, or a frame is ruined or does not fit the
            camera.

    Examples:
        >>> mask = ck.generate_mask(16, 16)
        >>> frame = ck.simulate(np.ones((16, 16, 28)), mask)
        >>> reconstruct(frame, mask).shape
        (16, 16, 28)
    """
    frames = as_list(frame)
    made = CameraOptions(mask, camera, bands, step, direction, wavelengths).make(frame=frames[0])
    selection = Selection(method, framework, denoiser, stages, options or {}, weights)
    runtime = Runtime(device, precision, compile, tile, effort=effort)
    sensing = made.with_sensor(black_level, keep_hot_pixels)
    results = Pipeline(sensing, selection, calibrate, score, force, runtime, seed, uncertainty).run(
        frames, out
    )
    if stream:
        return results
    cubes = [(result.cube, result.sigma) if uncertainty else result.cube for result in results]
    return cubes if is_several(frame) or not cubes else cubes[0]
