"""cassikit's operators and methods in deepinv, and its denoisers in cassikit's frameworks."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from cassikit.errors import CassiError
from cassikit.methods.method import Method
from cassikit.operators.base import Operator

try:
    import deepinv
except ModuleNotFoundError as error:
    raise CassiError(f"{error}. Run: pip install deepinv") from error


class Physics(deepinv.physics.LinearPhysics):
    """An operator as deepinv's physics. Its measurements are `(N, 1, H, W')`, as deepinv's images are."""

    def __init__(self, operator: Operator, noise_model: deepinv.physics.NoiseModel | None = None) -> None:
        super().__init__(noise_model=noise_model or deepinv.physics.ZeroNoise(), device=operator.mask.device)
        self.operator = operator

    def A(self, x: Tensor, **_: Any) -> Tensor:
        return self.operator(x)[:, None]

    def A_adjoint(self, y: Tensor, **_: Any) -> Tensor:
        return self.operator.adjoint(y.squeeze(1))

    def A_dagger(self, y: Tensor, **_: Any) -> Tensor:
        """The cube of least norm that explains the frame, `Aᵀ (A Aᵀ)⁻¹ y`."""
        return self.operator.adjoint(self.operator.solve(y.squeeze(1)))

    def prox_l2(self, z: Tensor | float | None, y: Tensor, gamma: Tensor | float, **_: Any) -> Tensor:
        """The minimiser of `γ/2 ‖A x − y‖² + ½ ‖x − z‖²`, in closed form."""
        if not isinstance(z, Tensor):
            z = torch.full_like(self.A_adjoint(y), z or 0.0)
        mu = 1 / (gamma.to(y).reshape(-1, 1, 1) if isinstance(gamma, Tensor) else gamma)
        return z + self.operator.adjoint(self.operator.solve(y.squeeze(1) - self.operator(z), mu))


class Reconstructor(deepinv.models.Reconstructor):
    """A method as deepinv's reconstructor, which is called as `model(y, physics)`."""

    def __init__(self, method: Method) -> None:
        super().__init__()
        self.method = method
        self.train(method.training)

    def forward(self, y: Tensor, physics: Physics, **_: Any) -> Tensor:
        if not isinstance(physics, Physics):
            raise CassiError(
                f"{self.method.name} needs a CASSI camera, not {type(physics).__name__}. "
                "Give cassikit.interop.deepinv.Physics(operator)."
            )
        return self.method(y.squeeze(1), physics.operator)


def as_denoiser(
    denoiser: nn.Module, channels: int | None = None, sigma: float = 0.05
) -> Callable[[], nn.Module]:
    """A deepinv denoiser, as a value for `denoiser=`. Each stage with weights of its own gets a copy.

    Args:
        channels: how many bands it takes at once, such as 1 for a grey network or 3 for a colour one.
            By default, all of them.
        sigma: the noise level in a framework that has none.
    """

    def make() -> nn.Module:
        return _InGroups(copy.deepcopy(denoiser), channels, sigma)

    make.__name__ = type(denoiser).__name__.lower()
    return make


class _InGroups(nn.Module):
    def __init__(self, denoiser: nn.Module, channels: int | None, sigma: float) -> None:
        super().__init__()
        self.denoiser, self.channels, self.sigma = denoiser, channels, sigma

    def forward(self, cube: Tensor, sigma: Tensor | None = None) -> Tensor:
        count, bands = cube.shape[:2]
        channels = self.channels or bands
        groups = -(-bands // channels)
        # The last band fills up the last group.
        padded = cube[:, torch.arange(groups * channels, device=cube.device).clamp_max(bands - 1)]
        levels = cube.new_tensor(self.sigma) if sigma is None else sigma.reshape(-1)
        images = padded.reshape(count * groups, channels, *cube.shape[2:]).contiguous()
        denoised = self.denoiser(images, levels.expand(count).repeat_interleave(groups))
        return denoised.reshape(padded.shape)[:, :bands]
