"""Reflectance from a white frame, and calibration under real lamps."""

from pathlib import Path

import numpy as np
import pytest

import cassikit as ck


def error_of(cube, truth):
    return np.sqrt(np.mean((cube - truth)[4:-4, 4:-4] ** 2))


@pytest.mark.parametrize("lamp", ["warm", "lines"])
def test_a_white_frame_gives_reflectance(rig, cli, lamp):
    lab = rig(lamp)
    lab.camera().write("raw.toml")
    ck.write("white.tif", lab.white(0.8))
    ck.write("frame.tif", lab.frame())
    white = ("--white", "white.tif", "--white-reflectance", 0.8)
    assert cli("calibrate", "--camera", "raw.toml", *white, "--out", "camera.toml").status == 0
    assert cli("reconstruct", "frame.tif", "--camera", "camera.toml", "--out", "a.mat").status == 0
    assert cli("reconstruct", "frame.tif", "--camera", "raw.toml", *white, "--out", "b.mat").status == 0
    camera = ck.Camera.read("camera.toml")
    assert (camera.centroids is not None) == (lamp == "lines")
    cube, truth = ck.read("a.mat"), lab.truth(camera.wavelengths)
    assert error_of(cube, truth) < 0.6 * truth.std()
    np.testing.assert_allclose(cube.mean((0, 1)), truth.mean((0, 1)), atol=0.05)
    np.testing.assert_allclose(ck.read("a.mat"), ck.read("b.mat"), atol=1e-3)
    assert ck.read_provenance("a.mat")["units"] == "reflectance"


def test_the_camera_keeps_the_lamp_and_the_vignetting(rig, tmp_path):
    lab = rig()
    raw, grey = lab.camera(), np.linspace(0.5, 0.9, len(lab.lamp))
    nm = 447 + np.arange(len(grey))
    np.savetxt(tmp_path / "grey.csv", np.c_[nm, grey], delimiter=",", header="nm,reflectance", comments="")
    camera = ck.calibrate(camera=raw, white=lab.white(grey), white_reflectance=tmp_path / "grey.csv")
    shares = np.clip(1 - np.abs(lab.shift(nm) / 2 - np.arange(28)[:, None]), 0, 1)
    ratios = (camera.response / (shares @ lab.lamp))[2:-2]
    assert ratios.std() < 0.03 * ratios.mean()
    ratios = (camera.mask / raw.mask.clip(1e-3))[2:-2, 2:-2] / lab.shading
    assert np.std(ratios[raw.mask[2:-2, 2:-2] > 0.3]) < 0.015


@pytest.mark.parametrize("lamp", ["warm", "lines"])
def test_a_white_frame_finds_the_tilt_that_one_laser_cannot(rig, lamp):
    lab = rig(lamp)
    raw = lab.camera([532], wavelengths=lab.camera().wavelengths)
    camera = ck.calibrate(camera=raw, white=lab.white())
    assert camera.alignment.tilt == pytest.approx(0.6, abs=0.1)
    assert (camera.alignment.shift[1], camera.step) == (raw.alignment.shift[1], 2)


def test_a_scene_finds_a_tilt_about_the_one_laser(rig):
    lab = rig(tilt=1)
    found = ck.calibrate(
        lab.frame(), camera=lab.camera([532], wavelengths=lab.camera().wavelengths)
    ).alignment
    assert found.tilt == pytest.approx(1, abs=0.4)
    assert found.shift[0] == pytest.approx(lab.shift(532) * np.radians(found.tilt), abs=0.1)


def test_a_white_frame_finds_a_knock(rig):
    lab = rig()
    raw, lab.knock = lab.camera(), (1.3, 2)
    assert ck.calibrate(camera=raw, white=lab.white()).alignment.shift == pytest.approx((1.3, 2), abs=0.4)


@pytest.mark.parametrize("lines", [[532], [473, 532, 633]])
def test_a_lamps_lines_do_not_move_the_bands(rig, lines):
    lab = rig("lines", tilt=0)
    raw = lab.camera(lines, wavelengths=lab.camera().wavelengths)
    lab.knock = (0.7, 0)
    camera = ck.calibrate(lab.frame(), camera=raw)
    assert (camera.alignment.shift[1], camera.band_shifts) == (raw.alignment.shift[1], raw.band_shifts)
    assert camera.alignment.shift[0] == pytest.approx(0.7, abs=0.15)


def test_a_white_that_would_mislead_is_refused_or_named(rig, caplog):
    lab = rig()
    raw = lab.camera()
    with pytest.raises(ck.CassiError, match="not that of an even target"):
        ck.calibrate(camera=raw, white=lab.frame())
    with pytest.raises(ck.CassiError, match="not a percentage"):
        ck.calibrate(camera=raw, white=lab.white(), white_reflectance=95)
    with pytest.raises(ck.CassiError, match="covers 500–600 nm"):
        ck.calibrate(camera=raw, white=lab.white(), white_reflectance=[[500, 0.9], [600, 0.9]])
    with pytest.raises(ck.CassiError, match="Give that too, as --white"):
        ck.reconstruct(lab.frame(), camera=raw, white_reflectance=0.9)
    ck.calibrate(camera=lab.camera(wavelengths="450:628"), white=lab.white(), force=True)
    assert "of its light beyond the camera's" in caplog.text


def test_the_white_frame_is_never_overwritten(rig, cli):
    lab = rig()
    ck.write("white.tif", lab.white())
    before = Path("white.tif").read_bytes()
    with pytest.raises(ck.CassiError, match="would overwrite the input"):
        ck.reconstruct(lab.frame(), camera=lab.camera(), white="white.tif", out="white.tif")
    assert Path("white.tif").read_bytes() == before


@pytest.mark.parametrize("level", [0, 40])
def test_the_masks_margin_shows_the_black_level(rig, level):
    lab = rig()
    (result,) = ck.Pipeline(lab.camera(), ck.load("gap-tv", stages=1), False).run([lab.frame() + level])
    assert result.black_level == pytest.approx(level, abs=1)


def test_a_sliver_of_light_at_the_masks_edge_does_no_harm(rig):
    lab = rig(tilt=2)
    camera = ck.calibrate(camera=lab.camera(), white=lab.white())
    cube = ck.reconstruct(lab.frame(), camera=camera, calibrate=False)
    assert cube.max() < 1.5 and error_of(cube, lab.truth(camera.wavelengths)) < 0.1


@pytest.mark.slow
def test_reconstruct_finds_the_endoscopes_shift(data):
    folder = data / "endoscope"
    options = {"wavelengths": folder / "wavelengths.csv", "method": "gap-tv", "stages": 1, "stream": True}
    (result,) = ck.reconstruct(folder / "fern_root.mat", folder / "mask.mat", **options)
    assert result.camera.alignment.shift[1] == pytest.approx(-0.45, abs=0.1)
