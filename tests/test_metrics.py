import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from cassikit import CassiError
from cassikit.metrics import DEFINITIONS, MAX_PSNR, psnr, sam, ssim

WANG = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}


@pytest.fixture
def cubes():
    """An estimate that leaves 0–1, with a different error in each band."""
    truth = 0.8 * torch.rand(3, 24, 31)
    return truth + torch.randn(3, 24, 31) * torch.tensor([0.004, 0.03, 0.2])[:, None, None], truth


def per_band(metric, estimate, truth, **options):
    return np.mean([metric(t, e, **options) for e, t in zip(estimate, truth, strict=True)])


@pytest.mark.parametrize("definition", ["float", "mst-matlab", "tsa"])
def test_clipped_definitions_match_scikit_image(cubes, definition):
    estimate, truth = (cube.double().numpy().clip(0, 1) for cube in cubes)
    full = 1.0
    if definition == "mst-matlab":
        estimate, truth, full = np.round(estimate * 255), np.round(truth * 255), 255
    peak = truth.max() if definition == "tsa" else full
    expected = per_band(peak_signal_noise_ratio, estimate, truth, data_range=peak)
    assert psnr(*cubes, definition) == pytest.approx(expected, abs=1e-4)
    expected = per_band(structural_similarity, estimate, truth, data_range=full, **WANG)
    assert ssim(*cubes, definition) == pytest.approx(expected, abs=1e-5)


def test_mst_python_rounds_at_256_and_pads_with_zeros(cubes):
    x, y = (cube.double().numpy() for cube in cubes)
    mse = ((np.round(x * 256) - np.round(y * 256)) ** 2).mean((1, 2))
    assert psnr(*cubes, "mst-python") == pytest.approx(np.mean(10 * np.log10(255**2 / mse)), abs=1e-4)

    mx, my, xx, yy, xy = (
        gaussian_filter(image, 1.5, mode="constant", radius=5, axes=(1, 2))
        for image in (x, y, x * x, y * y, x * y)
    )
    top = (2 * mx * my + 1e-4) * (2 * (xy - mx * my) + 9e-4)
    bottom = (mx**2 + my**2 + 1e-4) * (xx - mx**2 + yy - my**2 + 9e-4)
    assert ssim(*cubes, "mst-python") == pytest.approx(np.mean(top / bottom), abs=1e-5)


def test_spectral_angle_skips_dark_truth_and_punishes_a_dark_estimate():
    truth = torch.tensor([[1, 0], [0.5, 0], [0, 0], [0.2, 0.2]]).T[..., None]
    estimate = torch.tensor([[0.3, 0.3], [0.1, 0], [1, 0], [0, 0]]).T[..., None]
    assert sam(estimate, truth) == pytest.approx((45 + 0 + 90) / 3)


@given(st.integers(1, 4), st.integers(11, 20), st.integers(11, 20), st.sampled_from(DEFINITIONS))
def test_the_truth_scores_perfectly(bands, height, width, definition):
    truth = torch.rand(bands, height, width)
    assert psnr(truth, truth, definition) == MAX_PSNR
    assert ssim(truth, truth, definition) == pytest.approx(1, abs=1e-5)
    assert sam(truth, truth, definition) < 1e-4


def test_mistakes_are_named(cubes):
    with pytest.raises(CassiError, match="Did you mean 'mst-matlab'"):
        psnr(*cubes, "matlab")
    with pytest.raises(CassiError, match="one size"):
        sam(cubes[0][:1], cubes[1])
    with pytest.raises(CassiError, match="11×11"):
        ssim(cubes[0][:, :8], cubes[1][:, :8])
