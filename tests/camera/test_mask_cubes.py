"""Whatever a mask cube's layout, the camera that it gives must make the frame that the real one made."""

import numpy as np
import pytest
import torch

import cassikit as ck
from cassikit.camera.options import CameraOptions

RNG = np.random.default_rng(0)
ROWS, COLUMNS, BANDS = 40, 48, 8
SCENE = np.linspace(0.5, 1, COLUMNS)[:, None] * RNG.uniform(0.5, 1, BANDS) + 0.1 * RNG.random(
    (ROWS, COLUMNS, 1)
)
WIDE = RNG.random((ROWS, COLUMNS + 60)).astype(np.float32)
MASK = WIDE[:, 30 : 30 + COLUMNS]
EVEN = range(0, 2 * BANDS, 2)
TURNS = {
    "right": lambda array: array,
    "left": lambda array: array[:, ::-1],
    "down": lambda array: array.swapaxes(0, 1),
    "up": lambda array: array.swapaxes(0, 1)[::-1],
}


def sheared(cube, shifts=EVEN):
    return np.dstack([np.pad(cube[..., b], ((0, 0), (s, shifts[-1] - s))) for b, s in enumerate(shifts)])


def patterned(shifts=EVEN):
    return np.dstack([WIDE[:, 30 - s : 30 - s + COLUMNS + shifts[-1]] for s in shifts])


def check(mask, frame, scene, **flags):
    flags = dict.fromkeys(("camera", "bands", "step", "direction", "wavelengths")) | flags
    operator = CameraOptions(mask, **flags).make(frame=frame).operator()
    made = operator(torch.tensor(scene.transpose(2, 0, 1).copy(), dtype=torch.float32)[None])[0]
    np.testing.assert_allclose(made, frame, atol=1e-5)


@pytest.mark.parametrize("direction", TURNS)
@pytest.mark.parametrize("margins", [0, 0.001, "noise", "pattern"])
@pytest.mark.parametrize("shifts", [EVEN, (0, 4, 7, 10, 12, 14, 15, 16)])
@pytest.mark.parametrize("band_axis", [0, 2])
def test_shifted_cubes(direction, margins, shifts, band_axis):
    turn, full = TURNS[direction], patterned(shifts)
    fill = {"noise": 0.02 * RNG.random(full.shape), "pattern": full}.get(margins, margins)
    mask = np.where(sheared(np.ones_like(SCENE), shifts), full, fill)
    frame = sheared(SCENE * MASK[..., None], shifts).sum(2)
    check(np.moveaxis(turn(mask), 2, band_axis), turn(frame), turn(SCENE))


@pytest.mark.parametrize("direction", TURNS)
@pytest.mark.parametrize(
    "mask", [patterned()[:, :COLUMNS], RNG.random(SCENE.shape)], ids=["moving", "unrelated"]
)
def test_a_cube_of_the_frames_size_is_a_dual_disperser(caplog, direction, mask):
    turn = TURNS[direction]
    check(turn(mask), turn((SCENE * mask).sum(2)), turn(SCENE))
    assert "dual disperser" in caplog.text


def test_a_moving_pattern_before_the_prism_is_kept():
    mask = patterned()[:, :COLUMNS]
    check(mask, sheared(SCENE * mask).sum(2), SCENE)


def test_the_scenes_size_settles_patterned_margins():
    np.testing.assert_array_equal(CameraOptions(patterned()).make((ROWS, COLUMNS)).mask, MASK)


def test_a_cube_brings_its_wavelengths_in_either_order(tmp_path):
    ck.write(tmp_path / "m.hdr", sheared(np.dstack([MASK] * BANDS)), range(800, 400, -50))
    camera = CameraOptions(tmp_path / "m.hdr").make()
    assert (camera.wavelengths, camera.direction) == (tuple(range(450, 850, 50)), "left")


def test_a_direction_that_contradicts_the_cube(caplog):
    assert CameraOptions(sheared(np.dstack([MASK] * BANDS)), direction="left").make().direction == "left"
    assert "shifted for --direction right" in caplog.text
    with pytest.raises(ck.CassiError, match="shifted for --direction right, not left"):
        CameraOptions(sheared(RNG.random(SCENE.shape)), direction="left").make()


def test_a_dual_disperser_survives_its_camera_file(tmp_path):
    mask = patterned()[:, :COLUMNS]
    frame = (SCENE * mask).sum(2)
    CameraOptions(mask).make(frame=frame).write(tmp_path / "camera.toml")
    check(None, frame, SCENE, camera=tmp_path / "camera.toml")
