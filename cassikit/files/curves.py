"""Spectral curves as tables: a column of wavelengths, and one column for each curve."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cassikit.errors import CassiError
from cassikit.files.arrays import check_finite
from cassikit.files.sources import Source, label, load, path_of
from cassikit.files.stored import times
from cassikit.files.text import TEXT_SUFFIXES, read_text
from cassikit.files.wavelengths import in_nanometres


class Curves(NamedTuple):
    """Rising wavelengths in nm, and `(curves, wavelengths)` values. `name` starts messages."""

    wavelengths: NDArray[np.float64]
    values: NDArray[np.float64]
    name: str

    def at(self, wavelengths: Sequence[float] | NDArray[np.float64]) -> NDArray[np.float64]:
        """Linearly interpolated, with the end values held beyond the ends."""
        return np.array([np.interp(wavelengths, self.wavelengths, curve) for curve in self.values])


def read_curves(source: Source, role: str, count: int, covering: Sequence[float]) -> Curves:
    """So many curves, which must reach over these wavelengths to within a twentieth of their range."""
    name, path = label(source, role), path_of(source)
    is_text = path is not None and path.is_file() and path.suffix.lower() in TEXT_SUFFIXES
    stored = read_text(path, titled=True) if path and is_text else load(source, role, (2,))
    table = stored.values.astype(float)
    check_finite(table, name)
    listed = in_nanometres(table[:, 0])
    if table.shape[1] != 1 + count or listed is None:
        raise CassiError(
            f"{name} is a table of {times(table.shape)} numbers. Give a column of wavelengths in nm, and "
            f"{count} more beside it."
        )
    slack = (covering[-1] - covering[0]) / 20 + 1
    if min(listed) > covering[0] + slack or max(listed) < covering[-1] - slack:
        raise CassiError(
            f"{name} covers {min(listed):g}–{max(listed):g} nm. Give values over the camera's "
            f"{covering[0]:g}–{covering[-1]:g} nm."
        )
    order = np.argsort(listed)
    return Curves(np.array(listed)[order], table[order, 1:].T, name)
