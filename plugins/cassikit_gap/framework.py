"""Generalised alternating projection (Yuan, ICIP 2016)."""

from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import gaussian_estimate


class GAP(ck.Framework):
    """Each stage projects onto the cubes that explain the frame, then denoises.

    `x ← D(x + Aᵀ (A Aᵀ + μ)⁻¹ (ŷ − A x))`, where the accelerated form adds each residual `y − A x` to `ŷ`.

    Args:
        accelerate: the share of each residual that is added to `ŷ`. 1 is the accelerated form, 0 the plain.
        momentum: the share of the last stage's change that is added before projecting, as in FISTA.
        damping: μ, as a share of the mean of `A Aᵀ`'s diagonal.
        sigma: the noise level given to the denoiser in the first and last stages. It falls geometrically.
        gaussian_start: start from this many iterations towards the estimate under a Gaussian prior.
        share_weights: one denoiser for all stages.
    """

    bytes_per_voxel = 32

    def __init__(
        self,
        make_denoiser: ck.MakeDenoiser,
        bands: int,
        stages: int,
        *,
        accelerate: float = 0.0,
        momentum: Annotated[float, Field(ge=0, lt=1)] = 0.0,
        damping: PositiveFloat = 1e-3,
        sigma: tuple[PositiveFloat, PositiveFloat] = (0.1, 0.1),
        gaussian_start: Annotated[int, Field(ge=0, le=1000)] = 0,
        share_weights: bool = False,
    ) -> None:
        super().__init__()
        self.accelerate, self.momentum, self.damping = accelerate, momentum, damping
        self.gaussian_start = gaussian_start
        self.sigmas = np.geomspace(*sigma, stages).tolist()
        count = 1 if share_weights else stages
        self.denoisers = nn.ModuleList(make_denoiser(bands, stage) for stage in range(count))

    def forward(self, y: Tensor, operator: ck.Operator) -> Tensor:
        mu = self.damping * operator.gram_diagonal().mean((1, 2), keepdim=True)
        solve = operator.solver(mu)
        if self.gaussian_start:
            cube = gaussian_estimate(y, operator, self.gaussian_start)
        else:
            cube = operator.adjoint(solve(y))
        previous, target, state = cube, y, None
        for stage, sigma in enumerate(self.sigmas):
            if stage:
                if self.momentum:
                    cube, previous = previous.lerp(cube.to(y.dtype), 1 + self.momentum), cube.to(y.dtype)
                seen = operator(cube)
                target = target + self.accelerate * (y - seen)
                cube = operator.adjoint(solve(target - seen)).add_(cube)
            cube, state = self.denoisers[stage % len(self.denoisers)](cube, y.new_tensor(sigma), state)
        return cube
