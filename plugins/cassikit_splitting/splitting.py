"""Variable splitting: HQS and ADMM, unfolded or as plug-and-play iterations.

All of them alternate an exact data step, `v = x + Aᵀ (A Aᵀ + μ)⁻¹ (ŷ − A x)`, with a denoiser. In HQS, ŷ is
the frame. ADMM's dual variable b reaches v through `A b` alone, so it is kept as a frame: `ŷ = y − A b`.
"""

from typing import ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

import cassikit as ck

Canvas = Literal["scene", "frame"]
Sigmas = tuple[PositiveFloat, PositiveFloat]


class Splitting(ck.Framework):
    """The iteration. Its denoisers are used in turn, at noise levels that fall geometrically."""

    has_dual: ClassVar[bool] = False

    def __init__(self, denoisers: list[ck.Denoiser], stages: int, sigma: Sigmas) -> None:
        super().__init__()
        self.denoisers = nn.ModuleList(denoisers)
        self.sigmas = np.geomspace(*sigma, stages).tolist()

    def iterate(self, cube: Tensor, y: Tensor, operator: ck.Operator, mus: Tensor) -> Tensor:
        target, state = y, None
        for stage, (mu, sigma) in enumerate(zip(mus, self.sigmas, strict=True)):
            seen = operator(cube)
            if self.has_dual and stage:
                target = target + y - seen
            correction = operator.solve(target - seen, mu)
            if self.has_dual:
                target = target - mu * correction
            denoiser = self.denoisers[stage % len(self.denoisers)]
            cube, state = denoiser(cube + operator.adjoint(correction), y.new_tensor(sigma), state)
        return cube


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
        canvas: Canvas = "scene",
        legacy: bool = False,
    ) -> None:
        super().__init__([make_denoiser(bands, stage) for stage in range(stages)], stages, sigma)
        self.canvas, self.legacy = canvas, legacy
        if mu and list(self.parameters()):
            self.mu = nn.Parameter(torch.full((stages,), mu))
        else:
            self.register_buffer("mu", torch.full((stages,), mu), persistent=False)

    def forward(self, y: Tensor, operator: ck.Operator) -> Tensor:
        height, width = operator.scene_shape
        if self.canvas == "frame":
            operator = operator.widened()
        cube = self.iterate(operator.adjoint(y), y, operator, self.mu if self.legacy else self.mu.abs())
        if self.legacy:
            cube = F.pad(operator.disperse(cube), (0, width - y.shape[2]))
        return cube[..., :height, :width]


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

    def forward(self, y: Tensor, operator: ck.Operator) -> Tensor:
        cube = self.start(y, operator) if self.start else operator.adjoint(operator.solve(y, self.mu))
        return self.iterate(cube, y, operator, y.new_full((len(self.sigmas),), self.mu))


def _starting_method(name: str, bands: int) -> ck.Method:
    selection = ck.Selection(ck.get_registry().get("method", name))
    if selection.spec().settings().get("framework.start") or (method := selection.build(bands)).learned:
        raise ck.CassiError(f"start = {name!r}: give a method that has no weights and no start of its own.")
    return method
