"""The Kalman update: the exact data step under a Gaussian prior that differs from pixel to pixel."""

from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit import kernels
from cassikit.operators.base import Operator
from cassikit.operators.rows import row_solver
from cassikit.operators.single import SingleDisperser
from cassikit.operators.solvers import Solver, conjugate_gradient, diagonal_solver, full_precision

#: The least noise variance of a frame's pixel, and that of a dead or missing one.
FLOOR, DEAD = 1e-4, 1e12
#: A pixel of the frame is lit if the diagonal of `A Aᵀ` reaches this.
LIT = 1.5
#: Where no exact solve is known, conjugate gradients run until the residual has fallen by this much.
TOLERANCE, MOST_STEPS = 3e-2, 500
#: An exported model has no loop, so each of its steps is written out.
EXPORTED_STEPS = 12


class KalmanUpdate:
    """Moves coefficient images c towards a frame y, where the cube is `basis @ c`.

    With A the camera after the basis, the score is `Aᵀ (A K Aᵀ + noise)⁻¹ (y - A c)`, and the step is K times
    the score. At each pixel, `K = d dᵀ + v · diag(spectrum)`, and each band holds a further variance w that
    the basis cannot express, which counts as noise. The result is exact for a single disperser, and is
    otherwise solved to a tolerance.

    Args:
        basis: `(bands, rank)`.
        stray: the variance of stray light at a pixel that the mask leaves dark. It fades to 0 at lit ones.
    """

    def __init__(self, y: Tensor, operator: Operator, basis: Tensor, stray: float = 0) -> None:
        self.y, self.operator, self.basis, self.stray = y, operator, basis, stray
        with full_precision(y):
            self.exposures = [
                (_Exposure if camera.taps() is None else _Rows)(frame, camera, basis, stray)
                for frame, camera in operator.measurements(y)
            ]
        first = self.exposures[0]
        self.exact = first.camera is operator and operator.direction == "right" and isinstance(first, _Rows)
        # The kernel has no gradients for the frame and the camera.
        self.fused = self.exact and not any(
            t.requires_grad for t in (y, basis, *operator.buffers(), operator.mask)
        )

    def __call__(
        self, images: Tensor, direction: Tensor, variances: Tensor, spectrum: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The step and the score. Images are `(N, rank, H, W)`, but `variances` holds v and w."""
        with full_precision(images):
            if self.fused:
                return _fused_update(images, direction, variances, spectrum, self)
            return self.in_torch(images, direction, variances, spectrum)

    def in_torch(
        self, images: Tensor, direction: Tensor, variances: Tensor, spectrum: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The update as it is defined, with no kernel of its own."""
        smooth = variances[:, :1] * spectrum[:, None, None]
        noise = self.operator.gram_diagonal(variances[:, 1:]) + _floor(self.y, self.operator, self.stray)

        def prior(score: Tensor) -> Tensor:
            return direction * (direction * score).sum(1, keepdim=True) + smooth * score

        def gram(frame: Tensor) -> Tensor:
            return self._measure(prior(self._spread_back(frame))) + noise * frame

        residual, solve = self.y - self._measure(images), self._preconditioner(direction, variances, spectrum)
        exporting = torch.compiler.is_exporting()
        if self.exact:
            dual = solve(residual)
            if exporting:  # ONNX's inverse rounds worse, most at a row's ends. One refinement mends that.
                dual = dual + solve(residual - gram(dual))
        else:
            steps = EXPORTED_STEPS if exporting else MOST_STEPS
            dual = conjugate_gradient(gram, residual, solve, iterations=steps, tolerance=TOLERANCE)
        score = self._spread_back(dual)
        return prior(score), score

    def _measure(self, images: Tensor) -> Tensor:
        cube = torch.bmm(self.basis.expand(len(images), -1, -1), images.flatten(2))
        return self.operator(cube.unflatten(2, images.shape[2:]))

    def _spread_back(self, frame: Tensor) -> Tensor:
        cube = self.operator.adjoint(frame)
        return torch.bmm(self.basis.T.expand(len(cube), -1, -1), cube.flatten(2)).unflatten(2, cube.shape[2:])

    def _preconditioner(self, direction: Tensor, variances: Tensor, spectrum: Tensor) -> Solver:
        """Solves for each exposure as if it were the only one."""
        solvers = [exposure.solver(direction, variances, spectrum) for exposure in self.exposures]

        def solve(frame: Tensor) -> Tensor:
            parts = zip(solvers, self.operator.measurements(frame), strict=True)
            solved = [solver(part) for solver, (part, _) in parts]
            return torch.cat([F.pad(part, (0, frame.shape[2] - part.shape[2])) for part in solved], 1)

        return solve


@kernels.accelerated("cassikit.kernels.kalman:Update", "cassikit.kernels.cuda.kalman:Update")
def _fused_update(
    images: Tensor, direction: Tensor, variances: Tensor, spectrum: Tensor, update: KalmanUpdate
) -> tuple[Tensor, Tensor]:
    return update.in_torch(images, direction, variances, spectrum)


@kernels.accelerated("cassikit.kernels.kalman:Solve")
def _solve_rows(
    frame: Tensor, direction: Tensor, variances: Tensor, spectrum: Tensor, noise: Tensor, rows: _Rows,
    factorised: Callable[[], Solver],
) -> Tensor:  # fmt: skip
    """The kernel factorises anew for each frame, and still takes less time."""
    return factorised()(frame)


def _floor(y: Tensor, camera: Operator, stray: float) -> Tensor:
    floor = FLOOR + DEAD * (1 - camera.keep_valid(torch.ones_like(y)))
    return floor + stray * (1 - camera.gram_diagonal().detach() / LIT).relu() if stray else floor


class _Exposure:
    """One frame and its camera. Its solver takes each pixel alone, and all that the prior sends as noise."""

    def __init__(self, y: Tensor, camera: Operator, basis: Tensor, stray: float) -> None:
        self.y, self.camera, self.basis, self.least_noise = y, camera, basis, _floor(y, camera, stray)

    def solver(self, direction: Tensor, variances: Tensor, spectrum: Tensor) -> Solver:
        each_band = torch.einsum("bk,nkhw->nbhw", self.basis, direction).square()
        each_band = each_band + variances[:, :1] * (self.basis.square() @ spectrum)[:, None, None]
        return diagonal_solver(self.noise(variances) + self.camera.gram_diagonal(each_band))

    def noise(self, variances: Tensor) -> Tensor:
        return self.camera.gram_diagonal(variances[:, 1:]) + self.least_noise


class _Rows(_Exposure):
    """A single disperser's frame, as a banded system along each upright row.

    Attributes:
        mask: `(N, 1 or B, H, W)`.
        taps: `(span, B)`, the share of each band that moves so many strides.
        spread: `(span, rank)`, what each coefficient sends that far through a clear mask.
    """

    def __init__(self, y: Tensor, camera: Operator, basis: Tensor, stray: float) -> None:
        super().__init__(y, camera, basis, stray)
        assert isinstance(camera, SingleDisperser)
        self.mask, self.taps = camera.turn(camera.plain_masks).expand(len(y), -1, -1, -1), camera.taps()
        self.spread = self.taps @ basis
        self.stride, self.wrap = camera.stride, camera.prism.wrap
        self.length = camera.prism.lit_length(self.mask.shape[3])
        self.frame, self.floor = self._lit(y, 0), self._lit(self.least_noise, DEAD)

    def solver(self, direction: Tensor, variances: Tensor, spectrum: Tensor) -> Solver:
        turn, noise = self.camera.turn, self._lit(self.noise(variances), DEAD)
        direction, variances, spare = turn(direction), turn(variances), turn(self.y).shape[2] - self.length

        @cache
        def factorised() -> Solver:
            spread = self.spread[:, None] if self.mask.shape[1] == 1 else self.taps[:, :, None] * self.basis
            return row_solver(self.mask, direction, variances[:, 0], noise, spread, spectrum, self.stride)

        def solve(frame: Tensor) -> Tensor:
            dual = _solve_rows(self._lit(frame, 0), direction, variances, spectrum, noise, self, factorised)
            return self.camera.turn_back(F.pad(dual, (0, spare)))

        return solve

    def _lit(self, frame: Tensor, fill: float) -> Tensor:
        """A frame, turned upright and cut or filled out to all the columns that light reaches."""
        frame = self.camera.turn(frame)
        return F.pad(frame, (0, self.length - frame.shape[2]), value=fill)
