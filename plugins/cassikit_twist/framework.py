"""TwIST: Bioucas-Dias and Figueiredo, "A New TwIST: Two-Step Iterative Shrinkage/Thresholding Algorithms for
Image Restoration", IEEE Transactions on Image Processing 16(12), 2007.
"""

import math
from collections.abc import Iterator
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

import cassikit as ck


class TwIST(ck.Unfolding):
    """Two-step iterative shrinkage and thresholding.

    `x⁺ = (1 − α) x⁻ + (α − β) x + β Γ(x)`, where `Γ(x) = D(x + Aᵀ(y − A x) / L)` and L bounds `‖A‖²`.

    Args:
        smallest: the paper's ξ₁, the least eigenvalue of `AᵀA / L` that converges fast. It sets α and β.
        largest: the paper's ξ̄ₘ. Above 1, it leaves a margin for a denoiser that is solved inexactly.
        sigma: the noise level given to the denoiser in the first and last stages. It falls geometrically.
    """

    bytes_per_voxel = 48

    def __init__(
        self,
        make_denoiser: ck.MakeDenoiser,
        bands: int,
        stages: int,
        *,
        smallest: Annotated[float, Field(gt=0, le=1)] = 0.003,
        largest: Annotated[float, Field(ge=1)] = 1.2,
        sigma: tuple[PositiveFloat, PositiveFloat] = (0.02, 0.0005),
    ) -> None:
        super().__init__()
        ratio = math.sqrt(smallest / largest)
        self.alpha = 1 + ((1 - ratio) / (1 + ratio)) ** 2
        self.beta = 2 * self.alpha / (smallest + largest)
        self.sigmas = np.geomspace(*sigma, stages).tolist()
        self.denoiser = make_denoiser(bands)

    def iterates(self, y: Tensor, operator: ck.Operator) -> Iterator[Tensor]:
        row_sums = operator(operator.adjoint(torch.ones_like(y)))
        bound = row_sums.amax((1, 2), keepdim=True).clamp_min(torch.finfo(y.dtype).tiny)
        # The start is flat along the spectrum, where `Aᵀ y` would carry the mask's pattern.
        brightness = operator(torch.ones_like(operator.adjoint(y)))
        cube = operator.align((y / brightness.clamp_min(bound / operator.bands))[:, None])
        previous, state = cube, None
        for stage, sigma in enumerate(self.sigmas):
            descended = cube + operator.adjoint((y - operator(cube)) / bound)
            shrunk, state = self.denoiser(descended, y.new_tensor(sigma), state)
            two_step = previous.lerp(cube, self.alpha).add_(shrunk - cube, alpha=self.beta)
            previous, cube = cube, two_step if stage else shrunk
            yield shrunk
