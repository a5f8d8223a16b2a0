"""GAP, HQS and ADMM, which are one iteration: an exact data step, then a denoiser.

The step is `v = x + Aᵀ (A Aᵀ + μ)⁻¹ (ŷ − A x)`. In HQS, ŷ is the frame, and GAP is HQS with μ near 0.
Accelerated GAP adds each residual to ŷ. ADMM's dual variable b reaches v through `A b` alone, so it too
is kept in ŷ, as `y − A b`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

import cassikit as ck
from cassikit.layers import conjugate_gradient, diagonal_solver, gaussian_estimate

Sigmas = tuple[PositiveFloat, PositiveFloat]
#: The steps of conjugate gradients in a stage, for several exposures. Later stages make up what they leave.
JOINT_STEPS = 8


def _solver(operator: ck.Operator, y: Tensor, mu: Tensor) -> Callable[[Tensor], Tensor]:
    if len(operator.measurements(y)) == 1:
        return operator.solver(mu)
    precondition = diagonal_solver(operator.gram_diagonal() + mu)
    return lambda frame: conjugate_gradient(
        lambda z: operator(operator.adjoint(z)) + mu * z, frame, precondition, iterations=JOINT_STEPS
    )


class Splitting(ck.Unfolding):
    """The iteration. Its denoisers are used in turn, at noise levels that fall geometrically."""

    has_dual: ClassVar[bool] = False
    #: Whether the first estimate already explains the frame, so that the first stage only denoises.
    starts_projected: ClassVar[bool] = False
    accelerate: float = 0.0
    momentum: float = 0.0

    def __init__(self, denoisers: list[ck.Denoiser], stages: int, sigma: Sigmas) -> None:
        super().__init__()
        self.denoisers = nn.ModuleList(denoisers)
        self.sigmas = np.geomspace(*sigma, stages).tolist()

    def iterate(
        self, cube: Tensor, y: Tensor, operator: ck.Operator, mus: Sequence[Tensor]
    ) -> Iterator[Tensor]:
        """The cube after each stage. `mus` holds one μ for each stage, or one for all."""
        previous, target, state = cube, y, None
        for stage, sigma in enumerate(self.sigmas):
            if stage < len(mus):
                mu, solve = mus[stage], _solver(operator, y, mus[stage])
            if stage and self.momentum:
                cube, previous = previous.lerp(cube.to(y.dtype), 1 + self.momentum), cube.to(y.dtype)
            if stage or not self.starts_projected:
                seen = operator(cube)
                if stage:
                    target = target + (1 if self.has_dual else self.accelerate) * (y - seen)
                correction = solve(target - seen)
                if self.has_dual:
                    target = target - mu * correction
                cube = operator.adjoint(correction).add_(cube)
            cube, state = self.denoisers[stage % len(self.denoisers)](cube, y.new_tensor(sigma), state)
            yield cube


class GAP(Splitting):
    """Generalised alternating projection (Yuan, ICIP 2016): project onto the frame, then denoise.

    Args:
        accelerate: the share of each residual that is added to `ŷ`. 1 is the accelerated form, 0 the plain.
        momentum: the share of the last stage's change that is added before projecting, as in FISTA.
        damping: μ, as a share of the mean of `A Aᵀ`'s diagonal.
        sigma: the noise level given to the denoiser in the first and last stages.
        gaussian_start: start from this many iterations towards the estimate under a Gaussian prior.
        share_weights: one denoiser for all stages.
    """

    starts_projected = True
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
        sigma: Sigmas = (0.1, 0.1),
        gaussian_start: Annotated[int, Field(ge=0, le=1000)] = 0,
        share_weights: bool = False,
    ) -> None:
        count = 1 if share_weights else stages
        super().__init__([make_denoiser(bands, stage) for stage in range(count)], stages, sigma)
        self.accelerate, self.momentum = accelerate, momentum
        self.damping, self.gaussian_start = damping, gaussian_start

    def iterates(self, y: Tensor, operator: ck.Operator) -> Iterator[Tensor]:
        mu = self.damping * operator.gram_diagonal().mean((1, 2), keepdim=True)
        if self.gaussian_start:
            return self.iterate(gaussian_estimate(y, operator, self.gaussian_start), y, operator, [mu])
        return self.iterate(operator.adjoint(_solver(operator, y, mu)(y)), y, operator, [mu])


class HQS(Splitting):
    """Half-quadratic splitting, with a denoiser and a μ for each stage.

    Args:
        mu: where μ starts. It is learned if the denoiser has weights, and otherwise stays.
        sigma: the noise level given to the denoiser in the first and last stages.
        canvas: whether the denoiser sees the scene, or a cube as wide as the frame.
        legacy: two habits of the MST collection's code, which its checkpoints need. μ may be negative,
            and the result is cropped from the frame's grid, with its bands still dispersed.
    """

    mu: Tensor

    def __init__(
        self,
        make_denoiser: ck.MakeDenoiser,
        bands: int,
        stages: int,
        *,
        mu: NonNegativeFloat = 0.1,
        sigma: Sigmas = (0.1, 0.1),
        canvas: Literal["scene", "frame"] = "scene",
        legacy: bool = False,
    ) -> None:
        super().__init__([make_denoiser(bands, stage) for stage in range(stages)], stages, sigma)
        self.canvas, self.legacy = canvas, legacy
        if mu and list(self.parameters()):
            self.mu = nn.Parameter(torch.full((stages,), mu))
        else:
            self.register_buffer("mu", torch.full((stages,), mu), persistent=False)

    def iterates(self, y: Tensor, operator: ck.Operator) -> Iterator[Tensor]:
        height, width = operator.scene_shape
        if self.canvas == "frame":
            operator = operator.widened()
        mus = self.mu if self.legacy else self.mu.abs()
        for cube in self.iterate(operator.adjoint(y), y, operator, mus.unbind()):
            if self.legacy:
                cube = F.pad(operator.disperse(cube), (0, width - y.shape[2]))
            yield cube[..., :height, :width]


class ADMM(HQS):
    """The alternating direction method of multipliers, with the options of `hqs`.

    Unfolded, it is ADMM-Net: Ma, Liu, Shou and Yuan, "Deep Tensor ADMM-Net for Snapshot Compressive
    Imaging", ICCV 2019, in the MST collection's form.
    """

    has_dual = True


class GAPNet(HQS):
    """HQS with μ = 0 on the frame's canvas, so that each data step is a projection.

    Meng, Jalali and Yuan, "GAP-net for Snapshot Compressive Imaging", arXiv 2012.08364.
    """

    def __init__(
        self, make_denoiser: ck.MakeDenoiser, bands: int, stages: int, *, legacy: bool = False
    ) -> None:
        super().__init__(make_denoiser, bands, stages, mu=0.0, canvas="frame", legacy=legacy)


class PlugAndPlay(Splitting):
    """ADMM round one fixed denoiser, with nothing of its own to learn. At μ = 0 it is accelerated GAP.

    Venkatakrishnan, Bouman and Wohlberg, "Plug-and-Play Priors for Model Based Reconstruction", 2013.

    Args:
        sigma: the noise level given to the denoiser in the first and last stages.
        start: a registered method with no weights, whose result is the first estimate.
    """

    has_dual = True

    def __init__(
        self,
        make_denoiser: ck.MakeDenoiser,
        bands: int,
        stages: int,
        *,
        mu: NonNegativeFloat = 0.01,
        sigma: Sigmas = (0.2, 0.02),
        start: str = "",
    ) -> None:
        super().__init__([make_denoiser(bands)], stages, sigma)
        self.mu = mu
        self.start = _starting_method(start, bands) if start else None

    def iterates(self, y: Tensor, operator: ck.Operator) -> Iterator[Tensor]:
        cube = self.start(y, operator) if self.start else operator.adjoint(operator.solve(y, self.mu))
        return self.iterate(cube, y, operator, [y.new_tensor(self.mu)])


def _starting_method(name: str, bands: int) -> ck.Method:
    selection = ck.Selection(ck.get_registry().get("method", name))
    if selection.spec().settings().get("framework.start") or (method := selection.build(bands)).learned:
        raise ck.CassiError(f"start = {name!r}: give a method that has no weights and no start of its own.")
    return method
