import gzip

import numpy as np
import pytest

import cassikit as ck
from cassikit.files.arrays import read_cube

CUBE = np.arange(4 * 5 * 3, dtype="<u2").reshape(4, 5, 3) + 100


@pytest.fixture
def envi(tmp_path):
    def save(fields, values=CUBE, data=None, encoding="utf-8"):
        (tmp_path / "a.raw").write_bytes(data or values.tobytes())
        kind = {"u": 12, "i": 2, "f": 4}[values.dtype.kind]
        layout = f"samples = 5\nlines = 4\nbands = {values.shape[2]}\ndata type = {kind}\ninterleave = bip"
        (tmp_path / "a.hdr").write_bytes(f"ENVI\n{layout}\nbyte order = 0\n{fields}\n".encode(encoding))
        return tmp_path / "a.hdr"

    return save


@pytest.mark.parametrize("encoding", ["latin1", "utf-8", "utf-8-sig"])
def test_a_header_in_any_encoding(envi, encoding):
    fields = "description = {25 °C}\nwavelength units = µm\nwavelength = {1, 2, 3,}"
    cube = read_cube(envi(fields, encoding=encoding), counts=True)
    np.testing.assert_array_equal(cube.values, CUBE)
    assert cube.wavelengths == (1000, 2000, 3000)


@pytest.mark.parametrize(
    ("fields", "right"),
    [
        ("data gain values = {1, 2, 3}", CUBE * [1, 2, 3]),
        ("data offset values = {-200, 0, 1}", CUBE + np.array([-200, 0, 1])),
        ("Data\u00a0Gain Values = {2, 2, 4}\ndata offset values = {1, 1, 1}", CUBE * [2, 2, 4] + 1),
        ("data reflectance gain values = {0.5, 0.5, 0.25}", CUBE / [2, 2, 4]),
        ("data gain values = {2, 2, 2}\nreflectance scale factor = 8", CUBE / 4),
        ("data ignore value = 101\ndata offset values = {1, 1, 1}", np.where(CUBE == 101, 0, CUBE + 1)),
    ],
)
def test_fields_that_change_the_values(envi, caplog, fields, right):
    np.testing.assert_array_equal(ck.read(envi(fields)), right)
    assert [record for record in caplog.records if record.levelname == "WARNING"]


def test_no_data_never_passes_for_a_measurement(envi, caplog):
    frame = CUBE[..., :1].astype("<f4")
    frame[1, 2] = -3.4e38
    read = ck.read(envi("data ignore value = -3.4e38", frame))
    assert np.argwhere(np.isnan(read)).tolist() == [[1, 2]]
    assert "1 values equal its 'data ignore value'" in caplog.text


def test_no_data_leaves_a_cube_its_full_range(envi):
    values = read_cube(envi("data ignore value = 100")).values
    np.testing.assert_allclose(values, np.where(CUBE == 100, 0, CUBE) / 65535, rtol=1e-6)


@pytest.mark.parametrize(
    ("fields", "right"),
    [
        ("wavelength units = Angstroms\nwavelength = {4000, 5000, 8000}", (400, 500, 800)),
        ("wavelength units = Wavenumber\nwavelength = {20000, 12500, 10000}", (500, 800, 1000)),
        ("wavelength units = Millimeters\nwavelength = {0.0004, 0.0005, 0.0008}", (400, 500, 800)),
        ("wavelength units = m\nwavelength = {4e-7, 5e-7, 8e-7}", (400, 500, 800)),
        ("wavelength units = GHz\nwavelength = {599584.916, 299792.458, 149896.229}", (500, 1000, 2000)),
        ("wavelength units = Index\nwavelength = {101, 102, 103}", None),
        ("wavelength units = Nanometers\nwavelength = {0.4, 0.5, 0.8}", (400, 500, 800)),
        ("band names = {400 Nanometers, 500 Nanometers, 800 Nanometers}", (400, 500, 800)),
    ],
)
def test_wavelength_units(envi, fields, right):
    assert read_cube(envi(fields)).wavelengths == right


def test_bad_bands_are_left_out_of_a_scene(envi):
    cube = read_cube(envi("wavelength = {400, 500, 600}\nbbl = {1, 0, 1.0}"), counts=True)
    np.testing.assert_array_equal(cube.values, CUBE[..., [0, 2]])
    assert cube.wavelengths == (400, 600)


@pytest.mark.parametrize(
    ("fields", "data", "named"),
    [
        ("major frame offsets = {8, 0}", bytes(32) + CUBE.tobytes(), "major frame offsets"),
        ("minor frame offsets = {0, 2}", None, "minor frame offsets"),
        ("file compression = 1", gzip.compress(CUBE.tobytes()), "file compression"),
        ("file type = ENVI Spectral Library", None, "file type"),
        ("data type = 6", CUBE.astype("<c8").tobytes(), "data type = 6"),
        ("", CUBE.astype("<f4").tobytes(), "longer than its header says.*data type"),
        ("byte order = 2", None, "byte order"),
        ("interleave = tiles", None, "'interleave = tiles'"),
        ("data gain values = {1, 2}", None, "'data gain values' has 2 entries"),
        ("wavelength = {, 500, 600}", None, "'wavelength' is blank"),
        ("wavelength = {500, 600}", None, "'wavelength' has 2 entries"),
        ("wavelength = {400, 500, 600}\nwavelength units = eV", None, "wavelength units"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_read_is_named(envi, fields, data, named):
    with pytest.raises(ck.CassiError, match=named):
        ck.read(envi(fields, data=data))


def test_a_few_bytes_of_padding_are_reported(envi, caplog):
    np.testing.assert_array_equal(ck.read(envi("", data=CUBE.tobytes() + bytes(8))), CUBE)
    assert "header offset" in caplog.text
