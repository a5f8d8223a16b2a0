"""The single disperser against a dense matrix that is built one entry at a time."""

import contextlib
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import cassikit as ck


@st.composite
def cameras(draw):
    """An operator in float64 and its matrix."""
    height, width, bands = (draw(st.integers(least, 6)) for least in (2, 2, 1))
    step = draw(st.sampled_from([0, 1, 2, 3, 0.5, 1.25, 2.3]))
    direction, wrap = draw(st.sampled_from(["right", "left", "down", "up"])), draw(st.booleans())
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    mask = rng.random((draw(st.sampled_from([1, bands])), height, width))
    mask = mask.round() if draw(st.booleans()) else mask
    vertical = direction in ("down", "up")
    side = height if vertical else width
    full = side if wrap else side + math.ceil(round(step * (bands - 1), 6))
    length = min(2 * full, max(1, full + draw(st.integers(-2, 0 if wrap else 2))))
    shape = (length, width) if vertical else (height, length)
    valid = rng.random(shape) > 0.2 if draw(st.booleans()) else None

    matrix = np.zeros((*shape, bands, height, width))
    for b, h, w in np.ndindex(bands, height, width):
        whole, fraction = divmod(round(step * b, 6), 1)
        start = h if vertical else w
        for moved, share in ((int(whole), 1 - fraction), (int(whole) + 1, fraction)):
            if direction in ("right", "down"):
                place = (start + moved) % full if wrap else start + moved
            else:  # Band 0 lies against the frame's far end.
                back = side - 1 - start + moved
                place = length - 1 - (back % full if wrap else back)
            if 0 <= place < length:
                pixel = (place, w) if vertical else (h, place)
                matrix[(*pixel, b, h, w)] += (
                    share * mask[b % len(mask), h, w] * (valid is None or valid[pixel])
                )
    operator = ck.SingleDisperser(
        torch.from_numpy(mask), bands, step, direction, frame_shape=shape, valid=valid, wrap=wrap
    )
    return operator, torch.from_numpy(matrix.reshape(math.prod(shape), -1))


@settings(max_examples=150)
@given(cameras(), st.sampled_from([torch.float32, torch.float64]))
def test_matches_the_dense_matrix(camera, dtype):
    operator, matrix = camera[0].to(dtype), camera[1].to(dtype)
    cube = torch.randn(2, operator.bands, *operator.scene_shape, dtype=dtype)
    frame = torch.randn(2, *operator.frame_shape, dtype=dtype)
    weights = cube.abs()
    torch.testing.assert_close(operator(cube).flatten(1), cube.flatten(1) @ matrix.T)
    torch.testing.assert_close(operator.adjoint(frame).flatten(1), frame.flatten(1) @ matrix)
    torch.testing.assert_close(
        (operator(cube) * frame).sum(), (cube * operator.adjoint(frame)).sum(), atol=1e-4, rtol=1e-4
    )
    torch.testing.assert_close(
        operator.gram_diagonal(weights).flatten(1), weights.flatten(1) @ matrix.square().T
    )
    upright = operator.upright()
    torch.testing.assert_close(operator.turn_back(upright(operator.turn(cube))), operator(cube))


@settings(max_examples=100)
@given(cameras(), st.sampled_from([1e-3, 0.3, 10.0]))
def test_solves_exactly(camera, mu):
    operator, matrix = camera
    frame = torch.randn(2, *operator.frame_shape, dtype=torch.float64)
    system = matrix @ matrix.T + mu * torch.eye(len(matrix), dtype=torch.float64)
    expected = torch.linalg.solve(system, frame.flatten(1).T).T
    torch.testing.assert_close(operator.solve(frame, mu).flatten(1), expected)


@pytest.mark.parametrize("step", [2, 1.5])
def test_solving_with_no_damping_gives_the_frame_back(step):
    operator = ck.SingleDisperser(torch.rand(6, 40).round().double(), 8, step)
    frame = operator(torch.rand(1, 8, 6, 40).double())
    torch.testing.assert_close(operator(operator.adjoint(operator.solve(frame))), frame, atol=1e-5, rtol=0)


@pytest.mark.parametrize("step", [2, 1.3])
@pytest.mark.parametrize("mask_bands", [1, 4])
def test_kernel_gradients_in_the_cube_and_the_mask(step, mask_bands):
    mask, cube = torch.rand(mask_bands, 5, 9).requires_grad_(), torch.rand(2, 4, 5, 9).requires_grad_()
    operator = ck.SingleDisperser(mask, 4, step, "left")
    grads = []
    for context in (contextlib.nullcontext(), ck.kernels.disabled()):
        with context:
            loss = operator.adjoint(operator.solve(operator(cube), 0.5)).square().sum()
            grads.append(torch.autograd.grad(loss, (mask, cube)))
    torch.testing.assert_close(*grads, atol=1e-4, rtol=1e-4)


def test_gradients_match_finite_differences():
    def measure(cube, mask, shifts):
        return ck.SingleDisperser(mask, 3, shifts=shifts)(cube)

    inputs = torch.rand(1, 3, 2, 4), torch.rand(2, 4), torch.tensor([0.2, 1.4, 2.7])
    assert torch.autograd.gradcheck(measure, [tensor.double().requires_grad_() for tensor in inputs])


def test_a_mask_can_be_a_parameter():
    operator = ck.SingleDisperser(torch.nn.Parameter(torch.rand(8, 8)), 4)
    ck.load("gap-tv", stages=2)(operator(torch.rand(1, 4, 8, 8)), operator).sum().backward()
    assert next(operator.parameters()).grad.abs().sum() > 0


def test_a_step_that_floats_cannot_hold_does_not_widen_the_frame():
    assert ck.SingleDisperser(torch.ones(2, 5), bands=31, step=0.1).frame_shape == (2, 8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"direction": "rigth"}, "Did you mean 'right'"),
        ({"step": -1}, "left or up"),
        ({"step": math.nan}, "one shift"),
        ({"bands": 10**7}, "past the limit"),
        ({"frame_shape": (5, 58)}, "does not fit"),
        ({"wavelengths": [500]}, "one per band"),
        ({"mask": torch.full((4, 4), math.nan)}, "NaN"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    with pytest.raises(ck.CassiError, match=message):
        ck.SingleDisperser(**{"mask": torch.ones(4, 4)} | arguments)
