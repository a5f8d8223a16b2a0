import numpy as np
import pytest
import torch

import cassikit as ck


def test_gaussian_noise_has_its_sigma():
    noise = ck.Noise.parse("gaussian:0.25")(torch.ones(1, 300, 300)) - 1
    assert noise.std().item() == pytest.approx(0.25, rel=0.02)
    assert abs(noise.mean()) < 0.005


@pytest.mark.parametrize("peak", [1e-3, 1.0, 4000.0])
def test_shot_noise_has_the_binomials_moments_at_any_brightness(peak):
    frame = torch.full((1, 300, 300), peak / 4)
    frame[0, 0, 0] = peak
    noisy = ck.Noise.parse("shot:11")(frame)[0, 1:] / peak
    photons = 2048 / 4 / 0.4
    assert noisy.mean().item() == pytest.approx(0.25, rel=1e-3)
    assert noisy.var().item() == pytest.approx(photons * 0.4 * 0.6 / 2048**2, rel=0.03)


@pytest.mark.parametrize("text", ["poisson:3", "gaussian", "gaussian:-1", "shot:0", "shot:nan", ""])
def test_bad_noise_is_explained(text):
    with pytest.raises(ck.CassiError, match="gaussian:SIGMA"):
        ck.Noise.parse(text)


def test_masks_are_seeded_and_can_be_binary():
    assert np.array_equal(ck.generate_mask(9, 14, 3), ck.generate_mask(9, 14, 3))
    assert not np.array_equal(ck.generate_mask(9, 14, 3), ck.generate_mask(9, 14, 4))
    assert set(np.unique(ck.generate_mask(9, 14, blur=0, leak=0, unevenness=0))) == {0, 1}


def test_generated_masks_resemble_the_real_one(data):
    def statistics(mask):
        centred = mask - mask.mean()
        neighbours = [(centred * np.roll(centred, lag, 1)).mean() / mask.var() for lag in (1, 2)]
        return [mask.mean(), mask.std(), *neighbours]

    real = ck.read(data / "masks/real_660.mat")
    assert statistics(ck.generate_mask(256, 256)) == pytest.approx(statistics(real), abs=0.09)
