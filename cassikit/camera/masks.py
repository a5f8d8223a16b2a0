"""Masks in the forms in which people keep them."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cassikit.camera.defects import without_hot_pixels
from cassikit.errors import CassiError
from cassikit.files.arrays import Floats, bands_last, check_finite, read_image
from cassikit.files.shifted import Shift, lit_beyond, shift_of_margins, shift_of_pattern
from cassikit.files.sources import Source, label, load
from cassikit.files.stored import FIRST, LAST, Stored
from cassikit.operators.wavelengths import FIELD_WAVELENGTHS

logger = logging.getLogger(__name__)

# A mask that peaks above this is in a sensor's counts, not a transmission.
_MOST_TRANSMISSION = 2


class Mask(NamedTuple):
    """`(H, W)` or `(B, H, W)` transmissions, and the geometry that the mask's own form implies."""

    values: Floats
    bands: int | None = None
    step: float | None = None
    direction: str | None = None
    shifts: tuple[float, ...] | None = None
    wavelengths: tuple[float, ...] | None = None


def read_mask(
    source: Source,
    bands: int | None = None,
    size: tuple[int, int] | None = None,
    frame: Source | None = None,
    step: float | None = None,
) -> Mask:
    """Read a plain mask, one that differs per band, or a cube of what the sensor sees (`mask_3d_shift`).

    The scene's `size`, a `frame` and the `step` that was asked for settle what a cube alone leaves open.
    """
    name = label(source, "mask")
    stored = load(source, "mask", (2, 3))
    values, image = stored.values, None
    is_rgb = values.shape[-1] in (3, 4) and bands != values.shape[-1] and not stored.labelled
    if values.ndim == 3 and (is_rgb or len(values) == 1):
        values = load(source, "mask", (2,)).values
    elif values.ndim == 3:
        with suppress(CassiError):  # A bad frame is reported when its own turn comes.
            image = None if frame is None else read_image(frame, "frame")
        values = bands_last(_with_band_axis(stored, bands, image), name, bands, size)
    values = values.astype(np.float32)
    check_finite(values, name, "Set those pixels to 0.")
    values = without_hot_pixels(values, name)
    if (peak := values.max()) <= 0:
        raise CassiError(f"{name} passes no light: no value is above 0. Check that it is the right file.")
    if peak > _MOST_TRANSMISSION:
        logger.warning("%s is in counts, so it is divided by its peak of %g.", name, peak)
        values /= peak
    if values.ndim == 2:
        return Mask(np.ascontiguousarray(values))
    planes, wavelengths = np.moveaxis(values, 2, 0), stored.wavelengths
    if wavelengths and wavelengths[0] > wavelengths[-1]:
        logger.warning("%s lists its longest wavelength first, so its bands are reversed.", name)
        planes, wavelengths = planes[::-1], wavelengths[::-1]
    found = Mask(planes) if step == 0 or _alike(planes) else _in_scene(planes, name, size, image, step)
    values = found.values[0] if _alike(found.values) else found.values
    return found._replace(values=values.copy(), bands=len(planes), wavelengths=wavelengths)


def _alike(planes: NDArray[Any]) -> bool:
    return all(np.array_equal(plane, planes[0]) for plane in planes[1:])


def _with_band_axis(stored: Stored, bands: int | None, frame: Floats | None) -> Stored:
    """Label the band axis by the frame, which shares a side with the mask, or by the field's band count."""
    if stored.labelled or stored.wavelengths or bands is not None:
        return stored
    shape = stored.values.shape
    sizes = {FIRST: shape[1:], LAST: shape[:2]}
    if frame is not None:
        axes = [axis for axis, size in sizes.items() if np.subtract(frame.shape, size).min() == 0]
    else:
        axes = [axis for axis, size in sizes.items() if shape[axis] == len(FIELD_WAVELENGTHS) < min(size) / 2]
    return replace(stored, band_axis=axes[0], labelled=True) if len(axes) == 1 else stored


def _in_scene(
    planes: Floats, name: str, size: tuple[int, int] | None, frame: Floats | None, step: float | None
) -> Mask:
    """The planes as they lie over the scene, with any dispersion that was built into them."""
    if shift := shift_of_margins(planes):
        return _unshifted(planes, shift)
    if frame is not None and frame.shape != planes.shape[1:]:
        return Mask(planes)
    shift = shift_of_pattern(planes)
    if shift and (
        shift.crop(planes).shape[1:] == size if frame is None else not lit_beyond(frame, planes, shift)
    ):
        logger.warning(
            "%s is taken for a single disperser's shifted cube, and its margins are left out. If the scene "
            "fills the frame in every band, as in a dual disperser, give --step 0.",
            name,
        )
        return _unshifted(planes, shift)
    if frame is not None and step is None:
        logger.warning("%s has the frame's size, so no band is taken to move, as in a dual disperser.", name)
        return Mask(planes, step=0)
    if shift and frame is None:
        logger.warning(
            "%s moves from band to band, but is taken to lie before the prism. For a dual disperser, give "
            "--step 0. If it is a shifted cube, set its margins to 0.",
            name,
        )
    return Mask(planes)


def _unshifted(planes: Floats, shift: Shift) -> Mask:
    moves = np.abs(shift.starts - shift.starts[0])
    if len(set(np.diff(moves))) == 1:
        return Mask(shift.crop(planes), step=int(moves[1]), direction=shift.direction)
    return Mask(shift.crop(planes), direction=shift.direction, shifts=tuple(map(float, moves)))
