"""Masks in the forms in which people keep them."""

from typing import NamedTuple

import numpy as np

from cassikit.errors import CassiError
from cassikit.files.api import Floats, bands_last, check_finite
from cassikit.files.sources import Source, label, load

# A mask that peaks above this is in a sensor's counts, not a transmission.
_MOST_TRANSMISSION = 2


class Mask(NamedTuple):
    """`(H, W)` or `(B, H, W)` transmissions, and the geometry that the mask's own form implies."""

    values: Floats
    bands: int | None = None
    step: float | None = None


def read_mask(source: Source, bands: int | None = None, size: tuple[int, int] | None = None) -> Mask:
    """Read a plain mask, one that differs per band, or the field's shifted cube (`mask_3d_shift`)."""
    name = label(source, "mask")
    stored = load(source, "mask", (2, 3))
    values = stored.values
    is_rgb = values.shape[-1] in (3, 4) and bands != values.shape[-1] and not stored.labelled
    if values.ndim == 3 and (is_rgb or len(values) == 1):
        values = load(source, "mask", (2,)).values
    elif values.ndim == 3:
        values = bands_last(stored, name, bands, size)
    values = values.astype(np.float32)
    check_finite(values, name, "Set those pixels to 0.")
    if (peak := values.max()) <= 0:
        raise CassiError(f"{name} passes no light: no value is above 0. Check that it is the right file.")
    if peak > _MOST_TRANSMISSION:
        values /= peak
    if values.ndim == 2:
        return Mask(np.ascontiguousarray(values))
    planes, step = _unshifted(np.moveaxis(values, 2, 0))
    alike = (planes == planes[0]).all()
    return Mask(np.ascontiguousarray(planes[0] if alike else planes), len(planes), step)


def _unshifted(planes: Floats) -> tuple[Floats, int | None]:
    """Undo the shift, if each band's lit columns lie a fixed number of pixels right of the last one's."""
    lit = (planes != 0).any(1)
    moves = np.concatenate([np.diff(lit.argmax(1)), -np.diff(lit[:, ::-1].argmax(1))])
    step = int(moves[0])
    if step <= 0 or (moves != step).any():
        return planes, None
    width = planes.shape[2] - step * (len(planes) - 1)
    return np.stack([plane[:, step * b : step * b + width] for b, plane in enumerate(planes)]), step
