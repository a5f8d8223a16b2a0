import pytest
import torch
from torch import nn

import cassikit as ck


class Shrink(nn.Module):
    def forward(self, cube, sigma):
        return cube.tanh() * (1 - sigma)


def camera(step):
    operator = ck.SingleDisperser(0.2 + torch.rand(3, 6, dtype=torch.double), bands=3, step=step)
    matrix = operator(torch.eye(54, dtype=torch.double).view(54, 3, 3, 6)).flatten(1).T
    return operator, matrix, operator(torch.rand(1, 3, 3, 6, dtype=torch.double))


@pytest.mark.parametrize("step", [1, 1.5])
@pytest.mark.parametrize("framework", ["hqs", "admm", "pnp"])
def test_it_is_the_textbook_iteration(framework, step):
    operator, a, y = camera(step)
    mu, frame = 0.25, y.flatten()
    inverse = torch.linalg.inv(a.T @ a + mu * torch.eye(54))
    z, dual = inverse @ a.T @ frame if framework == "pnp" else a.T @ frame, 0
    for sigma in (0.4, 0.2, 0.1, 0.05):
        x = inverse @ (a.T @ frame + mu * (z + dual))
        z = Shrink()(x - dual, sigma)
        dual = 0 if framework == "hqs" else dual - (x - z)

    options = {"mu": mu, "sigma": [0.4, 0.05], "scaling": "fixed"}
    method = ck.build(framework=framework, denoiser=Shrink, stages=4, bands=3, options=options)
    assert not method.learned
    torch.testing.assert_close(method(y, operator).flatten(), z)


def test_gap_net_projects_onto_the_frame():
    operator, _, y = camera(1)
    method = ck.build(framework="gap-net", denoiser=lambda: nn.Identity(), stages=2, bands=3)
    torch.testing.assert_close(operator(method(y, operator)), y)


def test_mu_is_learned_beside_a_learned_denoiser():
    operator = ck.SingleDisperser(torch.rand(9, 11), bands=3)
    method = ck.build("admm-net", stages=2, bands=3)
    method(operator(torch.rand(1, 3, 9, 11)), operator).square().sum().backward()
    assert method.network.mu.grad.abs().min() > 0


@pytest.mark.parametrize(
    ("start", "message"),
    [("desci", "no start of its own"), ("hdnet", "no weights"), ("gap-t", "Did you mean")],
)
def test_a_bad_start_is_refused(start, message):
    with pytest.raises(ck.CassiError, match=message):
        ck.build("desci", options={"start": start})


def test_a_few_joint_steps_do_as_well_as_an_exact_solve(monkeypatch):
    mask = ck.generate_mask(32, 32)
    operator = ck.Stack(*(ck.SingleDisperser(turned, 8) for turned in (mask, mask.T, mask[::-1])))
    cube = torch.from_numpy(ck.generate_scene(32, 32, operator.wavelengths, 3))[None]
    quick = (ck.load("gap-tv")(operator(cube), operator) - cube).norm()
    monkeypatch.setattr("cassikit_gap.splitting.JOINT_STEPS", 200)
    assert quick < 1.02 * (ck.load("gap-tv")(operator(cube), operator) - cube).norm()
