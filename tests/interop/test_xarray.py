import numpy as np
import pytest

import cassikit as ck
from cassikit.interop.xarray import to_dataset

CUBE = np.random.default_rng(0).random((6, 8, 3), np.float32)


def test_a_file_brings_its_wavelengths_sigma_and_provenance(tmp_path):
    ck.write(tmp_path / "a.tif", CUBE, [450, 532, 650], provenance={"method": "default"})
    ck.write(tmp_path / "a.sigma.tif", CUBE / 8)
    labelled = to_dataset(tmp_path / "a.tif")
    point = labelled.sel(row=5, column=2).sel(wavelength=530, method="nearest")
    assert (point.cube, point.sigma) == (CUBE[5, 2, 1], CUBE[5, 2, 1] / 8)
    assert labelled.attrs == {"method": "default"} and labelled.wavelength.units == "nm"


def test_a_series_has_frames_and_wavelengths_are_never_guessed():
    series = np.stack([CUBE, 3 * CUBE])
    np.testing.assert_allclose(to_dataset(series, "500:600").cube.mean("frame"), 2 * CUBE, rtol=1e-6)
    with pytest.raises(ck.CassiError, match="stores no wavelengths"):
        to_dataset(series)
