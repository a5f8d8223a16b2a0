"""A prism's curve and tilt from the places of laser lines, and the bands that lie along it."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cassikit.camera.geometry import DEFAULT_STEP, Geometry
from cassikit.errors import CassiError
from cassikit.limits import MAX_BANDS
from cassikit.operators.directions import DIRECTIONS

logger = logging.getLogger(__name__)

# The powers of the wavelength that the shift is made of: Cauchy's law for a prism, then a grating's line.
_POWERS = (0, -2, 1, -4)
_DEFAULT_RANGE = (450.0, 650.0)
# In pixels. A step is made whole, which is solved faster, if the last band then moves by no more than this.
_SNAP = 0.5
# In pixels: the most that a line may lie off the fitted curve, and the least drift that counts as a tilt.
_MOST_MISFIT, _LEAST_DRIFT = 0.5, 0.04


class Bands(NamedTuple):
    """Each band's wavelength, and either one step or each band's shift from the first."""

    wavelengths: tuple[float, ...]
    step: float
    shifts: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Curve:
    """Where the mask's image lies on the sensor at each wavelength.

    Attributes:
        lines: the wavelengths that it was fitted to, rising.
        coefficients: of the powers of the wavelength in µm, which give the place along `direction`.
        slope, intercept: the place across the direction, as a line in the place along it.
    """

    lines: tuple[float, ...]
    direction: str
    coefficients: NDArray[np.float64]
    slope: float
    intercept: float

    @classmethod
    def fit(cls, lines: Sequence[float], places: NDArray[np.float64]) -> Curve:
        """The curve through the mask's row and column, `(lines, 2)`, at two or more rising wavelengths."""
        travel = places[-1] - places[0]
        direction = max(DIRECTIONS, key=lambda name: float(travel @ DIRECTIONS[name]))
        along, across = _axes(direction) @ places.T
        if np.diff(along).min() <= 0 or np.ptp(along) < 1:
            raise CassiError(
                "The mask does not move one way as the lasers' wavelengths rise. Give each "
                "--laser-wavelength in the order of the images, and do not crop the images."
            )
        terms = _terms(lines, len(lines) if len(lines) <= 3 else min(len(lines) - 1, len(_POWERS)))
        coefficients = np.linalg.lstsq(terms, along)[0]
        slope, intercept = np.polyfit(along, across, 1)
        misfit = np.hypot(terms @ coefficients - along, slope * along + intercept - across).max()
        if misfit > _MOST_MISFIT:
            raise CassiError(
                f"The laser images lie up to {misfit:.1f} px off one smooth curve. Check each "
                "--laser-wavelength, and that nothing moved between the images."
            )
        if abs(slope) * np.ptp(along) < _LEAST_DRIFT:
            slope, intercept = 0.0, across.mean()
        return cls(tuple(lines), direction, coefficients, float(slope), float(intercept))

    @property
    def tilt(self) -> float:
        """Degrees anticlockwise between the dispersion and the sensor's axis."""
        return round(math.degrees(math.atan(self.slope)), 3)

    def along(self, wavelengths: ArrayLike) -> NDArray[np.float64]:
        """The place along the direction, in pixels."""
        return _terms(wavelengths, len(self.coefficients)) @ self.coefficients

    def place(self, wavelength: float) -> NDArray[np.float64]:
        """The row and the column."""
        along = float(self.along([wavelength])[0])
        return np.array([along, self.slope * along + self.intercept]) @ _axes(self.direction)

    def bands(self, asked: Geometry) -> Bands:
        """The bands that were asked for. Unless they are listed, they lie at equal steps in pixels."""
        first, last = self._range(asked)
        grid = np.linspace(0.97 * first, 1.03 * last, 4096)
        shifts = self.along(grid) - self.along([first])
        if np.diff(shifts).min() <= 0:
            raise CassiError(
                f"The curve through the lasers turns back between {first:g} and {last:g} nm. Check each "
                "--laser-wavelength, and --wavelengths."
            )
        if asked.listed:
            if asked.step is not None:
                raise CassiError("The lasers give each listed wavelength its place. Leave out --step.")
            listed = asked.per_band(asked.bands or len(asked.listed))
            return _listed_bands(listed, np.interp(listed, grid, shifts))
        spread = float(np.interp(last, grid, shifts))
        count, step = _spacing(spread, asked.bands, asked.step)
        centres = np.interp(step * np.arange(count), shifts, grid)
        return Bands(tuple(centres.round(2).tolist()), step)

    def _range(self, asked: Geometry) -> tuple[float, float]:
        if asked.wavelengths is None:
            first, last = _DEFAULT_RANGE
            if self.lines[0] < 0.9 * first or self.lines[-1] > 1.1 * last:
                raise CassiError(
                    f"The lasers lie outside the default {first:g}–{last:g} nm. Give them in nm, and the "
                    "range that your camera passes as --wavelengths FIRST:LAST."
                )
            logger.warning("Taking the camera to pass %g to %g nm. --wavelengths sets others.", first, last)
        else:
            ends = asked.listed or asked.per_band(2)
            first, last = ends[0], ends[-1]
        if max(self.lines[0] - first, last - self.lines[-1]) > 0.3 * (last - first):
            logger.warning(
                "The lasers cover only %g–%g nm of %g–%g nm, so the wavelengths beyond them are uncertain.",
                *(self.lines[0], self.lines[-1], first, last),
            )
        return first, last


def _spacing(spread: float, count: int | None, step: float | None) -> tuple[int, float]:
    """The band count and the step that cover so many pixels."""
    if (step is not None and not 0 < step <= spread) or (count is not None and count < 2):
        raise CassiError(
            f"The wavelengths spread over {spread:.1f} px. Give a --step up to that, or 2 or more --bands."
        )
    if count is None:
        step = step or DEFAULT_STEP
        count = round(spread / step) + 1
    elif step is None:
        step = round(spread / (count - 1), 4)
        if step > 0.5 and abs(round(step) - step) * (count - 1) <= _SNAP:
            step = round(step)
    elif abs(step * (count - 1) - spread) > step:
        raise CassiError(
            f"The wavelengths spread over {spread:.1f} px, but --bands {count} and --step {step:g} cover "
            f"{step * (count - 1):g}. Leave out one of the two."
        )
    if count > MAX_BANDS:
        raise CassiError(f"{count} bands are over the limit of {MAX_BANDS}. Give a larger --step.")
    return count, float(step)


def _listed_bands(wavelengths: tuple[float, ...], shifts: NDArray[np.float64]) -> Bands:
    step = round(float(shifts[-1]) / max(len(shifts) - 1, 1))
    if np.abs(shifts - step * np.arange(len(shifts))).max() <= _SNAP / 4:
        return Bands(wavelengths, float(step))
    return Bands(wavelengths, DEFAULT_STEP, tuple(shifts.clip(0).round(3).tolist()))


def _terms(wavelengths: ArrayLike, count: int) -> NDArray[np.float64]:
    return (np.asarray(wavelengths, float)[:, None] / 1000) ** np.array(_POWERS[:count])


def _axes(direction: str) -> NDArray[Any]:
    """One pixel along a direction, and one a quarter-turn anticlockwise from it, each down and right."""
    down, right = DIRECTIONS[direction]
    return np.array([[down, right], [-right, down]])
