"""The Kalman update: the exact data step under a Gaussian prior that differs from pixel to pixel."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit import kernels
from cassikit.operators.base import Operator
from cassikit.operators.rows import row_solver
from cassikit.operators.single import SingleDisperser
from cassikit.operators.solvers import preconditioned_cg

#: The least noise variance of a frame's pixel, and that of a dead or missing one.
FLOOR, DEAD = 1e-4, 1e12
#: The conjugate-gradient steps for a single disperser with a mask per band, and for any other camera.
NEAR_STEPS, FAR_STEPS = 3, 24


class KalmanUpdate:
    """Moves coefficient images c towards a frame y, where the cube is `basis @ c`.

    With A the camera after the basis, the score is `Aᵀ (A K Aᵀ + noise)⁻¹ (y - A c)`, and the step is K times
    the score. At each pixel, `K = d dᵀ + v · diag(spectrum)`, and each band holds a further variance w that
    the basis cannot express, which counts as noise. The result is exact for a single disperser with one mask.

    Args:
        basis: `(bands, rank)`.
    """

    def __init__(self, y: Tensor, operator: Operator, basis: Tensor) -> None:
        self.y, self.operator, self.basis = y, operator, basis
        self.floor = FLOOR + DEAD * (1 - operator.keep_valid(torch.ones_like(y)))
        self.rows = (
            operator if isinstance(operator, SingleDisperser) and operator.direction == "right" else None
        )
        self.exact = self.rows is not None and operator.masks.shape[1] == 1
        if self.rows is None:
            return
        self.stride, self.wrap, self.taps = self.rows.stride, self.rows.wrap, self.rows.taps()
        self.length = operator.scene_shape[1] + (0 if self.wrap else self.rows.reach)
        with torch.autocast(y.device.type, enabled=False):
            self.spread = self.taps @ basis
        self.mask = operator.masks.mean(1, keepdim=True).expand(len(y), -1, -1, -1)
        self.fixed = kernels.usable(y, self.mask) and not any(
            tensor.requires_grad for tensor in (y, self.mask, self.spread)
        )

    def __call__(
        self, images: Tensor, direction: Tensor, variances: Tensor, spectrum: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The step and the score. Images are `(N, rank, H, W)`, but `variances` holds v and w."""
        with torch.autocast(images.device.type, enabled=False):
            if self.exact and self.fixed:
                return _Update.apply(images, direction, variances, spectrum, self)
            smooth = variances[:, :1] * spectrum[:, None, None]
            noise = self.operator.gram_diagonal(variances[:, 1:]) + self.floor

            def prior(score: Tensor) -> Tensor:
                return direction * (direction * score).sum(1, keepdim=True) + smooth * score

            def gram(frame: Tensor) -> Tensor:
                return self._measure(prior(self._spread_back(frame))) + noise * frame

            residual, solve = (
                self.y - self._measure(images),
                self._solver(direction, variances, spectrum, noise),
            )
            steps = FAR_STEPS if self.rows is None else NEAR_STEPS
            dual = solve(residual) if self.exact else preconditioned_cg(gram, residual, solve, steps)
            if self.exact and torch.compiler.is_exporting():
                # ONNX's inverse rounds worse, most at a row's ends. One refinement takes that error out.
                dual = dual + solve(residual - gram(dual))
            score = self._spread_back(dual)
            return prior(score), score

    def _measure(self, images: Tensor) -> Tensor:
        return self.operator(torch.einsum("bk,nkhw->nbhw", self.basis, images))

    def _spread_back(self, frame: Tensor) -> Tensor:
        return torch.einsum("bk,nbhw->nkhw", self.basis, self.operator.adjoint(frame))

    def _solver(
        self, direction: Tensor, variances: Tensor, spectrum: Tensor, noise: Tensor
    ) -> Callable[[Tensor], Tensor]:
        """A solver for the bands' mean mask. What that leaves out is taken as noise."""
        if not self.exact:
            each_band = torch.einsum("bk,nkhw->nbhw", self.basis, direction).square()
            each_band = each_band + variances[:, :1] * (self.basis.square() @ spectrum)[:, None, None]
            rest = self.operator.replace(mask=self.operator.masks - self.mask) if self.rows else self.operator
            noise = noise + rest.gram_diagonal(each_band)
        if self.rows is None:
            return lambda frame: frame / noise
        variance = (variances[:, :1] * self.mask.square())[:, 0]
        solve = row_solver(
            direction * self.mask, variance, self._whole(noise, DEAD), self.spread, spectrum, self.stride
        )
        return lambda frame: F.pad(solve(self._whole(frame, 0)), (0, frame.shape[2] - self.length))

    def _whole(self, frame: Tensor, fill: float) -> Tensor:
        """A frame, cut or filled out to all the columns that light reaches."""
        return F.pad(frame, (0, self.length - frame.shape[2]), value=fill)


class _Update(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, images: Tensor, direction: Tensor, variances: Tensor, spectrum: Tensor, of: KalmanUpdate
    ) -> tuple[Tensor, Tensor]:
        from cassikit.kernels.update import System, update

        floor, frame = (_rows(of._whole(*pair)[:, None]) for pair in ((of.floor, DEAD), (of.y, 0)))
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
