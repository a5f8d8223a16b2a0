"""The Triton kernels against the torch forms in float64. With no GPU, Triton's interpreter runs them."""

import os
import subprocess
import sys

import pytest
import torch

import cassikit as ck
from cassikit import kernels
from cassikit.layers import KalmanUpdate
from cassikit.operators.shear import Shear

pytest.importorskip("triton")
RUNS = kernels.GPU == "cpu" or torch.cuda.is_available()
needs_triton = pytest.mark.skipif(not RUNS, reason="needs a CUDA GPU, or TRITON_INTERPRET=1")
CAMERAS = {
    "step 2": (19, {"bands": 7}),
    "longer than a window": (45, {"bands": 5, "step": 1}),
    "fractional": (9, {"bands": 6, "step": 1.3, "gain": [1, 0.5, 0.2, 0.9, 1, 0.7]}),
    "wide window": (7, {"bands": 20, "step": 1.9}),
    "widest window": (5, {"bands": 20, "step": 3.9}),
    "narrower than a stride": (2, {"bands": 4, "step": 3}),
    "cut short": (12, {"bands": 5, "frame_shape": (2, 15)}),
    "dead pixels": (8, {"bands": 4, "valid": torch.arange(28).view(2, 14) % 5 > 0}),
    "wrapped": (12, {"bands": 4, "wrap": True}),
    "wrapped twice": (6, {"bands": 9, "step": 1.5, "wrap": True}),
}


@pytest.mark.slow
@pytest.mark.skipif(RUNS, reason="the other tests run as they are")
def test_the_kernels_pass_in_the_interpreter():
    command = [sys.executable, "-m", "pytest", __file__, "-q", "-n0", "-pno:cacheprovider"]
    result = subprocess.run(
        command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert result.returncode == 0 and f"{2 * len(CAMERAS)} passed" in result.stdout, result.stdout


def agree(operation, name, inputs, monkeypatch):
    """Compare the results and the gradients. The kernels must not leave the call to torch."""

    def run(device, dtype):
        width, options = CAMERAS[name]
        torch.manual_seed(1)
        camera = ck.SingleDisperser(torch.rand(2, 1, 2, width), **options).to(device, dtype)
        leaves = [tensor.to(device, dtype, copy=True).requires_grad_() for tensor in inputs(camera)]
        results = operation(camera, *leaves)
        weights = [torch.randn(result.shape).to(result) for result in results]
        return [*results, *torch.autograd.grad(results, leaves, weights)]

    expected = run("cpu", torch.float64)
    monkeypatch.setattr(Shear, "_gather", None)
    monkeypatch.setattr(KalmanUpdate, "in_torch", None)
    for found, right in zip(run(kernels.GPU, torch.float32), expected, strict=True):
        assert (found.cpu() - right).norm() < 1e-3 * right.norm()


@needs_triton
@pytest.mark.cuda
@pytest.mark.parametrize("name", CAMERAS)
def test_the_shear_and_its_gradients(name, monkeypatch):
    def inputs(camera):
        cube = torch.rand(2, camera.bands, *camera.scene_shape)
        return cube, torch.rand(1, *camera.frame_shape), torch.rand(2, 1, *camera.scene_shape)

    def operation(camera, cube, frame, mask):
        camera = camera.replace(mask=mask)
        return camera(cube), camera.adjoint(frame)

    agree(operation, name, inputs, monkeypatch)


@needs_triton
@pytest.mark.cuda
@pytest.mark.parametrize("name", CAMERAS)
def test_the_update_and_its_gradients(name, monkeypatch):
    def inputs(camera):
        images, direction = torch.randn(2, 2, 3, *camera.scene_shape)
        return images, direction, 0.05 + torch.rand(2, 2, *camera.scene_shape), 0.1 + torch.rand(3)

    def operation(camera, *prior):
        y, basis = torch.rand(2, *camera.frame_shape).to(prior[0]), torch.randn(camera.bands, 3).to(prior[0])
        return KalmanUpdate(y, camera, basis, 0.1)(*prior)

    agree(operation, name, inputs, monkeypatch)
