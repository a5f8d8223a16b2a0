"""Checks of denoisers, frameworks and networks. Each is run as part of a whole method."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from unittest import SkipTest

import torch
from torch import Tensor, nn

from cassikit.methods.method import Method
from cassikit.methods.selection import Selection
from cassikit.methods.spec import Spec
from cassikit.methods.weights import load_weights, save_weights
from cassikit.operators.base import Operator
from cassikit.operators.single import SingleDisperser
from cassikit.plugin.constructors import Factory
from cassikit.plugin.interfaces import Framework, MakeDenoiser
from cassikit.testing.check import Check, checks_of, name_of, require, require_close

Build = Callable[[], Method]
STAGES = 3


def denoiser_checks(denoiser: str | Factory) -> list[Check]:
    """The checks of a registered denoiser, or of a class."""
    selection = Selection(framework=_Probe, denoiser=denoiser, stages=2)
    return _checks(f"denoiser {name_of(denoiser)}", selection)


def framework_checks(framework: str | Factory) -> list[Check]:
    """The checks of a registered framework, or of a class, round a small denoiser."""
    selection = Selection(framework=framework, denoiser=_Smoother, stages=STAGES)
    return _checks(f"framework {name_of(framework)}", selection)


def network_checks(network: str) -> list[Check]:
    """The checks of a registered end-to-end network."""
    return _checks(
        f"network {network}", Selection(Spec.model_validate({"name": network, "network": network}))
    )


def _checks(subject: str, selection: Selection) -> list[Check]:
    tests = (shapes, odd_sizes, batch_independence, gradients, saving_and_loading)
    return checks_of(subject, tests, selection.build)


class _Smoother(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)

    def forward(self, cube: Tensor) -> Tensor:
        return cube + 0.1 * self.conv(cube)


class _Probe(Framework):
    """Calls a denoiser as frameworks do, with a noise level and without, and watches what it does."""

    def __init__(self, make_denoiser: MakeDenoiser, bands: int, stages: int) -> None:
        super().__init__()
        self.denoisers = nn.ModuleList(make_denoiser(bands, stage) for stage in range(stages))

    def forward(self, y: Tensor, operator: Operator) -> Tensor:
        cube, state = operator.adjoint(operator.solve(y, 0.1)), None
        for denoiser, sigma in zip(self.denoisers, (y.new_full((len(y), 1, 1, 1), 0.1), None), strict=True):
            given, copy = cube, cube.detach().clone()
            cube, state = denoiser(given, sigma, state)
            require(isinstance(cube, Tensor), f"The denoiser returns a {type(cube).__name__}, not a cube.")
            require(
                cube.shape == copy.shape, f"The denoiser turns {tuple(copy.shape)} into {tuple(cube.shape)}."
            )
            require(torch.equal(given, copy), "The denoiser changes its input in place.")
        return cube


def _example(method: Method, count: int = 1, size: tuple[int, int] = (16, 32)) -> tuple[Tensor, Operator]:
    operator = SingleDisperser(torch.rand(size))
    if reason := method.misfit(operator):
        raise SkipTest(f"It declines a {size[0]}×{size[1]} camera: {reason}.")
    return operator(torch.rand(count, operator.bands, *size)), operator


def _unsettled(method: Method) -> Method:
    """Layers that start at zero would hide whatever comes before them."""
    with torch.no_grad():
        for parameter in method.parameters():
            if not parameter.any():
                parameter.normal_(0, 0.01)
    return method.eval()


def shapes(build: Build, size: tuple[int, int] = (16, 32)) -> None:
    method = build().eval()
    y, operator = _example(method, size=size)
    with torch.no_grad():
        cube = method(y, operator)
    expected = (1, operator.bands, *size)
    require(cube.shape == expected, f"The cube is {tuple(cube.shape)}, not {expected}.")
    require(cube.isfinite().all(), "The cube holds NaN or infinite values.")


def odd_sizes(build: Build) -> None:
    shapes(build, (13, 19))


def batch_independence(build: Build) -> None:
    method = _unsettled(build())
    y, operator = _example(method, 2)
    with torch.no_grad():
        together, alone = method(y, operator)[1:], method(y[1:], operator)
    require_close(together, alone, 1e-3, "A cube depends on the rest of its batch, or on chance.")


def gradients(build: Build) -> None:
    method = _unsettled(build()).train()
    if not method.learned:
        raise SkipTest("It has no weights.")
    y, operator = _example(method, 2)
    # Past the method's scaling, which would reach the frame by itself.
    cube = method.network(y.requires_grad_(), operator)
    require(cube.requires_grad, "The cube is cut off from autograd.")
    cube.square().mean().backward()
    require(
        y.grad is not None and y.grad.any(), "No gradient reaches the input, so earlier stages cannot learn."
    )
    found = {
        name: weight.grad for name, weight in method.network.named_parameters() if weight.grad is not None
    }
    require(any(gradient.any() for gradient in found.values()), "No gradient reaches the weights.")
    for name, gradient in found.items():
        require(gradient.isfinite().all(), f"The gradient of {name} is NaN or infinite.")


def saving_and_loading(build: Build) -> None:
    method, loaded = _unsettled(build()), build().eval()
    y, operator = _example(method)
    with tempfile.TemporaryDirectory() as folder:
        save_weights(method, path := Path(folder, "weights.safetensors"))
        load_weights(loaded, path)
    with torch.no_grad():
        before, after = method(y, operator), loaded(y, operator)
    require_close(
        after, before, 1e-5, "Saved weights give another cube. Is each tensor a parameter or a buffer?"
    )
