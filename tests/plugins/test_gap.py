"""GAP and TV against NumPy and scikit-image."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.restoration import denoise_tv_chambolle

import cassikit as ck
from cassikit.data.folder import find_scenes
from cassikit.metrics import psnr
from cassikit_gap.tv import TotalVariation


def test_the_standard_settings_match_numpy_and_scikit_image():
    rng = np.random.default_rng(0)
    mask, bands, width = rng.uniform(0.1, 1, (40, 21)), 6, 21
    truth = rng.random((bands, 1, 1)) * np.kron(rng.random((8, 3)), np.ones((5, 7)))

    def measure(cube):
        return sum(np.pad(mask * band, ((0, 0), (2 * b, 2 * (bands - 1 - b)))) for b, band in enumerate(cube))

    def back(frame):
        return np.stack([mask * frame[:, 2 * b : 2 * b + width] for b in range(bands)])

    y, gram = measure(truth), measure([mask] * bands)
    cube, target = back(y / gram), y
    for _ in range(10):
        target = target + y - measure(cube)
        cube = cube + back((target - measure(cube)) / gram)
        cube = denoise_tv_chambolle(cube, 0.5, eps=0, max_num_iter=5, channel_axis=0)

    ours = ck.load("gap-tv-standard", stages=10)(
        torch.tensor(y[None]).float(), ck.SingleDisperser(mask, bands)
    )
    np.testing.assert_allclose(ours[0], cube, atol=1e-4)


@given(st.integers(1, 5), st.integers(1, 70), st.integers(1, 40), st.booleans())
def test_the_kernel_matches_torch(bands, height, width, coupled):
    denoiser = TotalVariation(iterations=2, warm_start=True, coupled=coupled)
    cube, sigma = torch.rand(2, bands, height, width), torch.tensor([0.05, 0.4]).view(2, 1, 1, 1)
    fused = denoiser(cube, sigma, denoiser(cube, sigma)[1])
    with ck.kernels.disabled():
        plain = denoiser(cube, sigma, denoiser(cube, sigma)[1])
    torch.testing.assert_close(fused, plain)


@pytest.mark.slow
def test_cave_256(data):
    operator = ck.SingleDisperser(ck.read(data / "masks/simulation_256.mat"))
    cubes = [torch.from_numpy(s.load(operator.wavelengths, 2)) for s in find_scenes(data / "cave/test")]

    def score(name):
        method = ck.load(name)
        return np.mean([psnr(method(operator(cube[None]), operator)[0], cube) for cube in cubes])

    assert score("gap-tv-standard") == pytest.approx(25.76, abs=0.1)
    assert score("gap-tv") > 25.76
