"""From flags, or the API's arguments, to a camera."""

import logging
import math
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from cassikit.camera.masks import Mask, read_mask
from cassikit.camera.model import Camera
from cassikit.errors import CassiError
from cassikit.files.sources import SUFFIXES, PathLike, Source, files_of, label, load, path_of
from cassikit.files.wavelengths import FALLING, LONGEST, SHORTEST, in_nanometres, read_wavelength_list
from cassikit.limits import MAX_BANDS, MAX_SIDE
from cassikit.operators.masks import generate_mask
from cassikit.wavelengths import FIELD_WAVELENGTHS, default_wavelengths

logger = logging.getLogger(__name__)

Wavelengths = PathLike | Sequence[float]
RANGE = re.compile(r"\s*(\d+\.?\d*)\s*:\s*(\d+\.?\d*)\s*")


def make_camera(
    mask: Source | None = None,
    camera: PathLike | Camera | None = None,
    bands: int | None = None,
    step: float | None = None,
    direction: str | None = None,
    wavelengths: Wavelengths | None = None,
    scene_shape: tuple[int, int] | None = None,
    seed: int = 0,
    frame: Source | None = None,
) -> Camera:
    """The camera that these arguments describe. With no mask or camera, a mask of `scene_shape` is generated.

    Args:
        mask: a file or array: `(H, W)`, `(H, W, B)` if it differs per band, or the field's shifted cube.
        camera: a `camera.toml` or a `Camera`, in place of all the others.
        wavelengths: a list in nm, a file that holds one, or `"FIRST:LAST"`.
        frame: one of the camera's frames, which tells what a mask cube is a picture of.
    """
    if camera is not None:
        flags = {
            "mask": mask,
            "bands": bands,
            "step": step,
            "direction": direction,
            "wavelengths": wavelengths,
        }
        if given := [f"--{flag}" for flag, value in flags.items() if value is not None]:
            raise CassiError(f"--camera already sets {', '.join(given)}. Leave that out, or edit the camera.")
        return camera if isinstance(camera, Camera) else Camera.read(camera)
    listed = _listed(wavelengths)
    bands = len(listed) if bands is None and listed else bands
    if mask is not None:
        found = read_mask(mask, bands, scene_shape, frame, step)
    elif scene_shape is not None:
        found = Mask(generate_mask(*scene_shape, seed))
    else:
        raise CassiError("The camera is not known. Give --mask FILE or --camera FILE.")
    for flag, asked, implied in (("bands", bands, found.bands), ("step", step, found.step)):
        if None not in (asked, implied) and asked != implied:
            raise CassiError(f"{label(mask, 'mask')} is made for --{flag} {implied}, not {asked}. Use that.")
    bands = (found.bands or len(FIELD_WAVELENGTHS)) if bands is None else bands
    if step is None:
        step = Camera.step if found.step is None else found.step
    if direction and found.direction and direction != found.direction:
        shifted = f"{label(mask, 'mask')} is shifted for --direction {found.direction}, not {direction}."
        if found.values.ndim == 3:
            raise CassiError(f"{shifted} Use that.")
        logger.warning("%s Only its pattern is used.", shifted)
    direction = direction or found.direction or Camera.direction
    if wavelengths is None and found.wavelengths:
        listed = _checked(found.wavelengths)
    if not 1 <= bands <= MAX_BANDS:
        raise CassiError(f"--bands {bands} is out of range. Give 1 to {MAX_BANDS}.")
    if not (math.isfinite(step) and 0 <= step * max(bands - 1, 1) <= MAX_SIDE):
        raise CassiError(
            f"--step {step:g} is out of range. Give a positive step that spreads the bands over at most "
            f"{MAX_SIDE} pixels, with --direction left or up if longer wavelengths move that way."
        )
    made = Camera(found.values, _per_band(wavelengths, listed, bands), float(step), direction, found.shifts)
    return replace(made, files=(*files_of(mask), *files_of(wavelengths)))


def camera_for(
    frames: Sequence[Source],
    mask: Source | None,
    camera: PathLike | Camera | None,
    bands: int | None,
    step: float | None,
    direction: str | None,
    wavelengths: Wavelengths | None,
) -> Camera:
    """`make_camera` for these frames. Those that `cassikit data get` fetched have their own mask."""
    if mask is None and camera is None and (path := path_of(frames[0])):
        from cassikit.datasets.catalogue import default_mask

        mask = default_mask(path)
    return make_camera(mask, camera, bands, step, direction, wavelengths, frame=frames[0])


def _listed(wavelengths: Wavelengths | None) -> tuple[float, ...] | None:
    """The wavelengths, if they are given one by one."""
    if wavelengths is None or (isinstance(wavelengths, str) and RANGE.fullmatch(wavelengths)):
        return None
    if not isinstance(wavelengths, str | os.PathLike):
        return _checked(wavelengths)
    path = path_of(wavelengths) or Path()
    if not path.is_file():
        raise CassiError(
            f"--wavelengths {wavelengths}: no such file. Give a file, or a range such as 450:650."
        )
    if path.suffix.lower() in SUFFIXES:
        stored = load(wavelengths, "wavelength list", (1, 3))
        if stored.wavelengths is None and stored.values.squeeze().ndim > 1:
            raise CassiError(f"--wavelengths {wavelengths} is a cube with no wavelengths. Give a list.")
        return _checked(stored.wavelengths or stored.values.ravel()[: MAX_BANDS + 1].tolist())
    return read_wavelength_list(path)


def _per_band(
    wavelengths: Wavelengths | None, listed: tuple[float, ...] | None, bands: int
) -> tuple[float, ...]:
    if listed:
        if len(listed) != bands:
            raise CassiError(f"--wavelengths lists {len(listed)} bands, not {bands}. Give one per band.")
        return listed
    if wavelengths is not None:
        first, last = map(float, str(wavelengths).split(":"))
        return _checked(np.linspace(first, last, bands).tolist())
    if bands != len(FIELD_WAVELENGTHS):
        logger.warning(
            "Taking the %d bands to run evenly from 450 to 650 nm. --wavelengths sets others.", bands
        )
    return default_wavelengths(bands)


def _checked(wavelengths: Sequence[float]) -> tuple[float, ...]:
    listed = in_nanometres(wavelengths)
    if listed is None or any(before >= after for before, after in pairwise(listed)):
        raise CassiError(
            f"--wavelengths must rise from band to band, between {SHORTEST} and {LONGEST} nm. " + FALLING
        )
    return listed
