import deepinv
import pytest
import torch

import cassikit as ck
from cassikit.interop.deepinv import Physics, Reconstructor, as_denoiser
from cassikit.metrics import psnr
from cassikit.testing import denoiser_checks


@pytest.fixture
def scene():
    operator = ck.SingleDisperser(ck.generate_mask(24, 28), bands=5, step=1.5)
    return torch.from_numpy(ck.generate_scene(24, 28, operator.wavelengths, 2))[None], operator


def test_at_step_1_it_is_deepinvs_own_camera():
    mask, cube = torch.rand(7, 10), torch.rand(2, 4, 7, 10)
    theirs = deepinv.physics.CompressiveSpectralImaging(
        (4, 7, 10), mask=mask.expand(1, 4, 7, 10), mode="sd", shear_dir="w"
    )
    # deepinv takes the mean over bands, where we take the sum.
    torch.testing.assert_close(Physics(ck.SingleDisperser(mask, 4, 1))(cube), 4 * theirs(cube))


def test_the_closed_forms_agree_with_deepinvs_solvers(scene):
    cube, operator = scene
    physics = Physics(operator, deepinv.physics.GaussianNoise(0.1))
    y, z = physics(cube), torch.rand_like(cube)
    assert (y - physics.A(cube)).std().item() == pytest.approx(0.1, rel=0.1)
    assert physics.adjointness_test(cube) < 1e-4
    generic = deepinv.physics.LinearPhysics(physics.A, physics.A_adjoint, max_iter=300, tol=1e-7)
    torch.testing.assert_close(physics.prox_l2(z, y, 2.0), generic.prox_l2(z, y, 2.0), atol=1e-4, rtol=0)
    torch.testing.assert_close(
        physics.A(physics.A_dagger(physics.A(cube))), physics.A(cube), atol=1e-4, rtol=0
    )


def test_deepinvs_optimiser_reconstructs_through_our_operator(scene):
    cube, operator = scene
    physics = Physics(operator)
    prior = deepinv.optim.PnP(deepinv.models.TVDenoiser(n_it_max=10))
    solver = deepinv.optim.optim_builder(
        "HQS",
        prior=prior,
        data_fidelity=deepinv.optim.L2(),
        max_iter=20,
        params_algo={"stepsize": 10.0, "g_param": 0.03},
    )
    y = physics(cube)
    assert psnr(solver(y, physics)[0], cube[0]) > psnr(physics.A_dagger(y)[0], cube[0]) + 1


def test_its_denoisers_run_in_our_frameworks(scene):
    cube, operator = scene
    y = operator(cube)
    method = ck.build(
        framework="gap", denoiser=as_denoiser(deepinv.models.TVDenoiser(n_it_max=10), 1), stages=10
    )
    assert psnr(method(y, operator)[0], cube[0]) > psnr(operator.adjoint(operator.solve(y))[0], cube[0]) + 1

    colour = deepinv.models.DnCNN(3, 3, depth=3, nf=8, pretrained=None)
    for check in denoiser_checks(as_denoiser(colour, channels=3)):
        check()
    grouped = as_denoiser(colour, channels=3)()(cube)
    torch.testing.assert_close(grouped[:, :3], colour(cube[:, :3]))
    torch.testing.assert_close(grouped[:, 3:], colour(cube[:, [3, 4, 4]])[:, :2])


def test_deepinv_evaluates_our_methods(scene):
    cube, operator = scene
    method = ck.load("gap-tv", stages=5)
    loader = torch.utils.data.DataLoader(deepinv.datasets.TensorDataset(x=cube))
    scores = deepinv.test(
        Reconstructor(method), loader, Physics(operator), online_measurements=True, verbose=False
    )
    expected = -10 * (method(operator(cube), operator) - cube).square().mean().log10()
    assert scores["PSNR"] == pytest.approx(expected.item(), abs=1e-3)
    with pytest.raises(ck.CassiError, match="needs a CASSI camera"):
        Reconstructor(method)(cube, deepinv.physics.Denoising())
