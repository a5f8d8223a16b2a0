import h5py
import numpy as np
import pytest
import scipy.io
import tifffile

import cassikit as ck
from cassikit.files.arrays import Series

SERIES = np.random.default_rng(0).random((3, 9, 12, 5), np.float32)
PAGES = SERIES.transpose(0, 3, 1, 2)


def save_h5(path, values=SERIES, attrs=None, userblock_size=0, **options):
    with h5py.File(path, "w", userblock_size=userblock_size) as file:
        file.create_dataset("img", data=values, **options).attrs.update(attrs or {})


SAVERS = {
    "a.npy": lambda path: np.save(path, SERIES),
    "a.mat": lambda path: scipy.io.savemat(path, {"img": SERIES}),
    "plain.h5": lambda path: save_h5(path, SERIES.astype(">f8"), userblock_size=512),
    "packed.h5": lambda path: save_h5(path, compression="gzip"),
    "scaled.h5": lambda path: save_h5(path, SERIES / 2, {"scale_factor": 2}),
    "imagej.tif": lambda path: tifffile.imwrite(path, PAGES, imagej=True, metadata={"axes": "TCYX"}),
    "bands-first.tif": lambda path: tifffile.imwrite(
        path, PAGES.swapaxes(0, 1), photometric="minisblack", metadata={"axes": "CTYX"}, compression="zlib"
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_series_reads_the_same_from_any_file(tmp_path, name):
    SAVERS[name](tmp_path / name)
    whole = ck.read(tmp_path / name)
    np.testing.assert_array_equal(whole, SERIES)
    assert whole.flags.writeable
    series = Series(tmp_path / name)
    assert series.shape == SERIES.shape
    np.testing.assert_array_equal(series.frame(2), SERIES[2])


def test_a_series_past_the_limit_is_read_only_frame_by_frame(tmp_path, monkeypatch):
    for module in ("arrays", "stored"):
        monkeypatch.setattr(f"cassikit.files.{module}.MAX_VOXELS", SERIES[0].size)
    for name in ("a.npy", "plain.h5", "imagej.tif"):
        SAVERS[name](tmp_path / name)
        np.testing.assert_array_equal(Series(tmp_path / name).frame(1), SERIES[1])
        with pytest.raises(ck.CassiError, match="one cube at a time"):
            ck.read(tmp_path / name)
    SAVERS["packed.h5"](tmp_path / "packed.h5")
    with pytest.raises(ck.CassiError, match="claims to hold"):
        Series(tmp_path / "packed.h5")


def test_a_series_of_one_is_a_cube(tmp_path):
    np.save(tmp_path / "a.npy", SERIES[:1])
    assert ck.read(tmp_path / "a.npy").shape == Series(tmp_path / "a.npy").shape == (9, 12, 5)
