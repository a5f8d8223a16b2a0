"""Frames and masks as real sensors spoil them give the clean frame's cube, or a message with the cause."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import cassikit as ck
from cassikit.camera.capture import read_capture

SIDE = 96
MASK = ck.generate_mask(SIDE, SIDE)
CAMERA = ck.Camera(MASK)
SCENE = ck.generate_scene(SIDE, SIDE, CAMERA.wavelengths, 0).transpose(1, 2, 0)
FRAME = ck.simulate(SCENE, MASK)


def score(frame, mask=MASK, scene=SCENE, **flags):
    return -10 * np.log10(np.mean((ck.reconstruct(frame, mask, **flags) - scene) ** 2))


@pytest.fixture(scope="module")
def clean():
    operator = CAMERA.operator()
    cube = ck.Runner(ck.load("default"))(torch.from_numpy(FRAME)[None], operator)[0].permute(1, 2, 0)
    return -10 * np.log10(np.mean((cube.numpy() - SCENE) ** 2))


def test_a_clean_frame_is_left_alone(clean, caplog):
    assert score(FRAME) == pytest.approx(clean, abs=0.05)
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize("share", [0.01, 0.05, 0.1, -0.02])
def test_a_black_level_is_found_removed_and_reported(clean, caplog, share):
    level = share * FRAME.max()
    (result,) = ck.Pipeline(CAMERA).run([FRAME + level])
    assert result.black_level == pytest.approx(level, abs=5e-4 * float(FRAME.max()))
    assert -10 * np.log10(np.mean((result.cube - SCENE) ** 2)) > clean - 0.2
    assert [record.levelname for record in caplog.records if "black level" in record.message] == ["WARNING"]


@pytest.mark.parametrize("direction", ["left", "down"])
def test_a_black_level_is_found_under_noise_and_a_flat_field(direction):
    rng = np.random.default_rng(0)
    camera = replace(CAMERA, direction=direction)
    light = ck.simulate(SCENE, camera=camera)
    gain = rng.uniform(0.7, 1.3, light.shape).astype("f4")
    raw = light * gain + 0.5 + rng.normal(0, 0.01, light.shape)
    (result,) = ck.Pipeline(replace(camera, sensor=ck.Sensor(flat=gain)), calibrate=False).run([raw])
    assert result.black_level == pytest.approx(0.5, abs=0.005)


def test_a_given_black_level_is_trusted(clean):
    assert score(FRAME + 1, black_level=1) > clean - 0.05
    assert score(FRAME + 1, black_level=0, force=True) < clean - 5


def test_light_from_beyond_the_mask_makes_no_stripes():
    wide = ck.simulate(np.full((SIDE, SIDE + 120, 28), 0.3), ck.generate_mask(SIDE, SIDE + 120))
    mask = ck.generate_mask(SIDE, SIDE + 120)[:, 60:-60]
    frame = wide[:, 60 : 60 + SIDE + 54].copy()
    frame[:24] = 0
    assert ck.reconstruct(frame, mask, calibrate=False)[32:].max() < 1.2  # Left in, it gives over 100.


def test_hot_pixels_are_left_out(clean, caplog):
    rng, frame = np.random.default_rng(1), FRAME.copy()
    frame.flat[rng.choice(frame.size, 8, replace=False)] = np.geomspace(3, 30, 8) * FRAME.max()
    assert score(frame) > clean - 0.3
    assert "8 hot pixels" in caplog.text
    assert score(frame, keep_hot_pixels=True, force=True) < clean - 5


@given(st.integers(0, SIDE - 1), st.integers(0, SIDE + 53), st.floats(3, 30), st.booleans())
def test_a_hot_pixel_is_found_anywhere(row, column, times, turned):
    frame = FRAME.copy()
    frame[row, column] = times * FRAME.max()
    camera = ck.Camera(MASK.T, direction="down") if turned else CAMERA
    valid = camera.along_rows(read_capture(camera.along_rows(frame), camera).weights)
    assert (valid == 0).nonzero().tolist() == [[row, column]]


@pytest.mark.parametrize(("width", "blur"), [(100, 0), (1, 0), (0.01, 0.6)], ids=["white", "narrow", "laser"])
def test_a_point_source_survives(width, blur):
    star = np.zeros_like(SCENE)
    star[np.unravel_index(MASK[40:50, 40:50].argmax(), (10, 10))] = np.exp(
        -0.5 * ((np.arange(28) - 14) / width) ** 2
    )
    star = np.roll(star, (40, 40), (0, 1))
    frame = FRAME + gaussian_filter(ck.simulate(300 * star, MASK), blur)
    assert frame.max() > 3 * FRAME.max()
    assert read_capture(frame, CAMERA).hot == 0


def test_a_hot_pixel_in_a_mask_of_counts(clean, caplog):
    counts = np.round(3000 * MASK / MASK.max())
    counts[20, 30] = 60_000
    assert score(FRAME / MASK.max(), counts) > clean - 0.3
    assert "1 hot pixels" in caplog.text


def test_a_dark_level_in_a_mask_of_counts(clean, caplog):
    assert score(FRAME / MASK.max(), np.round(3000 * MASK / MASK.max()) + 400) > clean - 1
    assert "mask has a dark level" in caplog.text


def test_a_mask_that_really_leaks_is_left_alone():
    camera = ck.Camera(ck.generate_mask(SIDE, SIDE, leak=0.15))
    (result,) = ck.Pipeline(camera).run([ck.simulate(SCENE, camera=camera)])
    assert result.camera is camera


@pytest.mark.parametrize(
    ("frame", "mask", "cause"),
    [
        (FRAME, 1 - MASK, "negative of this mask"),
        (FRAME, ck.generate_mask(SIDE, SIDE, 1), "another camera's"),
        (np.minimum(FRAME, np.median(FRAME)), MASK, "saturated in 50%"),
        (np.minimum(FRAME, np.quantile(FRAME, 0.3)), MASK, "saturated in 70%"),
        (np.full_like(FRAME, 4095), MASK, "is constant"),
    ],
    ids=["inverted", "another", "half saturated", "mostly saturated", "constant"],
)
def test_a_ruined_frame_is_refused_with_its_cause(frame, mask, cause, caplog):
    for calibrate in (None, False):
        with pytest.raises(ck.CassiError, match=cause):
            ck.reconstruct(frame, mask, calibrate=calibrate)
    assert ck.reconstruct(frame, mask, method="gap-tv", calibrate=False, force=True).shape == SCENE.shape
    assert cause in caplog.text


def test_one_wrong_mask_among_several_shots_is_refused():
    masks = np.stack([ck.generate_mask(SIDE, SIDE, seed)[None] for seed in range(3)])
    frame = ck.simulate(SCENE, camera=ck.Camera(masks[:2], kind="multi-shot"))
    with pytest.raises(ck.CassiError, match="no trace"):
        ck.reconstruct(frame, camera=ck.Camera(masks[::2], kind="multi-shot"))


def test_a_mask_of_both_signs_gives_a_right_cube():
    mask = np.sign(np.random.default_rng(0).random((SIDE, SIDE)) - 0.5)
    frame = ck.simulate(SCENE, mask)
    assert score(frame, mask) > score(frame, mask, method="gap-tv") > 25


@pytest.mark.parametrize("factor", [1e3, 1e-3])
def test_a_cube_out_of_scale_is_never_written(factor, tmp_path):
    method = ck.load("gap-tv", stages=1)
    method.register_forward_hook(lambda *call: call[2] * factor)
    with pytest.raises(ck.CassiError, match="out of scale"):
        ck.reconstruct(FRAME, MASK, method=method, out=tmp_path / "cube.npy")
    assert not list(tmp_path.iterdir())


def test_a_series_shares_one_camera_unless_a_frame_contradicts_it():
    drifted, knocked = (replace(CAMERA, alignment=ck.Alignment(shift=(down, 0))) for down in (0.6, -1.5))
    scenes = [ck.generate_scene(SIDE, SIDE, CAMERA.wavelengths, seed).transpose(1, 2, 0) for seed in range(4)]
    frames = [ck.simulate(scene, camera=drifted, noise="shot:11") for scene in scenes]
    frames.append(ck.simulate(SCENE, camera=knocked))
    *usual, last = ck.Pipeline(CAMERA, ck.load("gap-tv", stages=1)).run(frames)
    assert len({result.camera.alignment for result in usual}) == 1
    assert usual[0].camera.alignment.shift[0] == pytest.approx(0.6, abs=0.1)
    assert last.camera.alignment.shift[0] == pytest.approx(-1.5, abs=0.1)


def test_a_real_capture_has_no_stripes(data):
    rows = slice(200, 296)
    frame, mask = ck.read(data / "captures/scene1.mat"), ck.read(data / "masks/real_660.mat")
    cube = ck.reconstruct(frame[rows], mask[rows], calibrate=False)
    assert max(cube[:, :12].max(), cube[:, -12:].max()) < 0.3 * cube[:, 30:-30].max()


def test_a_cameras_fields_may_be_arrays_of_any_type(tmp_path):
    camera = ck.Camera(MASK.astype(float), response=np.linspace(0.5, 1, 28), shifts=np.arange(0, 56, 2))
    cube = ck.reconstruct(ck.simulate(SCENE, camera=camera), camera=camera)
    assert np.abs(cube - SCENE).mean() < 0.03
    camera.write(tmp_path / "camera.toml")
    assert ck.Camera.read(tmp_path / "camera.toml").response == camera.response
