import pytest
import torch
import torch.nn.functional as F
from torch import nn

import cassikit as ck
from cassikit.data.folder import find_scenes
from cassikit.metrics import psnr
from cassikit_gap.wnnm import WNNM


class Ridge(nn.Module):
    """The proximal map of `σ‖x‖²/2`."""

    def forward(self, cube, sigma):
        return cube / (1 + sigma)


def test_twist_reaches_the_minimiser_sooner_than_one_step_shrinkage():
    operator = ck.SingleDisperser(0.2 + torch.rand(3, 6), bands=3, step=1)
    a = operator(torch.eye(54).view(54, 3, 3, 6)).flatten(1).T
    y = operator(torch.rand(1, 3, 3, 6))
    weight = 0.01 * (a @ a.T).diagonal().max()
    exact = torch.linalg.solve(a.T @ a + weight * torch.eye(54), a.T @ y.flatten())

    def error(smallest):
        options = {"smallest": smallest, "largest": 1, "sigma": [0.01, 0.01], "scaling": "fixed"}
        method = ck.build(framework="twist", denoiser=Ridge, stages=60, bands=3, options=options)
        return (method(y, operator).flatten() - exact).abs().max()

    assert error(0.01) < 1e-3 < 0.05 < error(1)


def test_wnnm_matches_a_loop_over_groups():
    cube, sigma = torch.rand(1, 3, 9, 11, dtype=torch.double), 0.15
    total, count = torch.zeros_like(cube[0]), torch.zeros_like(cube[0])
    places = [(..., slice(r, r + 3), slice(c, c + 3)) for r in range(7) for c in range(9)]
    for key in (places[9 * r + c] for r in (0, 3, 6) for c in (0, 3, 6, 8)):
        nearest = sorted(places, key=lambda place: (cube[place] - cube[key]).norm())[:4]
        group = torch.cat([cube[0][place].flatten(1) for place in nearest]).T
        mean = group.mean(1, keepdim=True)
        u, s, vh = torch.linalg.svd(group - mean, full_matrices=False)
        shrunk = ((s + (s**2 - 4 * 2 * 2**0.5 * 12**0.5 * sigma**2).sqrt()) / 2).nan_to_num()
        for place, patch in zip(nearest, (u * shrunk @ vh + mean).T.view(4, 3, 3, 3), strict=True):
            total[place] += patch
            count[place] += 1
    ours, _ = WNNM(patch=3, stride=3, matches=4, radius=20)(cube, cube.new_tensor(sigma))
    torch.testing.assert_close(ours[0], total / count)


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 5, 3, 40), (1, 2, 30, 31)])
def test_wnnm_keeps_a_flat_cube_where_every_patch_ties(shape):
    cube = torch.full(shape, 0.3)
    torch.testing.assert_close(WNNM()(cube)[0], cube)


@torch.no_grad()
def test_quality_on_a_real_scene(data):
    operator = ck.SingleDisperser(ck.read(data / "masks/simulation_256.mat")[:32, :128])
    scene = torch.from_numpy(find_scenes(data / "cave/val")[0].load(operator.wavelengths, 2))
    truth = F.avg_pool2d(scene, 2)[:, 48:80]

    def score(name, stages=None):
        return psnr(ck.load(name, stages=stages)(operator(truth[None]), operator)[0], truth)

    standard = score("gap-tv-standard")
    assert score("desci", 20) > standard + 0.5
    assert min(score("twist"), score("admm-tv"), score("hqs-tv")) > standard - 1.5
