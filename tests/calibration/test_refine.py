import logging
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import cassikit as ck
from cassikit.calibration.locate import place
from cassikit.calibration.refine import fit_camera
from cassikit.camera.capture import read_capture


def checked(frame, camera):
    return fit_camera([read_capture(frame, camera)], camera, False)


@pytest.mark.parametrize("direction", ["right", "left", "down", "up"])
def test_recovers_shift_rotation_and_step(camera, scene, direction):
    cos, sin = np.cos(np.radians(0.3)), np.sin(np.radians(0.3))
    back = np.array([[cos, sin], [-sin, cos]])
    offset = 63.5 - back @ (63.5 + np.array([-1.3, 0.8]))
    moved = ndimage.affine_transform(camera.mask, back, offset, order=1, mode="grid-constant")
    frame = ck.simulate(scene, moved, step=1.97, direction=direction)
    found = ck.calibrate(frame, camera.mask, direction=direction)
    assert found.alignment.shift == pytest.approx((-1.3, 0.8), abs=0.06)
    assert found.alignment.rotation == pytest.approx(0.3, abs=0.04)
    assert found.step == pytest.approx(1.97, abs=0.004)


def test_recovers_tilt_and_blur_from_pooled_frames(camera, scene, tmp_path):
    true = replace(camera, direction="up", alignment=ck.Alignment(blur=(0.5, 0.7), tilt=0.8))
    frames = [ck.simulate(cube, camera=true) for cube in (scene, 900 * scene[::-1])]
    ck.calibrate(frames, camera.mask, direction="up", out=tmp_path / "found.toml")
    found = ck.Camera.read(tmp_path / "found.toml").alignment
    assert found.blur == pytest.approx((0.5, 0.7), abs=0.08)
    assert found.tilt == pytest.approx(0.8, abs=0.08)


@pytest.mark.parametrize(("noise", "tolerance"), [("gaussian:0.1", 0.02), ("shot:10", 0.5)])
def test_a_right_camera_stays_as_it_is_and_gains_its_noise(camera, scene, noise, tolerance):
    found, true = (
        ck.calibrate(ck.simulate(scene, camera=camera, noise=noise), camera=camera),
        ck.Noise.parse(noise),
    )
    assert (found.alignment, found.step) == (camera.alignment, camera.step)
    assert found.noise.kind == true.kind
    assert found.noise.amount == pytest.approx(true.amount, abs=tolerance)


@pytest.mark.parametrize("spectrum", ["smooth", "one line", "spiky", "no blue", "flat scene"])
def test_the_quick_check_raises_no_false_alarm(camera, scene, spectrum, caplog):
    bands = np.arange(28)
    weights = {"one line": bands == 13, "spiky": bands % 5 == 0, "no blue": bands > 9}.get(spectrum, 1)
    cube = np.ones_like(scene) if spectrum == "flat scene" else scene * weights
    assert checked(ck.simulate(cube, camera=camera), camera) is camera
    assert not caplog.text


def test_the_quick_check_corrects_half_a_pixel_and_says_so(camera, scene, caplog):
    frame = ck.simulate(scene, camera=replace(camera, alignment=ck.Alignment(shift=(0.5, 0))))
    with caplog.at_level(logging.INFO):
        assert checked(frame, camera).alignment.shift == pytest.approx((0.5, 0), abs=0.03)
    assert "corrected: the mask lies 0.50 px down" in caplog.text


def test_the_wrong_mask_is_refused(camera, scene):
    frame = ck.simulate(scene, camera=camera)
    with pytest.raises(ck.CassiError, match="shows this mask transposed"):
        ck.calibrate(frame, camera.mask.T)
    with pytest.raises(ck.CassiError, match="no trace"):
        ck.calibrate(frame, ck.generate_mask(128, 128, seed=1))


def test_a_tiny_frame_cannot_be_calibrated():
    with pytest.raises(ck.CassiError, match="too few lit pixels"):
        ck.calibrate(np.random.default_rng(0).random((8, 62)), np.ones((8, 8)))


@pytest.mark.parametrize("whole_sensor_mask", [False, True])
def test_the_scene_is_found_on_a_larger_sensor(camera, scene, whole_sensor_mask):
    sensor = np.pad(ck.simulate(scene, camera=camera, noise="shot:11"), ((17, 30), (41, 9)))
    given = ck.Camera(np.pad(camera.mask, ((17, 30), (60, 44)))) if whole_sensor_mask else camera
    found = place(read_capture(sensor, given), given)
    assert found.sensor.origin == (17, 41)
    np.testing.assert_array_equal(found.mask, camera.mask)


@pytest.mark.slow
def test_real_captures_show_their_mask_a_little_low(data):
    found = ck.calibrate(data / "captures/scene5.mat", data / "masks/real_660.mat")
    assert 0.1 < found.alignment.shift[0] < 0.6
    assert found.noise.kind == "shot"
    assert 11 < found.noise.amount < 12.5


def test_a_longer_step_moves_the_origin_of_a_leftward_camera(camera, scene):
    frame = ck.simulate(scene, camera=replace(camera, step=2.035, direction="left"))
    sensor = np.pad(frame, ((3, 3), (0, 8)))
    found = ck.calibrate(sensor, camera=replace(camera, direction="left", sensor=ck.Sensor(origin=(3, 1))))
    assert found.sensor.origin == (3, 0)
    np.testing.assert_array_equal(read_capture(sensor, found).frame, frame)
