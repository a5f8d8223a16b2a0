import struct

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import cassikit as ck
from cassikit.files.arrays import read_cube

FRAME = np.arange(48.0).reshape(6, 8)
CUBE = np.random.default_rng(0).random((6, 8, 3), np.float32)


def cells(*items):
    array = np.empty(len(items), object)
    for place, item in enumerate(items):
        array[place] = item
    return array


@pytest.fixture
def mat(tmp_path):
    def save(**variables):
        scipy.io.savemat(tmp_path / "a.mat", variables)
        return tmp_path / "a.mat"

    return save


@pytest.fixture
def v73(tmp_path):
    """A file as `save -v7.3` lays it out, which a function fills."""

    def save(fill):
        with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
            fill(file)
        with (tmp_path / "a.mat").open("r+b") as stream:
            stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
        return tmp_path / "a.mat"

    return save


def add(group, name, array, kind="double"):
    dataset = group.create_dataset(name, data=np.transpose(array))
    dataset.attrs["MATLAB_class"] = np.bytes_(kind)
    return dataset


def test_a_string_object_beside_the_array(mat):
    def element(kind, data):
        return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)

    def of_class(number):
        return element(6, struct.pack("<II", number, 0))

    handle = of_class(13) + element(5, struct.pack("<ii", 6, 1)) + element(1, b"") + element(6, bytes(24))
    names = b"".join(element(1, name) for name in (b"note", b"MCOS", b"string"))
    path = mat(meas=FRAME)
    path.write_bytes(path.read_bytes() + 2 * element(14, of_class(17) + names + element(14, handle)))
    np.testing.assert_array_equal(ck.read(path), FRAME)


@pytest.mark.parametrize(
    ("value", "names"),
    [
        ({"meas": FRAME, "exposure": 10, "note": "x", "phase": 1j}, ["data/meas", "data.meas"]),
        ({"run": {"meas": FRAME}}, ["data/run/meas"]),
        (cells("title", FRAME), ["data/2", "data{2}"]),
        (scipy.sparse.csc_array(FRAME), ["data"]),
    ],
)
def test_arrays_in_structs_cells_and_sparse_matrices(mat, value, names):
    path = mat(data=value)
    for source in (path, *(f"{path}:{name}" for name in names)):
        np.testing.assert_array_equal(ck.read(source), FRAME)


def test_a_plain_variable_goes_before_the_settings_beside_it(mat, caplog):
    np.testing.assert_array_equal(ck.read(mat(meas=FRAME, settings={"warp": np.eye(3)})), FRAME)
    assert "settings/warp (3×3)" in caplog.text


def test_complex_values_are_refused(mat, v73):
    with pytest.raises(ck.CassiError, match="holds complex128 values"):
        ck.read(mat(meas=FRAME + 1j))
    pairs = np.ones((6, 8), [("real", "f8"), ("imag", "f8")])
    with pytest.raises(ck.CassiError, match="holds complex128 values"):
        ck.read(v73(lambda file: add(file, "meas", pairs)))


def test_wavelengths_beside_band_numbers_in_a_struct(mat):
    path = mat(scene={"cube": CUBE, "bands": [1, 2, 3], "wavelengths": [400, 500, 600]})
    assert read_cube(path).wavelengths == (400, 500, 600)


def test_v73_text_is_no_image_and_logical_is_no_8_bit_image(v73):
    def fill(file):
        add(file, "names", np.full((4, 9), 65, np.uint16), "char")
        add(file, "code", (CUBE > 0.5).astype(np.uint8), "logical")

    np.testing.assert_array_equal(ck.read(v73(fill)), CUBE > 0.5)
    np.testing.assert_array_equal(read_cube(v73(fill)).values, CUBE > 0.5)


def test_v73_cells_and_sparse_matrices(v73):
    def fill(file):
        content = add(file.create_group("#refs#"), "a", FRAME)
        add(file, "shots", np.array([[content.ref]], h5py.ref_dtype), "cell")
        sparse, group = scipy.sparse.csc_array(2 * FRAME), file.create_group("code")
        group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(6))
        group.update(data=sparse.data, ir=sparse.indices.astype("u8"), jc=sparse.indptr.astype("u8"))

    path = v73(fill)
    np.testing.assert_array_equal(ck.read(f"{path}:shots/1"), FRAME)
    np.testing.assert_array_equal(ck.read(f"{path}:code"), 2 * FRAME)


def test_hdf5_attributes(tmp_path):
    counts = np.arange(-1, 143, dtype="i2").reshape(6, 8, 3)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["cube"] = counts
        file["cube"].attrs.update(scale_factor=0.5, add_offset=2, _FillValue=-1, wavelength=[0.4, 0.5, 0.6])
    cube = read_cube(tmp_path / "a.h5")
    np.testing.assert_array_equal(cube.values, (counts / 2 + 2) * (counts >= 0))
    assert cube.wavelengths == (400, 500, 600)


def test_running_out_of_memory_is_not_blamed_on_the_file(tmp_path, monkeypatch):
    def no_room(*_, **__):
        raise MemoryError

    np.save(tmp_path / "a.npy", FRAME)
    monkeypatch.setattr(np, "load", no_room)
    with pytest.raises(MemoryError):
        ck.read(tmp_path / "a.npy")
