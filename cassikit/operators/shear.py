"""Shifting each band along the rows, the step that makes a CASSI camera."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit import kernels


class Shear(NamedTuple):
    """Column `w` of band `b` lands on column `(w + offsets[b] + t) % period` with weight `taps[t, b]`.

    The scene has `width` columns, and the frame keeps the first `length` of the period.
    """

    offsets: Tensor
    taps: Tensor
    width: int
    period: int
    length: int

    def disperse(self, cube: Tensor) -> Tensor:
        """`(N, 1 or B, H, width)` to `(N, B, H, length)`."""
        return self._gather(cube, self.length, sign=-1)

    def align(self, planes: Tensor) -> Tensor:
        """The adjoint of `disperse`."""
        return self._gather(planes, self.width, sign=1)

    def sum(self, cube: Tensor, masks: Tensor) -> Tensor:
        """The frame `Σ_b disperse(masks · cube)`. Both broadcast over the batch and the bands."""
        if kernels.usable(cube, masks) and not self.taps.requires_grad:
            return _Sum.apply(cube, masks, self)
        return self.disperse(masks * cube).sum(1)

    def spread(self, frame: Tensor, masks: Tensor) -> Tensor:
        """The adjoint of `sum` in the cube."""
        if kernels.usable(frame, masks) and not self.taps.requires_grad:
            return _Spread.apply(frame, masks, self)
        return masks * self.align(frame[:, None])

    def _gather(self, planes: Tensor, columns: int, sign: int) -> Tensor:
        planes = F.pad(planes, (0, self.period - planes.shape[-1])).expand(-1, len(self.offsets), -1, -1)
        first = torch.arange(columns, device=planes.device) + sign * self.offsets[:, None, None]
        terms = [
            planes.gather(3, ((first + sign * tap) % self.period).expand(*planes.shape[:3], columns))
            * weights[:, None, None]
            for tap, weights in enumerate(self.taps)
        ]
        return sum(terms[1:], terms[0])


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cube: Tensor, masks: Tensor, shear: Shear) -> Tensor:
        from cassikit.kernels.shear import shear_sum

        ctx.save_for_backward(cube, masks)
        ctx.shear = shear
        return shear_sum(cube, masks, shear.offsets, shear.taps, shear.period, shear.length)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        cube, masks = ctx.saved_tensors
        return (
            ctx.shear.spread(grad, masks).sum_to_size(cube.shape) if ctx.needs_input_grad[0] else None,
            ctx.shear.spread(grad, cube).sum_to_size(masks.shape) if ctx.needs_input_grad[1] else None,
            None,
        )


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, frame: Tensor, masks: Tensor, shear: Shear) -> Tensor:
        from cassikit.kernels.shear import shear_spread

        ctx.save_for_backward(frame, masks)
        ctx.shear = shear
        return shear_spread(frame, masks, shear.offsets, shear.taps, shear.period)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        frame, masks = ctx.saved_tensors
        return (
            ctx.shear.sum(grad, masks).sum_to_size(frame.shape) if ctx.needs_input_grad[0] else None,
            ctx.shear.spread(frame, grad).sum_to_size(masks.shape) if ctx.needs_input_grad[1] else None,
            None,
        )
