"""The Kalman update, against the dense matrices."""

from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

import cassikit as ck
from cassikit.layers import KalmanUpdate, update


def problem(operator, rank, count=2):
    shape = (count, rank, *operator.scene_shape)
    prior = torch.randn(shape), torch.randn(shape), 0.1 + torch.rand(count, 2, *shape[2:]), torch.rand(rank)
    y = operator.keep_valid(torch.rand(count, *operator.frame_shape))
    return y, torch.randn(operator.bands, rank), [part.requires_grad_() for part in prior]


def dense(y, operator, basis, images, direction, variances, spectrum, stray=0):
    bands, (rank, *size) = operator.bands, images.shape[1:]
    units = torch.eye(y[0].numel()).view(-1, *y.shape[1:])
    camera = operator.adjoint(units).flatten(2).double()  # frame pixel, band, scene pixel
    reduced = torch.einsum("fbp,bk->fkp", camera, basis.double())
    results = []
    for frame, c, d, (v, w) in zip(
        y, *(t.flatten(2).double() for t in (images, direction, variances)), strict=True
    ):
        prior = torch.einsum("kp,lp->klp", d, d) + torch.diag(spectrum)[..., None] * v
        noise = (camera.square() * w.expand(bands, -1)).sum((1, 2)) + update.FLOOR
        noise = noise + stray * (1 - camera.square().sum((1, 2)) / update.LIT).clamp_min(0)
        gram = torch.einsum("fkp,klp,glp->fg", reduced, prior, reduced) + torch.diag(noise)
        dual = torch.linalg.solve(gram, frame.flatten() - (reduced * c).sum((1, 2)))
        score = torch.einsum("fkp,f->kp", reduced, dual)
        results.append(torch.stack([torch.einsum("klp,lp->kp", prior, score), score]))
    return torch.stack(results, 1).view(2, -1, rank, *size).float()


def error(actual, expected):
    return float((actual - expected).detach().norm() / expected.detach().norm().clamp_min(1e-6))


@contextmanager
def exporting_with_a_poor_inverse():
    exact = update.row_solver
    with (
        ck.kernels.disabled(),
        patch("torch.compiler.is_exporting", return_value=True),
        patch.object(update, "row_solver", lambda *system: lambda frame: 1.01 * exact(*system)(frame)),
    ):
        yield


@pytest.mark.parametrize(
    "mode",
    [nullcontext, ck.kernels.disabled, exporting_with_a_poor_inverse],
    ids=["kernel", "torch", "export"],
)
@given(
    height=st.integers(1, 10),
    width=st.integers(1, 14),
    bands=st.integers(1, 6),
    step=st.sampled_from([0, 0.4, 1, 1.5, 2, 3]),
    rank=st.sampled_from([1, 3, 17]),
    edge=st.sampled_from(["whole", "wrap", "short", "long"]),
    holes=st.booleans(),
    per_band=st.booleans(),
)
def test_results_and_gradients(mode, height, width, bands, step, rank, edge, holes, per_band):
    assume(width > 1 or edge != "wrap")  # Both parts of a split pixel would land on one.
    torch.manual_seed(0)
    mask = 0.1 + torch.rand((bands, height, width) if per_band else (height, width))
    length = ck.SingleDisperser(mask, bands, step, wrap=edge == "wrap").frame_shape[1]
    shape = height, max(1, length + {"short": -2, "long": 1}.get(edge, 0))
    valid = torch.rand(shape) > 0.2 if holes else None
    operator = ck.SingleDisperser(mask, bands, step, frame_shape=shape, wrap=edge == "wrap", valid=valid)
    y, basis, prior = problem(operator, rank)
    with mode():
        ours = torch.stack(KalmanUpdate(y, operator, basis)(*prior))
    expected, weights = dense(y, operator, basis, *prior), torch.randn_like(ours)
    assert error(ours, expected) < 1e-3
    gradients = (torch.autograd.grad(result, prior, weights) for result in (ours, expected))
    assert max(map(error, *gradients, strict=True)) < 2e-3


@pytest.mark.parametrize("shape", [(3, 8), (4, 3, 8)], ids=["one mask", "a mask per band"])
def test_gradients_reach_the_frame_and_the_mask(shape):
    mask = torch.rand(shape, requires_grad=True)
    operator = ck.SingleDisperser(mask, 4, 1.5)
    y, basis, prior = problem(operator, 3)
    y.requires_grad_()
    steps = KalmanUpdate(y, operator, basis)(*prior)[0], dense(y, operator, basis, *prior)[0]
    assert (
        max(map(error, *(torch.autograd.grad(step.square().sum(), (y, mask)) for step in steps), strict=True))
        < 1e-3
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: ck.get_registry().get("operator", "dual-disperser")(torch.rand(3, 20), 5),
        lambda: ck.get_registry().get("operator", "multi-shot")(torch.rand(2, 2, 6), 3),
    ],
    ids=["dual disperser", "two shots"],
)
def test_other_cameras_come_close(make):
    operator = make()
    y, basis, prior = problem(operator, 3)
    assert error(KalmanUpdate(y, operator, basis)(*prior)[0], dense(y, operator, basis, *prior)[0]) < 0.05


@given(
    width=st.integers(1, 14),
    bands=st.integers(2, 6),
    step=st.sampled_from([0.4, 1, 2, 3]),
    direction=st.sampled_from(["right", "left", "down", "up"]),
    wrap=st.booleans(),
)
def test_the_kernel_solves_one_exposure_as_torch_does(width, bands, step, direction, wrap):
    torch.manual_seed(0)
    masks = (0.1 + torch.rand(3, width)) * (0.8 + 0.2 * torch.rand(bands, 3, width))
    operator = ck.SingleDisperser(masks, bands, step, direction=direction, wrap=wrap)
    y, basis, (_, *prior) = problem(operator, 3)
    rows = KalmanUpdate(y, operator, basis).exposures[0]
    with ck.kernels.disabled():
        expected = rows.solver(*prior)(y)
    with torch.no_grad(), patch.object(update, "row_solver", None):
        assert error(rows.solver(*prior)(y), expected) < 1e-3


@pytest.mark.parametrize("mode", [nullcontext, ck.kernels.disabled], ids=["kernel", "torch"])
def test_stray_light_is_noise_at_the_pixels_that_the_mask_leaves_dark(mode):
    operator = ck.SingleDisperser(0.05 + (torch.rand(5, 12) < 0.5), 4)
    y, basis, prior = problem(operator, 3)
    with mode():
        found = torch.stack(KalmanUpdate(y, operator, basis, stray=0.5)(*prior))
    assert error(found, dense(y, operator, basis, *prior, stray=0.5)) < 1e-3
    assert error(found, dense(y, operator, basis, *prior)) > 0.1
