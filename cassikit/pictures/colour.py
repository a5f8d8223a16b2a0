"""The colours of cubes and of single bands."""

import numpy as np
from numpy.typing import NDArray

from cassikit.data.spectra import GRID, Wavelengths, resampling_matrix

# The CIE 1931 observer as lobes of (height, centre, width below, width above), from Wyman, Sloan and
# Shirley, "Simple Analytic Approximations to the CIE XYZ Color Matching Functions", JCGT 2013. The
# tables themselves take a second to import.
LOBES = (
    ((1.056, 599.8, 37.9, 31.0), (0.362, 442.0, 16.0, 26.7), (-0.065, 501.1, 20.4, 26.2)),
    ((0.821, 568.8, 46.9, 40.5), (0.286, 530.9, 16.3, 31.1)),
    ((1.217, 437.0, 11.8, 36.0), (0.681, 459.0, 26.0, 13.8)),
)
XYZ_TO_RGB = np.array([[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]])


def to_srgb(
    cube: NDArray[np.floating], wavelengths: Wavelengths, white: float | None = None
) -> NDArray[np.uint8]:
    """An `(H, W, B)` cube as an `(H, W, 3)` picture, in which a flat spectrum is grey.

    `white` is the value that shows as white: by default, `white_level`. Bands that lie mostly outside
    the visible range are stretched over it, in false colour.
    """
    linear = cube @ rgb_weights(wavelengths)
    return _encode(linear / (white or white_level(linear)))


def white_level(values: NDArray[np.floating]) -> float:
    """The value that all but a few highlights of an `(H, W, ...)` array stay under."""
    stride = max(1, min(values.shape[:2]) // 128)
    level = float(np.quantile(values[::stride, ::stride], 0.998))
    return level if level > 0 else max(float(values.max()), 0) or 1.0


def rgb_weights(wavelengths: Wavelengths) -> NDArray[np.float32]:
    """The `(B, 3)` matrix from spectra to linear sRGB. Beyond its ends, a spectrum is taken to be flat."""
    weights = resampling_matrix(_visible(wavelengths), GRID).T @ _observer(GRID)
    return (weights / weights.sum(0)).astype(np.float32)


def band_tints(wavelengths: Wavelengths) -> NDArray[np.uint8]:
    """The `(B, 3)` sRGB colour of each band's own light, at full brightness."""
    # The fit's tails have no meaningful hue.
    linear = np.maximum(_observer(np.clip(_visible(wavelengths), 410, 645)), 0)
    return _encode(0.02 + 0.98 * linear / linear.max(1, keepdims=True))


def is_visible(wavelengths: Wavelengths) -> bool:
    """Whether the bands reach the middle of the visible range. Others are shown in false colour."""
    return bool(min(wavelengths) < 560 and max(wavelengths) > 500)


def _observer(wavelengths: NDArray[np.floating]) -> NDArray[np.floating]:
    """The linear sRGB of light at each wavelength."""
    xyz = np.zeros((len(wavelengths), 3))
    for axis, lobes in enumerate(LOBES):
        for height, centre, below, above in lobes:
            offsets = wavelengths - centre
            xyz[:, axis] += height * np.exp(-0.5 * (offsets / np.where(offsets < 0, below, above)) ** 2)
    return xyz @ XYZ_TO_RGB.T


def _visible(wavelengths: Wavelengths) -> NDArray[np.floating]:
    values = np.asarray(wavelengths, float)
    if is_visible(values):
        return values
    return np.interp(values, (values.min(), values.max()), (430, 660))


def _encode(linear: NDArray[np.floating]) -> NDArray[np.uint8]:
    """The sRGB transfer curve."""
    linear = np.clip(linear, 0, 1)
    encoded = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return (encoded * 255 + 0.5).astype(np.uint8)
