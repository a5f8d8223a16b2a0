"""`default` finds the lamp in the frame."""

import pytest
import torch

import cassikit as ck
from cassikit.metrics import psnr
from cassikit_default.basis import Basis
from cassikit_default.lamp import band_gains

NM = torch.tensor(ck.Camera.wavelengths)
TUBE = 0.03 + sum(torch.exp(-0.5 * ((NM - line) / 4) ** 2) for line in (489, 546, 612))


def scene(seed=0):
    return torch.from_numpy(ck.generate_scene(64, 96, NM.tolist(), seed))[None]


def shots(count):
    return [ck.SingleDisperser(ck.generate_mask(64, 96, seed), step=1.5) for seed in range(count)]


@pytest.mark.parametrize("count", [1, 2])
def test_the_true_estimate_gives_the_true_gains_past_dead_pixels(count):
    basis, operator = Basis(4, 28, NM), ck.Stack(*shots(count))
    operator = operator.replace(valid=(torch.rand(operator.frame_shape) > 0.05).float())
    coefficients = torch.cat([1 + torch.rand(1, 1, 64, 96), 0.1 * torch.randn(1, 3, 64, 96)], 1)
    gains = 1 + 0.01 * torch.randn(28)
    y = operator(basis.cube(coefficients) * gains[:, None, None])
    torch.testing.assert_close(band_gains(y, operator, basis, coefficients, 0), gains, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("lamp", "least_gain"), [(TUBE, 8), (torch.ones(28), -0.2)], ids=["tube", "flat"])
def test_it_gains_under_a_tube_and_costs_nothing_under_flat_light(lamp, least_gain):
    cube, operator = scene() * lamp[:, None, None], ck.SingleDisperser(ck.generate_mask(64, 96))
    y = ck.Noise("shot", 12)(operator(cube))
    methods = (ck.load(weights="default", options={"fit_lamp": fit}) for fit in (True, False))
    fitted, plain = (psnr(ck.Runner(method)(y, operator)[0], cube[0]) for method in methods)
    assert fitted > plain + least_gain


def test_each_frame_of_a_batch_has_its_own_lamp_mask_and_dead_pixels():
    cubes, method = torch.cat([scene(0), scene(1) * TUBE[:, None, None]]), ck.load("default")
    masks, valid = torch.rand(2, 1, 64, 96), (torch.rand(2, 64, 150) > 0.02).float()
    both, second = (ck.SingleDisperser(masks[part], valid=valid[part]) for part in (slice(2), slice(1, 2)))
    with torch.no_grad():
        together = method(both(cubes), both, every_stage=True)[-1, 1:]
        torch.testing.assert_close(together, method(second(cubes[1:]), second), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("height", "width", "bands"), [(1, 40, 28), (2, 1, 1), (9, 9, 3)])
def test_a_tiny_or_dark_frame_stays_finite(height, width, bands):
    operator = ck.SingleDisperser(torch.rand(height, width), bands)
    for cube in (torch.rand(1, bands, height, width), torch.zeros(1, bands, height, width)):
        assert ck.Runner(ck.load("default"))(operator(cube), operator).isfinite().all()
