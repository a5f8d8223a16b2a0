"""Light that has lost the mask's pattern. The frames come from SciPy's filters."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import cassikit as ck
from cassikit.calibration.halo import with_halo
from cassikit.camera.capture import read_capture
from cassikit.data.generated import generate_scene
from cassikit.data.random_spectra import random_lamp


@pytest.fixture(scope="module")
def camera():
    return ck.Camera(ck.generate_mask(256, 256))


@pytest.fixture(scope="module")
def scene(camera):
    return generate_scene(256, 256, camera.wavelengths, 1).transpose(1, 2, 0)


def hazy(scene, mask, centre, growth, **geometry):
    """A frame in which some of the coded light is blurred by a Gaussian."""
    down, right = np.mgrid[-1 : 1 : len(mask) * 1j, -1 : 1 : len(mask) * 1j]
    shares = (centre + growth * (down**2 + right**2) / 2)[..., None]
    coded = scene * mask[..., None]
    light = coded * (1 - shares) + ndimage.gaussian_filter(coded * shares, (3, 3, 0))
    return ck.simulate(light, np.ones_like(mask), **geometry)


def halo_in(frame, camera):
    return with_halo([read_capture(frame, camera)], camera).alignment.halo


@pytest.mark.parametrize(("centre", "growth", "direction"), [(0.3, 0, "right"), (0.1, 0.6, "up")])
def test_the_halo_and_its_growth_are_found(camera, scene, centre, growth, direction):
    camera = replace(camera, direction=direction)
    frame = hazy(scene, camera.mask, centre, growth, direction=direction)
    found = halo_in(frame, camera)
    assert found[0] == pytest.approx(centre, abs=0.05)
    assert found[1] == pytest.approx(growth, abs=0.15)


def test_the_cube_gains_unasked_and_the_camera_keeps_the_halo(camera, scene, tmp_path, caplog):
    frame = hazy(scene, camera.mask, 0.3, 0.3)
    trusting, corrected = (ck.reconstruct(frame, camera.mask, calibrate=choice) for choice in (False, None))
    assert "misses the mask's pattern" in caplog.text
    assert np.square(corrected - scene).mean() < 0.7 * np.square(trusting - scene).mean()

    found = ck.calibrate(frame, camera.mask, out=tmp_path / "camera.toml")
    assert found.alignment.halo[0] > 0.2
    assert "version = 3" in (tmp_path / "camera.toml").read_text()
    assert ck.Camera.read(tmp_path / "camera.toml").alignment == found.alignment


@pytest.mark.parametrize("seed", range(12))
def test_a_sharp_camera_is_given_none(seed):
    rng = np.random.default_rng(seed)
    nm, step = np.linspace(420, 680, rng.choice([4, 11, 28, 60])), rng.choice([0.5, 1, 2, 3])
    camera = ck.Camera(ck.generate_mask(200, 200, rng, feature=rng.uniform(1, 4)), nm, float(step))
    scene = generate_scene(200, 200, nm, seed).transpose(1, 2, 0) * random_lamp(rng, len(nm))
    assert halo_in(ck.simulate(scene, camera=camera, noise="shot:10", seed=seed), camera) == (0, 0)


@pytest.mark.parametrize("side", [128, 256])
@pytest.mark.parametrize("seed", range(6))
def test_thin_upright_objects_do_not_pass_for_one(side, seed):
    rng = np.random.default_rng(seed)
    camera = ck.Camera(ck.generate_mask(side, side, rng, feature=3))
    spectra = generate_scene(1, side, camera.wavelengths, seed).transpose(1, 2, 0)
    scene = (spectra * (0.02 + (rng.random((side // 4, 1)) < 0.15).repeat(4, 0))).repeat(side, 0)
    assert halo_in(ck.simulate(scene, camera=camera, noise="shot:11", seed=seed), camera) == (0, 0)


def test_a_halo_spreads_its_share_over_a_square():
    mask = np.random.default_rng(0).random((30, 40))
    down, right = np.mgrid[-14.5:15, -19.5:20]
    shares = np.minimum(0.2 + 0.9 * (down**2 + right**2) / 25**2, 0.7)
    spread = ndimage.uniform_filter(mask, 11, mode="constant") / ndimage.uniform_filter(
        0 * mask + 1, 11, mode="constant"
    )
    camera = ck.Camera(mask, alignment=ck.Alignment(halo=(0.2, 0.9)))
    np.testing.assert_allclose(camera.operator().mask, mask + shares * (spread - mask), atol=1e-5)
