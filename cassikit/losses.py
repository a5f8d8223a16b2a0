"""Training losses. Each takes an estimate and its truth as `(N, B, H, W)`, and gives one number."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cassikit.metrics import WINDOW, similarity

Loss = Callable[[Tensor, Tensor], Tensor]
#: It is added under each root, so that the gradient at 0 is finite.
SMOOTHING = 1e-6


class _SumOfSquares(torch.autograd.Function):
    """Along the last axis, with one pass over the errors in each direction."""

    @staticmethod
    def forward(ctx: Any, errors: Tensor) -> Tensor:
        ctx.save_for_backward(errors)
        return torch.linalg.vector_norm(errors, dim=-1).square()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return ctx.saved_tensors[0] * (2 * grad[..., None])


def rmse(estimate: Tensor, truth: Tensor) -> Tensor:
    """The root mean square error of each patch."""
    errors = (estimate - truth).flatten(1)
    return torch.sqrt(_SumOfSquares.apply(errors) / errors.shape[1] + SMOOTHING).mean()


def l1(estimate: Tensor, truth: Tensor) -> Tensor:
    """The mean absolute error."""
    return (estimate - truth).abs().mean()


def charbonnier(estimate: Tensor, truth: Tensor) -> Tensor:
    """The mean of √(error² + ε²), with ε = 0.001."""
    return torch.sqrt((estimate - truth).square() + SMOOTHING).mean()


def sam(estimate: Tensor, truth: Tensor) -> Tensor:
    """The spectral angle in radians. It ignores brightness, so add it to another loss."""
    x, y = (cube * (cube.square().sum(1, keepdim=True) + SMOOTHING).rsqrt() for cube in (estimate, truth))
    apart, together = ((both.square().sum(1) + SMOOTHING).sqrt() for both in (x - y, x + y))
    return (2 * torch.atan2(apart, together) * y.square().sum(1)).mean()  # Dark pixels have no angle.


def ssim(estimate: Tensor, truth: Tensor) -> Tensor:
    """One less the structural similarity."""
    return 1 - similarity(estimate, truth, padded=min(truth.shape[2:]) < WINDOW).mean()
