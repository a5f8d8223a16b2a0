import numpy as np
import pytest

import cassikit as ck

RNG = np.random.default_rng(0)
CUBE, MASK = RNG.random((8, 10, 5), np.float32), RNG.random((8, 10), np.float32)


def test_the_frame_is_the_plain_sum_with_no_noise(cli):
    np.save("cube.npy", CUBE)
    np.save("mask.npy", MASK)
    assert cli("simulate", "cube.npy", "--mask", "mask.npy", "--out", "y.npy").out == "y.npy\n"
    expected = np.zeros((8, 18))
    for band in range(5):
        expected[:, 2 * band : 2 * band + 10] += MASK * CUBE[..., band]
    np.testing.assert_allclose(np.load("y.npy"), expected, rtol=1e-6)


def test_cave_gives_the_check_values(data):
    y = ck.simulate(data / "cave/test/flowers_ms", data / "masks/simulation_256.mat", binning=2)
    assert (y.sum(), y[128, 150]) == pytest.approx((65263.3, 2.8948), rel=2e-5)


def test_noise_follows_the_seed():
    first, again, other = (ck.simulate(CUBE, MASK, noise="gaussian:0.1", seed=seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert (first - other).std() == pytest.approx(0.1 * 2**0.5, rel=0.2)


def test_a_cube_with_wavelengths_is_resampled(tmp_path):
    ck.write(tmp_path / "cube.h5", CUBE, [400, 500, 600, 700, 800])
    expected = ck.simulate((CUBE[..., :2] + CUBE[..., 1:3]) / 2, MASK)
    np.testing.assert_allclose(
        ck.simulate(tmp_path / "cube.h5", MASK, wavelengths=[450, 550]), expected, rtol=1e-6
    )
    with pytest.raises(ck.CassiError, match="covers 400–800 nm"):
        ck.simulate(tmp_path / "cube.h5", MASK, wavelengths=[750, 900])


def test_a_generated_mask_is_saved_with_the_frame(tmp_path):
    y = ck.simulate(CUBE, out=tmp_path / "y.tif", seed=3)
    np.testing.assert_array_equal(ck.simulate(CUBE, camera=tmp_path / "y.camera.toml"), y)


@pytest.mark.parametrize(
    ("cube", "arguments", "message"),
    [
        (CUBE.repeat(2, 0).repeat(2, 1), {}, "Give --bin 2"),
        (CUBE[:7], {}, "7×10 pixels, but the camera sees 8×10"),
        (CUBE, {"bands": 28}, "Give --bands 5"),
        (CUBE * np.nan, {}, "NaN"),
        (MASK, {}, "Give a cube"),
        (CUBE, {"out": "y.jpg"}, "must end in one of"),
    ],
)
def test_mistakes(cube, arguments, message):
    with pytest.raises(ck.CassiError, match=message):
        ck.simulate(cube, MASK, **arguments)
