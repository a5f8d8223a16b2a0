from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import cassikit as ck
from cassikit.camera.capture import read_capture

RNG = np.random.default_rng(0)
MASK = RNG.random((6, 8), np.float32)
# A file of version 1, which must always open.
VERSION_1 = """
version = 1
mask = "mask.npy"
wavelengths = "500:600"
direction = "right"
shifts = [0, 1.5, 4]
response = [0.5, 1, 0.8]
dark = "sensor.npz:dark"
flat = "sensor.npz:flat"
dead = "sensor.npz:dead"
saturation = 4000
origin = [1, 2]
noise = "shot:11"

[alignment]
shift = [1, 0]
"""


@pytest.fixture
def folder(tmp_path):
    np.save(tmp_path / "mask.npy", MASK)
    dark, dead = RNG.uniform(90, 110, (9, 16)), np.zeros((9, 16))
    flat = dark + np.where(np.arange(16) == 6, 1000, 2000)
    dead[2, 3], flat[3, 4] = 1, dark[3, 4]
    np.savez(tmp_path / "sensor.npz", dark=dark, flat=flat, dead=dead)
    (tmp_path / "camera.toml").write_text(VERSION_1)
    return tmp_path


def test_every_field_reaches_the_model(folder):
    camera = ck.Camera.read(folder / "camera.toml")
    assert (camera.wavelengths, camera.noise) == ((500, 550, 600), ck.Noise("shot", 11))
    cube = RNG.uniform(0, 1000, (6, 8, 3))
    light = np.roll(MASK, 1, 0)[..., None] * cube * [0.5, 1, 0.8]
    light[0] = 0
    expected = np.zeros((6, 12))
    for start, band, share in ((0, 0, 1), (1, 1, 0.5), (2, 1, 0.5), (4, 2, 1)):
        expected[:, start : start + 8] += share * light[..., band]
    raw = camera.sensor.dark.copy()
    raw[1:7, 2:14] += expected * np.where(np.arange(12) == 4, 0.5, 1)
    simulated = ck.simulate(cube, camera=camera, noise="gaussian:0")
    np.testing.assert_allclose(np.delete(simulated, 3, 0), np.delete(raw, 3, 0), atol=0.01)

    raw[2, 3], raw[4, 5] = np.nan, 4095
    frame, valid, *_ = read_capture(raw, camera)
    assert (valid == 0).nonzero().tolist() == [[1, 1], [2, 2], [3, 3]]
    np.testing.assert_allclose(frame, expected * valid.numpy(), atol=0.01)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 4", "Upgrade cassikit"),
        ("response", "respons", "Did you mean 'response'"),
        ("[0.5, 1, 0.8]", "[1, 1]", "`response` needs one value for each of the 3 bands"),
        ("shifts", "step = 2\nshifts", "both `step` and `shifts`"),
        ('"mask.npy"', '"gone.npy"', r"gone\.npy: no such file"),
        ('"mask.npy"', '["mask.npy", "mask.npy"]', "multi-shot"),
        ('"right"', "right", "not valid UTF-8 TOML"),
        ("shot:11", "loud", "gaussian:SIGMA"),
        ("shift = [1, 0]", "blur = [50, 0]", "alignment.blur"),
    ],
)
def test_mistakes_name_the_file(folder, old, new, message):
    (folder / "camera.toml").write_text(VERSION_1.replace(old, new))
    with pytest.raises(ck.CassiError, match=rf"camera\.toml.*{message}"):
        ck.Camera.read(folder / "camera.toml")


@given(
    st.sampled_from([(6, 8), (3, 6, 8), (2, 1, 6, 8), (2, 3, 6, 8)]),
    st.sampled_from(["right", "left", "down", "up"]),
    st.floats(0, 3),
    st.builds(ck.Alignment, shift=st.tuples(st.floats(-2, 2), st.floats(-2, 2)), tilt=st.floats(-1, 1)),
    st.sampled_from([ck.Sensor(), ck.Sensor(MASK, MASK + 1, saturation=9.0, origin=(0, 1))]),
    st.sampled_from([None, (1.0, 0.5, 0.25)]),
)
def test_round_trip(tmp_path_factory, shape, direction, step, alignment, sensor, response):
    path = tmp_path_factory.mktemp("camera") / "my camera.toml"
    kind = "multi-shot" if len(shape) == 4 else "single-disperser"
    camera = ck.Camera(RNG.random(shape, np.float32), (450.5, 500.0, 650.0), step, direction, kind=kind)
    camera = replace(camera, alignment=alignment, sensor=sensor, response=response)
    camera.write(path)
    np.testing.assert_equal(asdict(replace(ck.Camera.read(path), files=())), asdict(camera))


def test_a_camera_is_not_written_over_its_own_source(folder):
    with pytest.raises(ck.CassiError, match="would overwrite the input"):
        ck.Camera.read(folder / "camera.toml").write(folder / "camera.toml")


def test_alignment_matches_scipy():
    mask = ck.generate_mask(30, 40)
    camera = ck.Camera(mask, alignment=ck.Alignment(rotation=3, blur=(0.5**0.5, 0)))
    expected = ndimage.rotate(mask, 3, reshape=False, order=1, mode="grid-constant")
    expected = ndimage.convolve1d(expected, [0.25, 0.5, 0.25], axis=0, mode="nearest")
    np.testing.assert_allclose(camera.operator().mask, expected, atol=1e-5)

    tilted = ck.Camera(mask, (450, 550, 650), 10, alignment=ck.Alignment(shift=(0.3, -1.2), tilt=2))
    rise = 20 * np.tan(np.radians(2))
    expected = ndimage.shift(mask, (0.3 - rise, -1.2), order=1, mode="grid-constant")
    torch.testing.assert_close(tilted.operator().mask[2], torch.from_numpy(expected), atol=1e-5, rtol=0)


def test_saturation_is_found_where_pixels_pile_up():
    frame = RNG.random((20, 62), np.float32)
    camera = ck.Camera(np.ones((20, 8), np.float32))
    assert read_capture(frame, camera).valid is None
    np.testing.assert_array_equal(read_capture(frame.clip(0, 0.9), camera).valid, frame < 0.9)


def test_numpy_numbers_serve_as_pythons_do(tmp_path):
    plain = ck.Camera(MASK, step=1.5, margin=1, alignment=ck.Alignment(tilt=0.5))
    numpy = replace(plain, step=np.float64(1.5), margin=np.int64(1))
    assert torch.equal(numpy.operator().masks, plain.operator().masks)
    numpy.write(tmp_path / "camera.toml")
    assert ck.Camera.read(tmp_path / "camera.toml").size == plain.size
