"""`reconstruct`: frames in, cubes out."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from cassikit.calibration.white import Reflectance, with_white
from cassikit.camera.capture import as_list, is_several
from cassikit.camera.geometry import Wavelengths
from cassikit.camera.model import Camera
from cassikit.camera.options import CameraOptions
from cassikit.errors import CassiError
from cassikit.files.sources import PathLike, Source, path_of
from cassikit.methods.method import Method
from cassikit.methods.selection import Name, Selection
from cassikit.methods.spec import Spec
from cassikit.plugin.constructors import Factory
from cassikit.runtime.runner import Runtime
from cassikit.tasks.pipeline import Pipeline, Reconstruction


def reconstruct(
    frame: Source | Sequence[Source],
    mask: Source | Sequence[Source] | None = None,
    *,
    camera: PathLike | Camera | Sequence[PathLike | Camera] | None = None,
    bands: int | None = None,
    step: float | None = None,
    direction: str | None = None,
    wavelengths: Wavelengths | None = None,
    white: Source | Sequence[Source] | None = None,
    white_reflectance: Reflectance | None = None,
    side: Source | None = None,
    side_response: Source | None = None,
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
        frame: a file or an array, or a list of them. A stack of frames is a time series.
        mask: a file or array: `(H, W)`, `(H, W, B)` if it differs per band, or the field's shifted cube.
        camera: a `camera.toml` or a `Camera`, in place of the mask and the four arguments below. With a
            list of cameras or of masks, one for each frame, the frames are shots of one scene.
        bands: the band count. By default that of the mask or the wavelengths, or else 28.
        step: the shift from one band to the next, in pixels. By default 2.
        direction: the way that longer wavelengths move: `right` (the default), `left`, `down` or `up`.
        wavelengths: a list in nm, a file that holds one, or `"FIRST:LAST"`.
        white: a frame of a white target, or one for each shot. The cube is then reflectance.
        white_reflectance: the target's: a number, or a table of wavelengths and values. By default 1.
        side: a grey or colour image of the scene from a second camera, at any exposure.
        side_response: a table of wavelengths and of each channel's sensitivity. By default it is estimated.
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
            A time series gives one for each frame.

    Returns:
        The `(H, W, B)` float32 cube, in the frame's own units, or as reflectance if there is a white. A time
        series gives `(T, H, W, B)`. With `uncertainty`, it is the pair of that and its σ. A list of frames
        gives a list, unless they are shots.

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
    selection = Selection(method, framework, denoiser, stages, options or {}, weights)
    runtime = Runtime(device, precision, compile, tile, effort=effort)
    # A list of images is one mask for each band, unless there are as many frames.
    are_shots = isinstance(mask, list | tuple) and (
        path_of(mask[0]) is not None or len(mask) == len(frames) > 1
    )
    masks = as_list(mask) if mask is not None and are_shots else [mask]
    named = list(camera) if isinstance(camera, list | tuple) else [camera]
    cameras = [
        CameraOptions(one_mask, one, bands, step, direction, wavelengths)
        .make(frame=frames[0])
        .with_sensor(black_level, keep_hot_pixels)
        for one_mask, one in product(masks, named)
    ]
    whites = [None] * len(cameras) if white is None else as_list(white)
    if len(whites) != len(cameras):
        raise CassiError(f"{len(whites)} white frames have {len(cameras)} cameras. Give one for each camera.")
    cameras = [
        with_white(one, its_white, white_reflectance, calibrate is not False, force)
        for one, its_white in zip(cameras, whites, strict=True)
    ]
    pipeline = Pipeline(
        cameras, selection, calibrate, score, force, runtime, seed, uncertainty, side, side_response
    )
    results = pipeline.run(frames, out)
    if stream:
        return results
    cubes = _gathered(results)
    return cubes if (is_several(frame) and len(cameras) == 1) or not cubes else cubes[0]


def _gathered(results: Iterable[Reconstruction]) -> list[Any]:
    """Each file's cube or time series, paired with its σ if it has one."""
    files: list[list[Reconstruction]] = []
    for result in results:
        if not result.time:
            files.append([])
        files[-1].append(result)

    def joined(arrays: list[Any]) -> Any:
        return np.stack(arrays) if arrays[1:] else arrays[0]

    pairs = [(joined([each.cube for each in file]), file) for file in files]
    return [
        cube if file[0].sigma is None else (cube, joined([each.sigma for each in file]))
        for cube, file in pairs
    ]
