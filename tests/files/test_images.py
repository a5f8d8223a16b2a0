import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import cassikit as ck
from cassikit.files.arrays import read_cube

RNG = np.random.default_rng(0)
CUBE = RNG.integers(1, 4096, (6, 8, 5)).astype(np.uint16)
GREY = (CUBE[..., 0] >> 4).astype(np.uint8)


@pytest.fixture
def tiff(tmp_path):
    def save(values, **options):
        tifffile.imwrite(tmp_path / "a.tif", values, **{"photometric": "minisblack"} | options)
        return tmp_path / "a.tif"

    return save


def gdal(*items):
    xml = "".join(
        f'<Item name="{name}" sample="{band}" {extra}>{value}</Item>'
        for name, extra, values in items
        for band, value in enumerate(values)
    )
    return 42112, "s", 0, f"<GDALMetadata>{xml}</GDALMetadata>"


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_orientation(tmp_path, tiff, suffix, orientation):
    image = Image.fromarray(GREY)
    image.getexif()[274] = orientation
    image.save(tmp_path / "a.png", exif=image.getexif())
    tiff(GREY, extratags=[(274, "H", 1, orientation)])
    np.testing.assert_array_equal(ck.read(tmp_path / f"a{suffix}"), ImageOps.exif_transpose(image))


def test_every_page_of_a_stack_is_turned(tiff):
    path = tiff(CUBE.transpose(2, 0, 1), metadata={"axes": "CYX"}, extratags=[(274, "H", 1, 6)])
    np.testing.assert_array_equal(ck.read(path), np.rot90(CUBE, -1))


@pytest.mark.parametrize(("values", "right"), [(GREY, 255 - GREY), (GREY > 99, GREY <= 99)])
def test_white_is_zero(tiff, caplog, values, right):
    np.testing.assert_array_equal(ck.read(tiff(values, photometric="miniswhite")), right)
    assert "WhiteIsZero" in caplog.text


@pytest.mark.parametrize(
    ("photometric", "stored", "extras", "bands"),
    [("minisblack", 2, [0], 2), ("minisblack", 4, [0, 0, 2], 3), ("rgb", 5, [0, 0], 5)],
)
@pytest.mark.parametrize("layout", ["contig", "separate"])
def test_extra_samples_are_bands_unless_they_are_alpha(tiff, layout, photometric, stored, extras, bands):
    values = np.moveaxis(CUBE[..., :stored], 2, 0 if layout == "separate" else 2)
    path = tiff(values, photometric=photometric, planarconfig=layout, extrasamples=extras)
    np.testing.assert_array_equal(ck.read(path), CUBE[..., :bands])


def test_a_thumbnail_and_a_transparency_mask_are_not_the_image(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(GREY[::2, ::2], subfiletype=1, metadata=None)
        file.write(GREY, metadata=None)
        file.write(GREY > 0, subfiletype=4, photometric="mask", metadata=None)
    np.testing.assert_array_equal(ck.read(tmp_path / "a.tif"), GREY)


@pytest.mark.parametrize("layout", ["contig", "separate"])
def test_gdal_scale_offset_and_no_data(tiff, layout):
    tags = [
        gdal(("SCALE", 'role="scale"', [1, 2, 3, 4, 0.5]), ("OFFSET", 'role="offset"', [0, -9000])),
        (42113, "s", 0, str(CUBE[0, 0, 1])),
    ]
    path = tiff(np.moveaxis(CUBE, 2, 0 if layout == "separate" else 2), planarconfig=layout, extratags=tags)
    right = CUBE * [1, 2, 3, 4, 0.5] + [0, -9000, 0, 0, 0]
    np.testing.assert_array_equal(ck.read(path), right * (CUBE[0, 0, 1] != CUBE))


@pytest.mark.parametrize(
    "items",
    [
        [("wavelength", "", [4000, 5000, 6000]), ("wavelength_units", "", ["Angstroms"] * 3)],
        [("CENTRAL_WAVELENGTH_UM", 'domain="IMAGERY"', [0.4, 0.5, 0.6])],
        [("DESCRIPTION", 'role="description"', [f"Band {n} ({n}00.0 Nanometers)" for n in (4, 5, 6)])],
    ],
)
def test_gdal_wavelengths(tiff, items):
    path = tiff(CUBE[..., :3], planarconfig="contig", extratags=[gdal(*items)])
    assert read_cube(path).wavelengths == (400, 500, 600)


def test_imagej_keeps_signed_values_by_a_calibration(tiff):
    path = tiff(CUBE[..., 0], imagej=True, metadata={"cf": 0, "c0": -32768, "c1": 1})
    np.testing.assert_array_equal(ck.read(path), CUBE[..., 0] - 32768.0)


@pytest.mark.parametrize(
    ("values", "options", "named"),
    [
        (GREY, {"photometric": "cfa"}, "PhotometricInterpretation is CFA"),
        (np.dstack([GREY] * 4), {"photometric": "separated"}, "is SEPARATED"),
        (GREY / 2, {"photometric": "miniswhite"}, "WhiteIsZero"),
        (GREY, {"extratags": [(291, "H", 256, tuple(range(256)))]}, "GrayResponseCurve"),
        (GREY * 1j, {}, "complex"),
    ],
)
def test_what_is_not_read_is_named(tiff, values, options, named):
    with pytest.raises(ck.CassiError, match=named):
        ck.read(tiff(values, **options))


@pytest.mark.parametrize("maxval", [1, 100, 255, 1023, 4095, 65534, 65535])
@pytest.mark.parametrize("magic", ["P2", "P5"])
def test_a_pgm_keeps_its_counts(tmp_path, magic, maxval):
    counts = RNG.integers(0, maxval + 1, (16, 20)).astype(">u2" if maxval > 255 else "u1")
    data = counts.tobytes() if magic == "P5" else " ".join(map(str, counts.ravel())).encode()
    for band in (1, 2):
        (tmp_path / f"{band}.pgm").write_bytes(f"{magic}\n# camera\n20 16\n{maxval}\n".encode() + data)
    np.testing.assert_array_equal(ck.read(tmp_path / "1.pgm"), counts)
    np.testing.assert_allclose(ck.read(tmp_path)[..., 0], counts / maxval, rtol=1e-6)
