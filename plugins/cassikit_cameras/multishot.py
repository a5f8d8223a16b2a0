"""Several exposures of one scene, each through its own mask."""

from collections.abc import Callable, Sequence

import torch
from einops import rearrange
from numpy.typing import ArrayLike
from torch import Tensor

import cassikit as ck


class MultiShot(ck.Stack):
    """S single-disperser frames of one scene, stacked along the rows: `(N, S · rows, columns)`.

    `mask` is `(S, H, W)`, or `(S, 1 or B, H, W)`. The other arguments are those of `SingleDisperser`.

    >>> MultiShot(torch.ones(2, 4, 6), bands=3, step=1).frame_shape
    (8, 8)
    """

    def __init__(
        self,
        mask: Tensor | ArrayLike,
        bands: int = 28,
        step: float = 2,
        direction: str = "right",
        *,
        shifts: Sequence[float] | None = None,
        wavelengths: Sequence[float] | None = None,
        valid: Tensor | ArrayLike | None = None,
    ) -> None:
        masks = torch.as_tensor(mask)
        if masks.ndim not in (3, 4):
            raise ck.CassiError(
                f"The masks have shape {tuple(masks.shape)}. Give one per shot, as (S, H, W)."
            )
        shots = (
            ck.SingleDisperser(mask, bands, step, direction, shifts=shifts, wavelengths=wavelengths)
            for mask in masks
        )
        super().__init__(*shots, valid=valid)

    def solver(self, mu: Tensor | float = 0.0) -> Callable[[Tensor], Tensor]:
        """With whole-number shifts, only the S readings of one pixel are coupled."""
        shots = self.cameras
        if shots[0].prism.fractional:
            return super().solver(mu)
        products = torch.stack([a.disperse(a.masks * b.masks).sum(1) for a in shots for b in shots], -1)
        valid = self._by_pixel(self.keep_valid(products.new_ones(1, *self.frame_shape)))
        blocks = products.unflatten(-1, (len(shots), -1)) * valid[..., None] * valid[..., None, :]
        blocks = blocks + torch.diag_embed(self._by_pixel(products.new_zeros(1, *self.frame_shape) + mu))
        # At the frame's ends fewer bands than shots reach a pixel, and its block is singular.
        inverses = torch.linalg.pinv(blocks, rtol=100 * torch.finfo(blocks.dtype).eps, hermitian=True)
        return lambda frame: rearrange(
            (inverses * self._by_pixel(frame)[..., None, :]).sum(-1), "n h w s -> n (s h) w"
        )

    def _by_pixel(self, frame: Tensor) -> Tensor:
        return rearrange(frame, "n (s h) w -> n h w s", s=len(self.cameras))
