"""Measuring a cube through a camera."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from cassikit.camera.file import camera_files
from cassikit.camera.geometry import Wavelengths
from cassikit.camera.masks import read_mask
from cassikit.camera.model import Camera
from cassikit.camera.options import CameraOptions
from cassikit.camera.straight import Straightening
from cassikit.data.folder import CAVE_WAVELENGTHS, binned
from cassikit.data.spectra import resampling_matrix
from cassikit.errors import CassiError
from cassikit.files.arrays import Cube, Floats, array_files, check_finite, read_cube, write
from cassikit.files.outputs import claim
from cassikit.files.sources import PathLike, Source, label, path_of
from cassikit.files.stored import times
from cassikit.operators.noise import Noise

logger = logging.getLogger(__name__)


def simulate(
    cube: Source,
    mask: Source | None = None,
    *,
    camera: PathLike | Camera | None = None,
    bands: int | None = None,
    step: float | None = None,
    direction: str | None = None,
    wavelengths: Wavelengths | None = None,
    binning: int = 1,
    noise: str | Noise | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    force: bool = False,
) -> Floats:
    """Measure a cube through a camera.

    The camera takes the cube's own bands unless it is given others, to which the cube is resampled. A CAVE
    folder is resampled to the field's 28. With no mask and no camera, a mask is generated, and its camera is
    written beside `out`.

    Args:
        cube: an `(H, W, B)` array, a file or a folder of band images.
        mask: a file or array: `(H, W)`, `(H, W, B)` if it differs per band, or the field's shifted cube.
        camera: a `camera.toml` or a `Camera`, in place of the mask and the four arguments below.
        bands: the band count. By default that of the mask or the wavelengths, or else 28.
        step: the shift from one band to the next, in pixels. By default 2.
        direction: the way that longer wavelengths move: `right` (the default), `left`, `down` or `up`.
        wavelengths: a list in nm, a file that holds one, or `"FIRST:LAST"`.
        binning: average the cube over squares of this side.
        noise: `gaussian:SIGMA`, `shot:BITS` or a `Noise`. By default the camera's, or none.
        seed: the seed of everything random.
        out: the frame's file.
        force: replace files that are in the way.

    Returns:
        The frame: the plain sum over bands, in the cube's units.

    Raises:
        CassiError: if the cube does not fit the camera, or a file is in the way.

    Examples:
        >>> simulate(np.ones((4, 6, 3)), np.ones((4, 6)), step=1).shape
        (4, 8)
    """
    name, generated = label(cube, "cube"), mask is None and camera is None
    outputs = [] if out is None else array_files(out)
    beside = Path(out).with_suffix(".camera.toml") if out is not None and generated else None
    if out is not None:
        outputs += camera_files(beside, f"the camera of {Path(out).name}")
    scene = read_cube(cube, _expected_size(mask, camera, bands, binning), counts=True)
    check_finite(scene.values, name)
    if not 1 <= binning <= min(scene.values.shape[:2]):
        raise CassiError(f"{name} cannot be averaged {binning}×{binning}. Give another --bin.")
    count = scene.values.shape[2]
    if count == len(CAVE_WAVELENGTHS) and not scene.wavelengths and (path := path_of(cube)) and path.is_dir():
        scene = Cube(scene.values, CAVE_WAVELENGTHS)
    elif camera is None and bands is None and (wavelengths is None or not scene.wavelengths):
        bands, wavelengths = count, wavelengths if wavelengths is not None else _rising(scene.wavelengths)
    size = (scene.values.shape[0] // binning, scene.values.shape[1] // binning)
    camera = (
        CameraOptions(mask, camera, bands, step, direction, wavelengths).make(size, seed).with_noise(noise)
    )
    if size != (seen := _scene_size(camera)):
        ratio = scene.values.shape[0] / seen[0]
        divides = ratio.is_integer() and scene.values.shape[1] == ratio * seen[1]
        raise CassiError(
            f"{name} is {times(size)} pixels, but the camera sees {times(seen)}. "
            + (f"Give --bin {ratio:g}." if divides else "Crop the cube or the mask to the other's size.")
        )
    with claim(outputs, [cube, *camera.files], force):
        planes = binned(_resampled(scene, camera.wavelengths, name), binning)
        frames = _measured(planes, camera)
        if camera.noise:
            frames = camera.noise(frames, torch.Generator().manual_seed(seed))
        frame = camera.sensor.expose(frames[0].numpy())
        if out is not None:
            write(out, frame)
        if beside:
            replace(camera, noise=None).write(beside)
            logger.info("The mask is a generated one. To reconstruct, give --camera %s", beside)
    return frame


def _measured(planes: Floats, camera: Camera) -> torch.Tensor:
    """The frame of a `(B, H, W)` cube, whose edge goes on into the mask's margin."""
    if camera.margin:
        planes = np.pad(planes, [(0, 0), *[(camera.margin, camera.margin)] * 2], mode="edge")
    straight, cube = Straightening.of([camera]), torch.from_numpy(np.require(planes, np.float32, ["C", "W"]))
    return straight.back(straight.camera(camera).operator()(straight(cube)[None]))


def _scene_size(camera: Camera) -> tuple[int, int]:
    rows, columns = camera.operator().scene_shape
    return rows - 2 * camera.margin, columns - 2 * camera.margin


def _expected_size(
    mask: Source | None, camera: PathLike | Camera | None, bands: int | None, binning: int
) -> tuple[int, int] | None:
    """The cube's height and width, as far as the mask tells them."""
    if camera is not None:
        rows, columns = _scene_size(CameraOptions(camera=camera).make())
    elif mask is not None:
        rows, columns = read_mask(mask, bands).values.shape[-2:]
    else:
        return None
    return rows * binning, columns * binning


def _rising(wavelengths: Sequence[float] | None) -> list[float] | None:
    return sorted(wavelengths) if wavelengths else None


def _resampled(scene: Cube, wanted: Sequence[float], name: str) -> Floats:
    """The cube as `(B, H, W)` at the camera's wavelengths."""
    count = scene.values.shape[2]
    if scene.wavelengths is None and count != len(wanted):
        raise CassiError(
            f"{name} has {count} bands and no wavelengths, but the camera has {len(wanted)}. "
            f"Give --bands {count}, or save the cube with its wavelengths."
        )
    if scene.wavelengths is None or scene.wavelengths == tuple(wanted):
        return np.moveaxis(scene.values, 2, 0)
    low, high = min(scene.wavelengths), max(scene.wavelengths)
    if wanted[0] < low - 1 or wanted[-1] > high + 1:
        raise CassiError(f"{name} covers {low:g}–{high:g} nm alone. Give --wavelengths within that range.")
    logger.warning("Resampling %d bands at %g–%g nm to the camera's %d.", count, low, high, len(wanted))
    return np.tensordot(resampling_matrix(scene.wavelengths, wanted), scene.values, (1, 2))
