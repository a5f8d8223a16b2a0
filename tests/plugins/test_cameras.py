from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import cassikit as ck
from cassikit.data.generated import generate_scene
from cassikit.operators.wavelengths import default_wavelengths
from cassikit_cameras import DualDisperser, MultiShot

DIRECTIONS = st.sampled_from(["right", "left", "down", "up"])


def test_dual_disperser_follows_its_formula():
    mask, cube = torch.rand(4, 11), torch.rand(2, 3, 4, 7)
    expected = sum(mask[:, 2 * band : 2 * band + 7] * cube[:, band] for band in range(3))
    torch.testing.assert_close(DualDisperser(mask, 3, 2)(cube), expected)
    torch.testing.assert_close(
        DualDisperser(mask.T.flip(0), 3, 2, "up")(cube.mT.flip(2)), expected.mT.flip(1)
    )
    with pytest.raises(ck.CassiError, match="longer than its scene"):
        DualDisperser(mask)


def test_multi_shot_stacks_its_frames():
    masks, cube = torch.rand(3, 4, 7), torch.rand(2, 5, 4, 7)
    expected = torch.cat([ck.SingleDisperser(mask, 5, 1.5)(cube) for mask in masks], 1)
    torch.testing.assert_close(MultiShot(masks, 5, 1.5)(cube), expected)


@given(st.booleans(), st.sampled_from([1, 1.5, 2]), DIRECTIONS, st.booleans())
def test_against_a_dense_matrix(multi, step, direction, holes):
    kind, shape = (MultiShot, (2, 3, 4)) if multi else (DualDisperser, (7, 8))
    operator = kind(torch.rand(shape, dtype=torch.float64), 3, step, direction)
    if holes:
        operator = operator.replace(valid=(torch.rand(operator.frame_shape) > 0.2).double())
    size = (3, *operator.scene_shape)
    matrix = operator(torch.eye(np.prod(size), dtype=torch.float64).view(-1, *size)).flatten(1).T
    y, weights = torch.rand(2, *operator.frame_shape).double(), torch.rand(1, *size).double()
    torch.testing.assert_close(operator.adjoint(y).flatten(1), y.flatten(1) @ matrix)
    torch.testing.assert_close(operator.gram_diagonal(weights).flatten(), matrix.square() @ weights.flatten())
    system = matrix @ matrix.T + 0.1 * torch.eye(len(matrix), dtype=torch.float64)
    torch.testing.assert_close(operator.solve(y, 0.1).flatten(1) @ system, y.flatten(1))
    planes = torch.rand(1, 3, *operator.frame_shape).double()
    torch.testing.assert_close(
        (operator.disperse(weights) * planes).sum(), (weights * operator.align(planes)).sum()
    )


def test_multi_shot_is_corrected_and_scaled_shot_by_shot():
    operator, cube = MultiShot(torch.rand(2, 4, 7), 3, 2), torch.rand(2, 3, 4, 7)
    change = torch.rand(2, 3, *operator.frame_shape)
    expected = ((operator.frame_masks() + change) * operator.disperse(cube)).sum(1)
    torch.testing.assert_close(operator.corrected(change)(cube), expected)
    torch.testing.assert_close(operator.remasked(lambda mask: 3 * mask)(cube), 3 * operator(cube))


class Smooth(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 1)

    def forward(self, cube):
        return self.conv(cube)


@pytest.mark.parametrize("framework", ck.get_registry().names("framework"))
@pytest.mark.parametrize("multi", [False, True])
def test_every_framework_runs_on_them(framework, multi):
    operator = MultiShot(torch.rand(2, 16, 16), 8) if multi else DualDisperser(torch.rand(16, 30), 8)
    cube = torch.rand(2, 8, 16, 16)
    method = ck.build(framework=framework, denoiser=Smooth, stages=2, bands=8)
    estimate = method(operator(cube), operator)
    assert estimate.shape == cube.shape
    assert estimate.isfinite().all()


def test_from_a_camera_file_more_shots_give_a_better_cube(cli):
    cube = generate_scene(32, 32, default_wavelengths(8), 0).transpose(1, 2, 0)
    np.save("cube.npy", cube)
    for seed in range(3):
        np.save(f"m{seed}.npy", ck.generate_mask(32, 32, seed))
    np.save("wide.npy", ck.generate_mask(32, 46))
    cameras = {
        "single-disperser": '"m0.npy"',
        "multi-shot": '["m0.npy", "m1.npy", "m2.npy"]',
        "dual-disperser": '"wide.npy"',
    }
    errors = {}
    for kind, mask in cameras.items():
        Path("c.toml").write_text(f'operator = "{kind}"\nmask = {mask}\nbands = 8')
        assert cli("simulate", "cube.npy", "--camera", "c.toml", "--out", "y.npy").status == 0
        assert (
            cli("reconstruct", "y.npy", "--camera", "c.toml", "--method", "gap-tv", "--out", "x.npy").status
            == 0
        )
        errors[kind] = np.linalg.norm(np.load("x.npy") - cube) / np.linalg.norm(cube)
    assert errors["multi-shot"] < 0.8 * errors["single-disperser"]
    assert errors["dual-disperser"] < 0.5
