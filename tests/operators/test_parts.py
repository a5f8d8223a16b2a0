"""Cameras built from parts, and subclasses, against dense matrices."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import cassikit as ck
from cassikit.metrics import psnr
from cassikit.testing import check_adjoint


def check_against_its_matrix(operator):
    size = (operator.bands, *operator.scene_shape)
    matrix = operator(torch.eye(np.prod(size), dtype=torch.float64).view(-1, *size)).flatten(1).T
    y, weights = torch.rand(2, *operator.frame_shape).double(), torch.rand(1, *size).double()
    torch.testing.assert_close(operator.adjoint(y).flatten(1), y.flatten(1) @ matrix)
    torch.testing.assert_close(operator.gram_diagonal(weights).flatten(), matrix.square() @ weights.flatten())
    system = matrix @ matrix.T + 0.1 * torch.eye(len(matrix), dtype=torch.float64)
    torch.testing.assert_close(operator.solve(y, 0.1).flatten(1) @ system, y.flatten(1))


def test_parts_follow_their_formula():
    mask, gain, cube = np.random.default_rng(0).random((5, 6)), [0.5, 1, 2], torch.rand(1, 3, 5, 6)
    operator = ck.Operator(mask, 3, gain=gain, optics=[ck.Dispersion([0, 1, 4]), ck.Blur(0.6)])
    sharp = sum(
        np.pad(g * mask * band, ((0, 0), (shift, 4 - shift)))
        for g, band, shift in zip(gain, cube[0].numpy(), [0, 1, 4], strict=True)
    )
    np.testing.assert_allclose(
        operator(cube)[0], gaussian_filter(sharp, 0.6, mode="constant", radius=2), 1e-5
    )


@given(
    st.sampled_from([1, 1.5]), st.booleans(), st.sampled_from(["right", "left", "down", "up"]), st.booleans()
)
def test_parts_and_stacks_against_a_dense_matrix(step, blurred, direction, holes):
    masks, gain, shifts = torch.rand(2, 4, 5).double(), torch.rand(3), [0, step, 2 * step]
    optics = [ck.Dispersion(shifts), ck.Blur(0.3)] if blurred else [ck.Dispersion(shifts)]
    built = ck.Operator(masks[0], 3, gain=gain, optics=optics, direction=direction)
    fused = ck.SingleDisperser(masks[1], 3, step, direction, gain=gain)
    for operator in (built, fused, ck.Stack(fused, built, ck.Operator(masks[0], 3))):
        valid = (torch.rand(operator.frame_shape) > 0.2).double() if holes else None
        check_against_its_matrix(operator.replace(valid=valid))


@pytest.mark.parametrize("parent", [ck.Operator, ck.SingleDisperser])
def test_a_new_forward_inherits_nothing_that_is_wrong(parent):
    class Smeared(parent):
        def forward(self, cube):
            frame = super().forward(cube)
            return frame + F.pad(frame, (0, 0, 1, -1))

    operator = Smeared(torch.rand(4, 6), 3)
    check_adjoint(operator)
    assert operator.rows(slice(2)) is None and operator.taps() is None
    with pytest.raises(ck.CassiError, match="its own `gram_diagonal`"):
        operator.solve(torch.ones(1, *operator.frame_shape))


def test_a_camera_field_that_the_operator_cannot_take_is_an_error(registry, monkeypatch):
    monkeypatch.setattr(registry, "get", lambda *_: lambda mask, bands: ck.Operator(mask, bands))
    fields = {"mask": np.ones((4, 6), "f4"), "wavelengths": (500.0, 600.0), "kind": "plain"}
    assert ck.Camera(**fields).operator().wavelengths == (500, 600)
    with pytest.raises(ck.CassiError, match="takes no `step`"):
        ck.Camera(**fields, step=3).operator()


@pytest.fixture(scope="module")
def quality():
    cube = torch.from_numpy(ck.generate_scene(32, 64, ck.Camera.wavelengths, 0))[None]
    run = ck.Runner(ck.load("default"), precision="fp32")
    return lambda *operators: psnr(sum(run(a(cube), a) for a in operators)[0] / len(operators), cube[0])


def test_a_response_costs_no_more_in_a_mask_per_band(quality):
    gain = torch.exp(-0.5 * ((torch.arange(28) - 14) / 9) ** 2)
    exact = ck.SingleDisperser(ck.generate_mask(32, 64), gain=gain)
    # The network is told of a gain, but not of masks that differ, so the two cubes are not the same.
    assert quality(ck.SingleDisperser(exact.masks)) == pytest.approx(quality(exact), abs=0.5)
    assert quality(exact) > quality(ck.SingleDisperser(exact.mask)) - 3


@pytest.mark.parametrize("count", [2, 4])
def test_several_shots_beat_the_mean_of_their_cubes(quality, count):
    shots = [ck.SingleDisperser(ck.generate_mask(32, 64, seed)) for seed in range(count)]
    assert quality(ck.Stack(*shots)) > quality(*shots)


def test_a_side_camera_does_not_change_the_scale():
    coded, method = ck.SingleDisperser(torch.rand(8, 8)), ck.load("gap-tv")
    both, cube = ck.Stack(coded, ck.Operator(torch.full((8, 8), 100.0))), torch.rand(1, 28, 8, 8)
    torch.testing.assert_close(method.level(both(cube), both), method.level(coded(cube), coded))
