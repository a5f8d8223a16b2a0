import logging

import numpy as np
import pytest
import scipy.io
from PIL import Image

import cassikit as ck
from cassikit.camera.options import CameraOptions
from cassikit.operators.wavelengths import FIELD_WAVELENGTHS

OPEN = np.random.default_rng(0).random((10, 12)) < 0.5


@pytest.mark.parametrize(
    "save",
    [
        lambda path: np.save(path / "m.npy", OPEN),
        lambda path: scipy.io.savemat(path / "m.mat", {"code": OPEN}),
        lambda path: Image.fromarray(OPEN).save(path / "m.png"),
        lambda path: Image.fromarray(OPEN).save(path / "m.tif"),
        lambda path: Image.fromarray(OPEN).save(path / "m.bmp"),
        lambda path: Image.fromarray(OPEN).convert("RGBA").save(path / "m.png"),
        lambda path: Image.fromarray(OPEN * np.uint16(4095)).save(path / "m.tif"),
        lambda path: np.save(path / "m.npy", np.dstack([OPEN * 255] * 3)),
        lambda path: np.save(path / "m.npy", np.dstack([OPEN] * 28)),
    ],
)
def test_masks_in_any_form(tmp_path, save):
    save(tmp_path)
    camera = CameraOptions(next(tmp_path.iterdir())).make()
    np.testing.assert_array_equal(camera.mask, OPEN)
    assert (camera.wavelengths, camera.step, camera.direction) == (FIELD_WAVELENGTHS, 2, "right")


@pytest.mark.parametrize(("bands", "step"), [(28, 2), (6, 3)])
def test_the_fields_shifted_cube_gives_its_own_geometry(bands, step):
    shifted = np.zeros((10, 12 + step * (bands - 1), bands))
    for band in range(bands):
        shifted[:, step * band : step * band + 12, band] = OPEN
    camera = CameraOptions(shifted).make()
    np.testing.assert_array_equal(camera.mask, OPEN)
    assert (camera.bands, camera.step) == (bands, step)
    with pytest.raises(ck.CassiError, match=f"made for --step {step}, not 1"):
        CameraOptions(shifted, step=1).make()


def test_masks_that_differ_per_band():
    masks = np.random.default_rng(0).random((10, 12, 5), np.float32)
    np.testing.assert_array_equal(CameraOptions(masks).make().operator().masks[0], masks.transpose(2, 0, 1))


def test_wavelengths(tmp_path, caplog):
    (tmp_path / "w.csv").write_text("nm\n400\n500\n700\n")
    np.save(tmp_path / "w.npy", [400, 500, 700])
    ck.write(tmp_path / "cube.hdr", np.ones((5, 5, 3)), [400, 500, 700])
    ck.write(tmp_path / "cube.mat", np.ones((5, 5, 3)), [400, 500, 700])
    for name in ("w.csv", "w.npy", "cube.hdr", "cube.mat"):
        assert CameraOptions(OPEN, wavelengths=tmp_path / name).make().wavelengths == (400, 500, 700)
    assert CameraOptions(OPEN, bands=3, wavelengths="400:700").make().wavelengths == (400, 550, 700)
    with caplog.at_level(logging.WARNING):
        assert CameraOptions(OPEN, bands=3).make().wavelengths == (450, 550, 650)
    assert "450 to 650" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mask": None}, "Give --mask FILE or --camera FILE"),
        ({"mask": OPEN * 0}, "passes no light"),
        ({"mask": OPEN * np.nan}, "NaN"),
        ({"bands": 0}, "--bands 0 is out of range"),
        ({"bands": 10**9}, "out of range"),
        ({"step": -2}, "--direction left or up"),
        ({"direction": "rihgt"}, "Did you mean 'right'"),
        ({"wavelengths": "650:450"}, "must rise"),
        ({"wavelengths": "450-650"}, "a range such as 450:650"),
        ({"wavelengths": [450, 500], "bands": 3}, "lists 2 bands, not 3"),
        ({"camera": "camera.toml"}, "--camera already sets --mask"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(ck.CassiError, match=message):
        CameraOptions(**{"mask": OPEN} | arguments).make()
