"""Total-variation denoising by Chambolle's projection (J. Math. Imaging Vis. 20, 2004)."""

from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat
from torch import Tensor

import cassikit as ck

DEFAULT_SIGMA = 0.1


class TotalVariation(ck.Denoiser):
    """Minimises `½‖x − v‖² + weight · σ · TV(x)` approximately. Without a noise level, σ is 0.1.

    Args:
        iterations: updates of the dual variable per call.
        step: the length of each update.
        warm_start: begin from the previous stage's dual variable, so that one update a stage is enough.
        coupled: measure each gradient's length over all bands together, so that they share their edges.
    """

    def __init__(
        self,
        *,
        weight: PositiveFloat = 1.0,
        iterations: Annotated[int, Field(ge=1, le=1000)] = 4,
        step: Annotated[float, Field(gt=0, le=0.25)] = 0.25,
        warm_start: bool = False,
        coupled: bool = False,
    ) -> None:
        super().__init__()
        self.weight, self.iterations, self.warm_start = weight, iterations, warm_start
        self.step, self.coupled = step, coupled

    def forward(self, cube: Tensor, sigma: Tensor | None = None, state: Any = None) -> tuple[Tensor, Any]:
        cube = cube.to(torch.promote_types(cube.dtype, torch.float32))
        strength = self.weight * (cube.new_tensor(DEFAULT_SIGMA) if sigma is None else sigma.to(cube))
        strength = strength.expand(len(cube), 1, 1, 1)
        dual = cube.new_zeros(2, *cube.shape) if state is None else state
        cube, dual = _denoise(cube, dual, strength, self.iterations, self.coupled, self.step)
        return cube, dual if self.warm_start else None


@ck.kernels.accelerated("cassikit_gap.tv_kernel:Chambolle")
def _denoise(
    cube: Tensor, dual: Tensor, strength: Tensor, iterations: int, coupled: bool, step: float
) -> tuple[Tensor, Tensor]:
    for _ in range(iterations):
        image = _primal(cube, dual)
        gradient = torch.stack([F.pad(image.diff(dim=2), (0, 0, 0, 1)), F.pad(image.diff(dim=3), (0, 1))])
        squares = gradient.square().sum(0)
        length = ((squares.mean(1, keepdim=True) if coupled else squares) + 1e-20).sqrt()
        dual = (dual - step * gradient) / (1 + step / strength * length)
    return _primal(cube, dual), dual


def _primal(cube: Tensor, dual: Tensor) -> Tensor:
    """The cube less the dual's divergence."""
    down, right = dual
    return cube - down - right + F.pad(down[:, :, :-1], (0, 0, 1, 0)) + F.pad(right[..., :-1], (1, 0))
