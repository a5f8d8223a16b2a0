"""When a kernel runs, and what runs in its place."""

import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad

from cassikit import kernels
from cassikit.kernels import launch, separable, simd
from cassikit.layers import separable as layer


@pytest.fixture
def inputs(monkeypatch):
    monkeypatch.setattr(kernels, "_loaded", {})
    return torch.randn(1, 3, 5, 6, requires_grad=True), torch.randn(3, 1, 3, 3, requires_grad=True)


def ours(image, taps):
    return layer(image, taps, after=3, add=image)


def plain(image, taps):
    return F.gelu(F.conv2d(image, taps, padding=1, groups=3)) + image


def assert_right(inputs):
    results = [
        (out, torch.autograd.grad(out.square().sum(), inputs)) for out in (ours(*inputs), plain(*inputs))
    ]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("setting", ["0", "1"])
@pytest.mark.slow
def test_the_environment_turns_kernels_off(inputs, monkeypatch, setting):
    monkeypatch.setenv("CASSIKIT_KERNELS", setting)
    monkeypatch.setattr(separable, "_forward", spy := Mock(wraps=separable._forward))
    assert_right(inputs)
    assert spy.called == (setting == "1")


def untypable(worker, *arguments):
    return object()


@pytest.mark.parametrize("broken", ["_forward", "_backward", "import"])
def test_torch_takes_over_with_one_warning_if_compilation_fails(inputs, monkeypatch, broken):
    if broken == "import":
        monkeypatch.setitem(sys.modules, separable.__name__, None)
    else:
        monkeypatch.setattr(separable, broken, launch.kernel(untypable))
    monkeypatch.setattr(kernels.logger, "warning", warning := Mock())
    assert_right(inputs)
    assert_right(inputs)
    assert warning.call_count == 1


def test_second_derivatives(inputs):
    def curvature(function):
        (slope,) = torch.autograd.grad(function(*inputs).square().sum(), inputs[0], create_graph=True)
        return torch.autograd.grad(slope.square().mean(), inputs)

    torch.testing.assert_close(curvature(ours), curvature(plain), atol=1e-3, rtol=1e-3)


def test_forward_derivatives(inputs):
    with forward_ad.dual_level():
        image = forward_ad.make_dual(inputs[0].detach(), torch.randn_like(inputs[0]))
        results = (function(image, inputs[1].detach()) for function in (ours, plain))
        torch.testing.assert_close(*(forward_ad.unpack_dual(out).tangent for out in results))


@pytest.mark.slow
def test_the_other_vector_width():
    lanes = str(24 - simd.LANES)
    script = f"""
import sys, pytest
from cassikit.kernels.simd import LANES
assert LANES == {lanes}
sys.exit(pytest.main(["-qx", "-n0", "-p", "no:cacheprovider", "layers"]))
"""
    environment = os.environ | {"CASSIKIT_LANES": lanes, "OMP_NUM_THREADS": "1"}
    command, tests = [sys.executable, "-c", script], Path(__file__).parents[1]
    done = subprocess.run(command, cwd=tests, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
