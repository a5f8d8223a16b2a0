"""The update for several exposures, against the dense matrices."""

import pytest
import torch

import cassikit as ck
from cassikit.layers import SequentialUpdate
from cassikit.layers.update import FLOOR

BANDS, RANK, SIZE = 6, 4, (3, 9)


def peaked(*shape):
    values = 0.1 + torch.rand(shape)
    return values / values.max()


def single(**options):
    return ck.SingleDisperser(peaked(*SIZE), BANDS, **options)


def dual():
    return ck.Operator(peaked(BANDS, *SIZE), BANDS)


def side():
    return ck.Operator(torch.ones(SIZE), BANDS, gain=peaked(BANDS))


class Problem:
    def __init__(self, operator):
        self.operator, self.basis = operator, torch.linalg.qr(torch.randn(BANDS, RANK)).Q
        self.truth, self.images, self.direction = torch.randn(3, 1, RANK, *SIZE)
        self.variances = torch.cat([0.5 + torch.rand(1, 1, *SIZE), torch.full((1, 1, *SIZE), 1e-3)], 1)
        self.spectrum = 0.5 + torch.rand(RANK)
        self.y = operator(torch.einsum("bk,nkhw->nbhw", self.basis, self.truth))

    def ours(self, sweeps=1):
        update = SequentialUpdate(self.y, self.operator, self.basis, sweeps)
        return update(self.images, self.direction, self.variances, self.spectrum, self.variances[:, 1:])[0]

    def dense(self, cameras):
        """The exact step for each group of exposures in turn."""
        images, d, v = (t[0].flatten(1).double() for t in (self.images, self.direction, self.variances))
        prior = torch.einsum("kp,lp->klp", d, d) + torch.diag(self.spectrum)[..., None] * v[0]
        for camera in cameras:
            units = torch.eye(camera.frame_shape[0] * camera.frame_shape[1]).view(-1, *camera.frame_shape)
            matrix = camera.adjoint(units).flatten(2).double()
            reduced = torch.einsum("fbp,bk->fkp", matrix, self.basis.double())
            noise = (matrix.square() * v[1]).sum((1, 2)) + FLOOR
            gram = torch.einsum("fkp,klp,glp->fg", reduced, prior, reduced) + torch.diag(noise)
            residual = (reduced * (self.truth[0].flatten(1) - images)).sum((1, 2))
            images = images + torch.einsum(
                "klp,flp,f->kp", prior, reduced, torch.linalg.solve(gram, residual)
            )
        return images.view_as(self.images).float() - self.images


@pytest.mark.parametrize(
    "make",
    [
        lambda: single(step=1.5),
        dual,
        lambda: dual().replace(valid=(torch.rand(SIZE) > 0.3).float()),
        lambda: ck.Stack(dual(), dual(), side()),
    ],
    ids=["single", "dual", "dual with holes", "two dual shots and a side camera"],
)
def test_one_disperser_or_any_pixelwise_exposures_are_solved_exactly(make):
    problem = Problem(make())
    torch.testing.assert_close(problem.ours(), problem.dense([problem.operator]), atol=3e-3, rtol=1e-3)


def test_shots_are_solved_one_after_another_in_any_direction():
    shots = [single(), single(direction="left"), single(direction="down", step=1)]
    problem = Problem(ck.Stack(*shots))
    torch.testing.assert_close(problem.ours(), problem.dense(shots), atol=3e-3, rtol=1e-3)
    once, often = ((problem.ours(sweeps) - problem.dense([problem.operator])).norm() for sweeps in (1, 20))
    assert often < once / 3


@pytest.mark.parametrize("channels", [1, 3])
def test_the_dispersers_step_keeps_most_of_what_a_side_camera_saw(channels):
    sides = ck.Stack(*(side() for _ in range(channels)))
    problem = Problem(ck.Stack(single(), *sides.cameras))

    def misfit(step):
        return sides(
            torch.einsum("bk,nkhw->nbhw", problem.basis, problem.images + step - problem.truth)
        ).norm()

    assert misfit(problem.ours()) < 0.3 * misfit(0)
    assert misfit(problem.ours()) < 0.7 * misfit(problem.dense([sides, problem.operator.cameras[0]]))


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 6])
def test_the_axes_are_orthonormal_and_the_first_ones_span_the_side_cameras_curves(channels):
    problem = Problem(ck.Stack(single(), *(side() for _ in range(channels))))
    update = SequentialUpdate(torch.zeros(1, *problem.operator.frame_shape), problem.operator, problem.basis)
    assert torch.allclose(update.axes.T @ update.axes, torch.eye(RANK), atol=1e-6)
    assert (torch.stack(update.sides) @ update.axes).triu(1).abs().max() < 1e-5
