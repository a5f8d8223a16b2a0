"""Finding the dispersion in a mask cube that shows each band where it falls on the sensor."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cassikit.files.arrays import Floats

# This many lines across the dispersion are plenty to match a pattern.
_LINES = 128


class Shift(NamedTuple):
    """The axis of a `(B, H, W)` cube along which the bands move, and where each one starts on it."""

    axis: int
    starts: NDArray[np.intp]

    @property
    def direction(self) -> str:
        forward, backward = ("down", "up") if self.axis == 1 else ("right", "left")
        return forward if self.starts[0] == 0 else backward

    def crop(self, planes: Floats) -> Floats:
        """Each plane without its margins."""
        window = np.arange(planes.shape[self.axis] - self.starts.max())
        pairs = zip(planes, self.starts, strict=True)
        return np.stack([plane.take(start + window, self.axis - 1) for plane, start in pairs])


def shift_of_margins(planes: Floats) -> Shift | None:
    """The shift, if each band's lit part lies further along than the last one's, between dark margins."""
    for axis in (2, 1):
        profiles = np.abs(planes).max(3 - axis)
        for dark in (0, 0.1):
            lit = profiles > dark * profiles.max(1, keepdims=True)
            starts, ends = lit.argmax(1), -lit[:, ::-1].argmax(1)
            moves = np.diff(starts)
            if (moves == np.diff(ends)).all() and ((moves > 0).all() or (moves < 0).all()):
                return Shift(axis, starts - starts.min())
    return None


def shift_of_pattern(planes: Floats) -> Shift | None:
    """The shift, if all bands show one pattern that moves steadily one way."""
    for axis in (2, 1):
        detail, length = _detail(planes, axis), planes.shape[axis]
        spectra = np.fft.rfft(detail, 2 * length)
        matches = np.fft.irfft((spectra * spectra[len(planes) // 2].conj()).sum(1))
        lags = (matches.argmax(1) + length) % (2 * length) - length
        energies = np.square(detail).sum((1, 2))
        same = (matches.max(1) > 0.25 * np.sqrt(energies * energies[len(planes) // 2])).all()
        moves = np.diff(lags)
        if same and 0 < np.ptp(lags) < length and ((moves >= 0).all() or (moves <= 0).all()):
            return Shift(axis, lags - lags.min())
    return None


def lit_beyond(frame: Floats, planes: Floats, shift: Shift) -> bool:
    """Whether the frame shows the pattern of the margins, which a single disperser's light never reaches.

    At the frame's two ends, it compares how closely the frame follows each band in its margin and inside.
    """
    detail = _detail(planes, shift.axis)
    agreement = (detail * _detail(np.nan_to_num(frame)[None], shift.axis)).sum(1)
    power = np.square(detail).sum(1)
    places = np.arange(planes.shape[shift.axis]) - shift.starts[:, None]
    margin = (places < 0) | (places >= planes.shape[shift.axis] - shift.starts.max())
    inside = ~margin & margin.any(0)
    if power[margin].sum() < 0.1 * power[inside].sum():
        return False
    return bool(
        agreement[margin].sum() / power[margin].sum() > 0.4 * agreement[inside].sum() / power[inside].sum()
    )


def _detail(planes: Floats, axis: int) -> Floats:
    """Differences between the middle lines, as `(B, lines, length)`. They hold the pattern, not the light."""
    lines = planes if axis == 2 else planes.swapaxes(1, 2)
    start = max(lines.shape[1] - _LINES, 0) // 2
    return np.diff(lines[:, start : start + _LINES], axis=1)
