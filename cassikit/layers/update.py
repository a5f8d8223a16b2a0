"""The Kalman update: the exact data step under a Gaussian prior that differs from pixel to pixel."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit import kernels
from cassikit.operators.base import Operator
from cassikit.operators.rows import row_solver
from cassikit.operators.single import SingleDisperser
from cassikit.operators.solvers import Solver, conjugate_gradient, diagonal_solver

#: The least noise variance of a frame's pixel, and that of a dead or missing one.
FLOOR, DEAD = 1e-4, 1e12
#: Where no exact solve is known, conjugate gradients run until the residual has fallen by this much.
TOLERANCE, MOST_STEPS = 3e-2, 500
#: An exported model has no loop, so each of its steps is written out.
EXPORTED_STEPS = 12


class KalmanUpdate:
    """Moves coefficient images c towards a frame y, where the cube is `basis @ c`.

    With A the camera after the basis, the score is `Aᵀ (A K Aᵀ + noise)⁻¹ (y - A c)`, and the step is K times
    the score. At each pixel, `K = d dᵀ + v · diag(spectrum)`, and each band holds a further variance w that
    the basis cannot express, which counts as noise. The result is exact for a single disperser with one mask,
    and is otherwise solved to a tolerance.

    Args:
        basis: `(bands, rank)`.
    """

    def __init__(self, y: Tensor, operator: Operator, basis: Tensor) -> None:
        self.y, self.operator, self.basis = y, operator, basis
        with torch.autocast(y.device.type, enabled=False):
            self.exposures = [_Exposure(frame, camera, basis) for frame, camera in operator.measurements(y)]
        self.floor = FLOOR + DEAD * (1 - operator.keep_valid(torch.ones_like(y)))
        first = self.exposures[0]
        self.exact = len(self.exposures) == 1 and first.exact and first.camera is operator
        self.fixed = (
            self.exact
            and kernels.usable(y, first.mask)
            and not any(tensor.requires_grad for tensor in (y, first.mask, first.spread))
        )

    def __call__(
        self, images: Tensor, direction: Tensor, variances: Tensor, spectrum: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The step and the score. Images are `(N, rank, H, W)`, but `variances` holds v and w."""
        with torch.autocast(images.device.type, enabled=False):
            if self.fixed:
                return _Update.apply(images, direction, variances, spectrum, self.exposures[0])
            smooth = variances[:, :1] * spectrum[:, None, None]
            noise = self.operator.gram_diagonal(variances[:, 1:]) + self.floor

            def prior(score: Tensor) -> Tensor:
                return direction * (direction * score).sum(1, keepdim=True) + smooth * score

            def gram(frame: Tensor) -> Tensor:
                return self._measure(prior(self._spread_back(frame))) + noise * frame

            residual = self.y - self._measure(images)
            solve = self._preconditioner(direction, variances, spectrum)
            exporting = torch.compiler.is_exporting()
            if not self.exact:
                steps = EXPORTED_STEPS if exporting else MOST_STEPS
                dual = conjugate_gradient(gram, residual, solve, iterations=steps, tolerance=TOLERANCE)
            elif exporting:  # ONNX's inverse rounds worse, most at a row's ends. A refinement mends that.
                dual = solve(residual)
                dual = dual + solve(residual - gram(dual))
            else:
                dual = solve(residual)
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


class _Exposure:
    """One frame and its camera, as a system along the rows if it is a single disperser's.

    Masks that differ per band are stood in for by their mean, with the gain that fits each band best.
    """

    def __init__(self, y: Tensor, camera: Operator, basis: Tensor) -> None:
        self.camera, self.basis = camera, basis
        upright = camera.upright()
        self.y = camera.turn(y)
        self.floor = FLOOR + DEAD * (1 - upright.keep_valid(torch.ones_like(self.y)))
        taps = upright.taps()
        self.exact = taps is not None and camera.mask[(None,) * (4 - camera.mask.ndim)].shape[1] == 1
        self.exact &= camera.direction == "right"
        self.rest, self.along_rows = upright, taps is not None
        if taps is None or not isinstance(upright, SingleDisperser):
            return
        masks = upright.mask[(None,) * (4 - upright.mask.ndim)]
        mean = masks.mean(1, keepdim=True)
        gain = (masks * mean).sum((0, 2, 3)) / mean.square().sum().clamp_min(1e-30)
        self.taps = taps if self.exact else taps * gain
        self.rest = upright.replace(mask=masks - mean * gain[:, None, None])
        self.mask, self.spread = mean.expand(len(y), -1, -1, -1), self.taps @ basis
        self.stride, self.wrap = upright.stride, upright.prism.wrap
        self.length = upright.prism.lit_length(upright.scene_shape[1])

    def solver(self, direction: Tensor, variances: Tensor, spectrum: Tensor) -> Solver:
        """What the system along the rows leaves out is taken as noise."""
        camera = self.camera
        noise = camera.turn(camera.gram_diagonal(variances[:, 1:])) + self.floor
        direction, variances = camera.turn(direction), camera.turn(variances)
        if not self.exact:
            each_band = torch.einsum("bk,nkhw->nbhw", self.basis, direction).square()
            each_band = each_band + variances[:, :1] * (self.basis.square() @ spectrum)[:, None, None]
            noise = noise + self.rest.gram_diagonal(each_band)
        if not self.along_rows:
            return diagonal_solver(camera.turn_back(noise))
        variance = (variances[:, :1] * self.mask.square())[:, 0]
        solve = row_solver(
            direction * self.mask, variance, self.whole(noise, DEAD), self.spread, spectrum, self.stride
        )
        spare = self.y.shape[2] - self.length
        return lambda frame: camera.turn_back(F.pad(solve(self.whole(camera.turn(frame), 0)), (0, spare)))

    def whole(self, frame: Tensor, fill: float) -> Tensor:
        """A frame, cut or filled out to all the columns that light reaches."""
        return F.pad(frame, (0, self.length - frame.shape[2]), value=fill)


class _Update(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, images: Tensor, direction: Tensor, variances: Tensor, spectrum: Tensor, of: _Exposure
    ) -> tuple[Tensor, Tensor]:
        from cassikit.kernels.update import System, update

        floor, frame = (_rows(of.whole(*pair)[:, None]) for pair in ((of.floor, DEAD), (of.y, 0)))
        covariance, white = (of.spread * spectrum) @ of.spread.T, of.taps.square().sum(1)
        planes = _rows(of.mask), _rows(direction), _rows(variances)
        system = System(*planes, floor, of.spread, spectrum, covariance, white, of.stride, of.wrap)
        step, score, dual = update(system, frame, _rows(images))
        ctx.system, ctx.solution = system, (score, dual)
        return _images(step, len(images)), _images(score, len(images))

    @staticmethod
    def backward(ctx: Any, of_step: Tensor, of_score: Tensor) -> tuple[Tensor | None, ...]:
        from cassikit.kernels.update import update_backward

        score, dual = ctx.solution
        *planes, of_spectrum = update_backward(ctx.system, score, dual, _rows(of_step), _rows(of_score))
        return *(_images(plane, len(of_step)) for plane in planes), of_spectrum, None


def _rows(images: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1).flatten(0, 1).contiguous()


def _images(rows: Tensor, count: int) -> Tensor:
    return rows.unflatten(0, (count, -1)).permute(0, 3, 1, 2)
