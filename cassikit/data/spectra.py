"""Resampling spectra, and a library of measured reflectances."""

import warnings
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

Wavelengths = Sequence[float] | NDArray[np.floating]
#: Where the library is sampled, in nm.
GRID = np.arange(380.0, 781.0, 5.0)


def resampling_matrix(source: Wavelengths, target: Wavelengths) -> NDArray[np.float32]:
    """The `(target, source)` matrix of linear interpolation, which holds the end values beyond the ends."""
    order = np.argsort(source)
    places = np.interp(target, np.asarray(source)[order], np.arange(len(order)))
    return np.maximum(1 - np.abs(places[:, None] - np.argsort(order)), 0).astype(np.float32)


@cache
def reflectances() -> NDArray[np.float32]:
    """Measured reflectances on `GRID`, one a row, from colour-science.

    They are the 99 samples of CIE 224:2017, the 24 of the ColorChecker (Ohta, 1997), and the 15
    saturated Munsell samples of NIST's Colour Quality Scale.
    """
    # Importing colour changes NumPy's print options and the warning filters.
    with np.printoptions(), warnings.catch_warnings(action="ignore"):
        import colour
        from colour.quality.cfi2017 import load_TCS_CIE2017

        samples = [
            *load_TCS_CIE2017(colour.SpectralShape(380, 780, 5)).to_sds(),
            *colour.SDS_COLOURCHECKERS["ColorChecker N Ohta"].values(),
            *colour.quality.SDS_VS["NIST CQS 7.4"].values(),
        ]
    return np.array([np.interp(GRID, sample.wavelengths, sample.values) for sample in samples], np.float32)
