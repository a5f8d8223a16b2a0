"""The losses, against NumPy and scikit-image."""

import numpy as np
import pytest
import torch
from skimage.metrics import structural_similarity

from cassikit.training.recipes import named_loss
from cassikit_endtoend.hdnet import frequency_loss

X, Y = np.random.default_rng(0).uniform(0.2, 1, (2, 2, 5, 16, 20))
COSINES = (X * Y).sum(1) / np.linalg.norm(X, axis=1) / np.linalg.norm(Y, axis=1)
OPTIONS = {"data_range": 1, "channel_axis": 0, "gaussian_weights": True, "use_sample_covariance": False}
EXPECTED = {
    "l1": np.abs(X - Y).mean(),
    "rmse": np.sqrt(np.square(X - Y).mean((1, 2, 3))).mean(),
    "charbonnier": np.hypot(X - Y, 1e-3).mean(),
    "sam": np.arccos(COSINES).mean(),
    "ssim": 1 - np.mean([structural_similarity(x, y, **OPTIONS) for x, y in zip(X, Y, strict=True)]),
    "2*l1 + 1e-1 * sam": 2 * np.abs(X - Y).mean() + 0.1 * np.arccos(COSINES).mean(),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_values_and_gradients_at_dark_and_perfect_pixels(name):
    loss, truth = named_loss(name), torch.from_numpy(Y)
    assert float(loss(torch.from_numpy(X), truth)) == pytest.approx(EXPECTED[name], abs=1e-4)
    truth = truth[..., :8, :] * (torch.arange(20) > 5)
    estimate = truth.clone().requires_grad_()
    assert torch.autograd.grad(loss(estimate, truth), estimate)[0].isfinite().all()


def test_hdnets_frequency_loss():
    tiles = [tile for row in np.split((X - Y).mean(0), 4, 1) for tile in np.split(row, 4, 2)]
    power = np.abs(np.fft.fft2(tiles, norm="ortho")) ** 2
    expected = (power * np.log1p(power) / np.log1p(power.max())).mean()
    assert float(frequency_loss(torch.from_numpy(X), torch.from_numpy(Y))) == pytest.approx(expected)
