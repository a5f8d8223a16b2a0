from importlib.metadata import distribution

import pytest
import torch
from torch import nn

import cassikit as ck
from cassikit.testing import denoiser_checks, operator_checks, plugin_checks
from cassikit.testing.plugins import run_checks

BUILT_IN = [point.name for point in distribution("cassikit").entry_points if point.group == "cassikit"]


@pytest.mark.parametrize("check", [check for name in BUILT_IN for check in plugin_checks(name)], ids=str)
@pytest.mark.slow
def test_the_built_in_plugins_pass(check):
    check()


def failed(checks):
    return {row[1] for row in run_checks(checks)[0].rows if row[2] == "FAILED"}


EVERY_CHECK = {"shapes", "odd sizes", "batch independence", "gradients", "saving and loading"}


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (lambda self, cube: self.conv(cube), set()),
        (lambda self, cube: self.conv(cube)[:, 1:], EVERY_CHECK),
        (lambda self, cube: cube.add_(self.conv(cube.clone())), EVERY_CHECK),
        (lambda self, cube: nn.Upsample(scale_factor=2)(self.conv(cube[..., ::2, ::2])), set()),
        (lambda self, cube: self.conv(cube - cube.mean(0) / 2), {"batch independence"}),
        (lambda self, cube: self.conv(cube.detach()), {"gradients"}),
        (lambda self, cube: cube + self.conv(cube).detach(), {"gradients"}),
        (lambda self, cube: self.conv(cube) * self.unsaved, {"saving and loading"}),
    ],
    ids=[
        "sound",
        "drops a band",
        "in place",
        "even only, so padded",
        "mixes the batch",
        "cut input",
        "cut weights",
        "unsaved",
    ],
)
def test_each_fault_of_a_denoiser_fails_its_own_check(forward, expected):
    class Suspect(nn.Module):
        def __init__(self, channels):
            super().__init__()
            self.conv, self.unsaved = nn.Conv2d(channels, channels, 1), torch.rand(())

    Suspect.forward = forward
    assert failed(denoiser_checks(Suspect)) == expected


class OffByAPercent(ck.Operator):
    def adjoint(self, frame):
        return 1.01 * super().adjoint(frame)


class Unsquared(ck.Operator):
    def gram_diagonal(self, weights=None):
        return self.frame_masks().sum(1)


def test_faults_of_operators_are_found():
    assert failed(operator_checks(ck.Operator)) == set()
    assert failed(operator_checks(OffByAPercent)) == {"adjoint", "odd sizes", "gradients", "gram matrix"}
    assert failed(operator_checks(Unsquared)) == {"gram matrix"}


def test_the_command_reports_and_fails(cli, request):
    class Plugin:
        @ck.hookimpl
        def cassikit_operators(self):
            return {"unsquared": Unsquared}

    request.addfinalizer(ck.get_registry.cache_clear)
    ck.get_registry().register(Plugin(), "careless")
    ck.get_registry().failures["fragile"] = "ImportError: no module named jax"
    result = cli("plugin", "check", "careless")
    assert result.status == 1 and "is not the diagonal" in result.out and "1 of the checks" in result.err
    assert cli("plugin", "check", "single-disperser").status == 0
    assert "no module named jax" in cli("plugin", "check", "fragile").err
    assert "pip install" in cli("plugin", "check", "absent").err
