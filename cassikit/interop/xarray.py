"""Cubes as xarray's labelled arrays."""

from typing import Any

import numpy as np

from cassikit.camera.geometry import Geometry, Wavelengths
from cassikit.errors import CassiError
from cassikit.files.arrays import Series, read_sigma
from cassikit.files.sources import Source, path_of, read_provenance

try:
    import xarray
except ModuleNotFoundError as error:
    raise CassiError(f"{error}. Run: pip install xarray") from error


def to_dataset(cube: Source, wavelengths: Wavelengths | None = None) -> xarray.Dataset:
    """A cube or a time series with named axes.

    Args:
        cube: a file or array, `(H, W, B)` or `(T, H, W, B)`.
        wavelengths: in place of the file's own: a list in nm, a file, or `"FIRST:LAST"`.

    Returns:
        The variable `cube` and, if the file has its σ beside it, `sigma`. Their axes are `frame` for a
        series, `row`, `column` and `wavelength`. The attributes are the file's provenance.

    Raises:
        CassiError: if the file cannot be read, or the wavelengths are unknown.

    Examples:
        >>> labelled = to_dataset(np.arange(24).reshape(2, 4, 3), "500:600")
        >>> float(labelled.cube.sel(row=0, column=1, wavelength=550))
        4.0
    """
    series = Series(cube)
    listed = series.wavelengths
    if wavelengths is not None:
        listed = Geometry(wavelengths=wavelengths, prefix="").per_band(series.shape[-1])
    if listed is None:
        raise CassiError('The cube stores no wavelengths. Give them, as in wavelengths="450:650".')
    axes = ("frame", "row", "column", "wavelength")[-len(series.shape) :]
    labels: dict[str, Any] = {axis: np.arange(side) for axis, side in zip(axes, series.shape, strict=True)}
    labels["wavelength"] = ("wavelength", list(listed), {"units": "nm"})
    variables = {"cube": (axes, series.values())}
    if sigma := read_sigma(cube, series.shape):
        variables["sigma"] = (axes, sigma.values())
    return xarray.Dataset(variables, labels, read_provenance(file) if (file := path_of(cube)) else {})
