import pickle
from contextlib import suppress

import h5py
import imagecodecs
import numpy as np
import pytest
import scipy.io
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from spectral.io import envi

import cassikit as ck
from cassikit.files import writers
from cassikit.files.arrays import read_cube, read_image

RNG = np.random.default_rng(0)
COUNTS = RNG.integers(0, 4096, (9, 13)).astype(np.uint16)
CUBE = RNG.random((9, 13, 5), np.float32)


def save_v73(path, **arrays):
    """A file as MATLAB's `save -v7.3` lays it out."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array.T).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_h5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[f"group/{name}"] = array


def rgb(image, *alpha):
    return np.stack([image, image, image, *(np.full_like(image, value) for value in alpha)], -1)


SAVERS = {
    "big-endian.npy": lambda path: np.save(path, COUNTS.astype(">u2")),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(COUNTS, float)),
    "one band.npy": lambda path: np.save(path, COUNTS[..., None]),
    "any.npz": lambda path: np.savez(path, shot=COUNTS, exposure=0.1, note="x"),
    "v5.MAT": lambda path: scipy.io.savemat(path, {"q": COUNTS, "t": [1, 2], "s": "x"}, appendmat=False),
    "v73.mat": lambda path: save_v73(path, q=COUNTS, gain=np.ones((1, 1))),
    "deep.h5": lambda path: save_h5(path, q=COUNTS.astype(">f8"), times=np.arange(4)),
    "prise de vue é.TIF": lambda path: tifffile.imwrite(path, COUNTS, byteorder=">"),
    "lzw.tiff": lambda path: tifffile.imwrite(path, COUNTS, compression="lzw"),
    "rgb.tif": lambda path: tifffile.imwrite(path, rgb(COUNTS), photometric="rgb"),
    "12:00.png": lambda path: Image.fromarray(COUNTS).save(path),
    "rgba16.PNG": lambda path: path.write_bytes(imagecodecs.png_encode(rgb(COUNTS, 65535))),
    "envi.hdr": lambda path: envi.save_image(str(path), COUNTS, byteorder=1),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_frame_reads_the_same_from_any_file(tmp_path, name):
    SAVERS[name](tmp_path / name)
    for frame in (ck.read(tmp_path / name), read_image(tmp_path / name, "frame")):
        assert frame.dtype == np.float32
        np.testing.assert_array_equal(frame, COUNTS)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P"])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_grey_image_in_any_mode(tmp_path, mode, suffix):
    grey = (COUNTS >> 4).astype(np.uint8)
    Image.fromarray(grey).convert(mode).save(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(ck.read(tmp_path / f"a{suffix}"), grey)


@given(
    st.sampled_from(sorted(writers.WRITERS)),
    st.tuples(st.integers(5, 40), st.integers(5, 9), st.integers(2, 5)),
    st.booleans(),
)
def test_round_trip(tmp_path_factory, suffix, shape, is_cube):
    path = tmp_path_factory.mktemp("round") / f"a b{suffix}"
    values = RNG.random(shape[::-1], np.float32).T
    wavelengths = tuple(450.5 + 10 * band for band in range(shape[2]))
    ck.write(path, *((values, wavelengths) if is_cube else (values[..., 0],)))
    np.testing.assert_array_equal(ck.read(path), values if is_cube else values[..., 0])
    if is_cube:
        assert read_cube(path).wavelengths == (None if suffix == ".npy" else wavelengths)


def test_other_programs_read_what_is_written(tmp_path):
    wavelengths = [450, 500, 550, 600, 650]
    for suffix in ("npy", "mat", "h5", "tif", "hdr"):
        ck.write(tmp_path / f"a.{suffix}", CUBE, wavelengths)
    image = envi.open(tmp_path / "a.hdr")
    with h5py.File(tmp_path / "a.h5") as file:
        copies = [file["img"][()], np.load(tmp_path / "a.npy"), scipy.io.loadmat(tmp_path / "a.mat")["img"]]
    for copy in (*copies, image[:, :], tifffile.imread(tmp_path / "a.tif").transpose(1, 2, 0)):
        np.testing.assert_array_equal(copy, CUBE)
    assert image.bands.centers == wavelengths


def test_several_arrays_are_listed_and_one_can_be_picked(tmp_path):
    path = tmp_path / "both.mat"
    save_v73(path, mask=COUNTS + 1, meas=COUNTS, truth=CUBE)
    with pytest.raises(
        ck.CassiError, match=r"mask \(9×13\), meas \(9×13\)\. Pick one, as in .*both.mat:mask"
    ):
        read_image(path, "frame")
    with pytest.raises(ck.CassiError, match="no array named 'y'"):
        ck.read(f"{path}:y")
    np.testing.assert_array_equal(ck.read(f"{path}:meas"), COUNTS)
    np.testing.assert_array_equal(read_cube(path).values, CUBE)


def test_an_ambiguous_band_axis_is_never_guessed(tmp_path):
    planes = RNG.random((5, 16, 16), np.float32)
    np.save(path := tmp_path / "a.npy", planes)
    with pytest.raises(ck.CassiError, match="ambiguous: it may have 5 bands or 16"):
        ck.read(path)
    assert ck.read(f"{path}:bands-last").shape == (5, 16, 16)
    np.testing.assert_array_equal(ck.read(f"{path}:bands-first"), planes.transpose(1, 2, 0))
    np.testing.assert_array_equal(read_cube(path, (16, 16)).values, planes.transpose(1, 2, 0))


@pytest.fixture
def band_folder(tmp_path):
    for band in range(1, 12):
        Image.fromarray(np.full((4, 6), 20 * band, np.uint8)).save(tmp_path / f"scene2_{band}.png")
    Image.fromarray(RNG.integers(0, 255, (4, 6, 3), np.uint8)).save(tmp_path / "scene2_RGB.png")
    (tmp_path / "Thumbs.db").write_bytes(b"x")
    (tmp_path / "._scene2_1.png").write_bytes(b"x")
    return tmp_path


def test_band_files_go_by_their_numbers(band_folder):
    np.testing.assert_allclose(ck.read(band_folder)[0, 0], np.arange(1, 12) * 20 / 255, rtol=1e-6)


def test_a_missing_band_is_noticed(band_folder):
    (band_folder / "scene2_4.png").unlink()
    with pytest.raises(ck.CassiError, match=r"lacks the band between scene2_3\.png and scene2_5\.png"):
        ck.read(band_folder)


def test_band_files_named_by_wavelength(tmp_path):
    for wavelength in (950, 1000, 1050):
        tifffile.imwrite(tmp_path / f"{wavelength}nm.tif", COUNTS)
    assert read_cube(tmp_path).wavelengths == (950, 1000, 1050)


@pytest.mark.parametrize("name", ["corn-kernel-hyperspectral", "darkReference", "image"])
def test_real_envi_cubes(data, tmp_path, name):
    header = data / "formats" / f"{name}.hdr"
    (raw,) = (file for file in header.parent.glob(f"{name}*") if file != header)
    (tmp_path / "full.hdr").write_text(header.read_text() + "\nbyte order = 0\n")
    reference = envi.open(tmp_path / "full.hdr", raw)
    for path in (header, raw):
        np.testing.assert_allclose(ck.read(path), reference[:, :], rtol=1e-6)
    np.testing.assert_allclose(read_cube(header).wavelengths, reference.bands.centers)


def test_the_cave_scene_that_is_rgba(data):
    folder = data / "cave/train/watercolors_ms"
    expected = np.asarray(Image.open(folder / "watercolors_ms_10.png"))[..., 0] / 255
    np.testing.assert_allclose(ck.read(folder)[..., 9], expected, rtol=1e-6)


@pytest.mark.parametrize("compression", [None, "lzw", "zlib"])
@pytest.mark.parametrize("kind", [{}, {"metadata": None}, {"ome": True}, {"imagej": True}, {"bigtiff": True}])
def test_a_tiff_that_is_cut_anywhere_gives_all_its_bands_or_an_error(tmp_path, kind, compression):
    path, cube = tmp_path / "cube.tif", np.random.default_rng(0).random((5, 6, 7), np.float32)
    tifffile.imwrite(path, cube, photometric="minisblack", compression=compression, **kind)
    content, whole = path.read_bytes(), ck.read(path)
    assert whole.size == cube.size
    for size in range(10, len(content), 23):
        path.write_bytes(content[:size])
        with suppress(ck.CassiError):
            np.testing.assert_array_equal(ck.read(path), whole)


@pytest.mark.parametrize("name", SAVERS)
def test_a_truncated_file_is_named(tmp_path, name):
    SAVERS[name](tmp_path / name)
    victim = tmp_path / name.replace(".hdr", ".img")
    victim.write_bytes(victim.read_bytes()[: victim.stat().st_size * 3 // 5])
    with pytest.raises(ck.CassiError, match="cut short") as error:
        ck.read(tmp_path / name)
    assert victim.name in str(error.value)


def test_headers_that_claim_a_terabyte(tmp_path):
    shape = (10_000, 10_000, 2_500)
    with (tmp_path / "a.npy").open("wb") as stream:
        np.lib.format.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", shape, "f4", chunks=True)
    (tmp_path / "a.hdr").write_text(
        "ENVI\nlines=10000\nsamples=10000\nbands=2500\ndata type=4\ninterleave=bsq\n"
    )
    for name in ("a.npy", "a.h5", "a.hdr"):
        with pytest.raises(ck.CassiError, match="claims to hold 10000×10000×2500"):
            ck.read(tmp_path / name)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_a_colour_photo_is_refused(tmp_path, suffix):
    Image.fromarray(RNG.integers(0, 255, (8, 8, 3), np.uint8)).save(tmp_path / f"a{suffix}")
    with pytest.raises(ck.CassiError, match="colour picture"):
        ck.read(tmp_path / f"a{suffix}")


def test_pickles_are_never_loaded(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", np.array([[{}, {}], [{}, {}]]))
    monkeypatch.setattr(pickle, "load", lambda *_, **__: pytest.fail("unpickled"))
    with pytest.raises(ck.CassiError, match="Python objects"):
        ck.read(tmp_path / "a.npy")


@pytest.mark.parametrize("suffix", [".npy", ".h5", ".hdr"])
def test_a_failed_write_leaves_the_earlier_file_whole(tmp_path, monkeypatch, suffix):
    ck.write(tmp_path / f"a{suffix}", CUBE)
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "ascontiguousarray", full_disk)
    with pytest.raises(ck.CassiError, match="No space left"):
        ck.write(tmp_path / f"a{suffix}", CUBE[:5])
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == before
